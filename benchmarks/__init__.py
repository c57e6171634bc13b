"""Measurements of Kernelfarm itself. Run them from the checkout, with `python -m`."""
