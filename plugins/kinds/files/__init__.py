"""What kinds share whose examples are files, as images and sound are."""
