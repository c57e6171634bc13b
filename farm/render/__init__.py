"""A report for each of its readers."""
