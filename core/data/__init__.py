"""Examples, their tensors, and what may be stored of them."""
