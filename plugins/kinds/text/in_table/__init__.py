"""Text as an input beside a table's columns."""
