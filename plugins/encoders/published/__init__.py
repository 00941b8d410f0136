"""Fetches published encoders, and reads their sizes and weights. Exporting one needs no hub."""
