"""The pytest plugin that runs inside the library's own Python, under a private module name.

It has to work from Python 3.10, torch 2.7 and Triton 3.1 up, and may import only the standard library,
pytest, coverage, torch, triton and numpy.
"""
