"""The built-in families. Each folder registers its hooks under `mltk.families`."""
