"""Runs benchmark scripts as pytest items, so that their timed calls are judged like any other benchmark case.

`files.py` says which files are scripts, and `plugin.py` collects them. `loading.py` runs one with its loops
instrumented, so that `sweeps.py` can name each timed call after its loop variables, and skip iterations. `recording.py`
measures the calls, which `calls.py` describes and matches with their references.
"""
