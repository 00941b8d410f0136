"""Series: sequences of numbers, from a table with a row for each step."""
