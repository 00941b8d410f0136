"""Text: an answer for each text, for each word, or vectors from a corpus."""
