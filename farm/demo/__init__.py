"""The demo: a short history of `kernels/` with planted faults."""
