"""Learning from data: the split, the shared loop and the steps around them."""
