"""What the worker tells the library's Python, a byte for each order."""

FORK = b"f"  # With the log and the card's lock as open files. The request's length and its JSON follow.
STACK = b"s"  # Have the child print where it is.
END = b"e"  # End the child and all that it started.
LENGTH_BYTES = 8
