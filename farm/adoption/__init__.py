"""Adopting a library: guesses its settings for `init`, and tries them for `init` and `doctor`."""
