"""The built-in kinds of attention, one in each file. `shared.py` holds what several use."""
