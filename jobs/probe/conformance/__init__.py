"""Checks a library's ops against torch itself, on the samples of torch's OpInfo database and variations of them."""
