"""Doing one job on one card."""
