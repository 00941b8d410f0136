"""The built-in kinds of data. Each folder registers a `Kind` under `mltk.kinds`."""
