"""Images: class folders, tables of file names or of pixels, and IDX files."""
