"""Totals, subtotals and averages among a table's rows, known by their arithmetic."""
