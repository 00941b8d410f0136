"""Chooses how to validate, so that the score is the one that new data will get."""
