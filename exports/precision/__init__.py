"""Smaller numbers for a network: int8 and fp16, and what they cost."""
