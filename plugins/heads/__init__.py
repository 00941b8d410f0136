"""The built-in heads: what a network's outputs mean for each task."""
