"""Published networks, and how they are fine-tuned."""
