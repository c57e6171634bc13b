"""The generic kernels, one module an op."""
