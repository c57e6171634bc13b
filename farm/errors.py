"""Errors whose message is all that a person needs."""


class BadInput(Exception):
    """Its message names the cause and, where there is one, the cure. The command exits with status 2."""


class Fault(Exception):
    """The farm could not do what was asked. The command exits with status 3."""
