"""Files to tables of text, and text to numbers, categories and dates. No torch."""
