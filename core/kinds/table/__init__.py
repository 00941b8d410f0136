"""Tables: one example a row, with numbers, categories and dates in its columns."""
