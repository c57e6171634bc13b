"""What was measured and what it means: records, the store and the verdict rules."""
