"""The one error that a person can mend by calling differently."""


class BadInput(Exception):
    """Its message names the cause and, where there is one, the cure. The command exits with status 2."""
