"""Results from and to files."""
