"""What text and series share: examples of unequal lengths."""
