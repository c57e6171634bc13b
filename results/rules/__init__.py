"""Verdict rules: pure functions of stored records, with no database and no device."""
