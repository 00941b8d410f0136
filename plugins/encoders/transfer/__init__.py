"""Transfer learning: published encoders in torch, and how they are fitted to new data."""
