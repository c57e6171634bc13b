"""Overrides. Each holds only what differs from the generic op."""
