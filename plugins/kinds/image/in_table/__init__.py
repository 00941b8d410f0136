"""Photos as inputs beside a table's columns."""
