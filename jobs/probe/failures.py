"""Classifies a test's failure by its exception: a wrong result, a changed interface, or an error in the library."""

import re
import traceback
from collections.abc import Callable
from types import ModuleType

import pytest

# Python's messages for a call that does not fit a signature.
WRONG_CALL = re.compile(
    r"unexpected keyword argument|missing \d+ required|positional arguments? but|multiple values for|positional-only"
)
# The messages of pytest and unittest when an expected exception is missing, or has a different text.
NOT_RAISED = re.compile(r'DID NOT (RAISE|WARN)|Regex pattern.* did not match|\w+ not raised|".*" does not match "')
PASS_FAILED = "RuntimeError: PassManager::run failed"
MLIR_ERROR = re.compile(r"\berror: (?!Failures have been detected)(.+)|(Assertion `.+' failed)")
MLIR_PASS = re.compile(r"Pipeline failed while executing \[`(\w+)`")


def cause_of(error: BaseException, is_source: Callable[[str], bool], *, launched: bool) -> str:
    """Returns a value of `Cause`. `launched` says whether the case had launched a kernel before it failed."""
    while members := getattr(error, "exceptions", None):  # Hypothesis raises an exception group.
        error = members[0]
    in_library = any(is_source(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__))
    text = _text_of(error)
    if isinstance(error, (AssertionError, pytest.fail.Exception)):
        if NOT_RAISED.match(text):
            return "interface"
        # An assertion in the library is taken for a check of arguments if no kernel has been launched yet. After a
        # launch, it is taken for a helper that compares results.
        return "error" if in_library and not launched else "values"
    if isinstance(error, TypeError) and WRONG_CALL.search(text):
        return "interface"
    if in_library:
        return "error"
    if isinstance(error, ImportError) or isinstance(getattr(error, "obj", None), (ModuleType, type)):
        return "interface"
    is_unusable = isinstance(error, (TypeError, AttributeError, LookupError, NameError)) or "to unpack" in text
    return "error" if is_unusable else "values"


def inner_compiler_error(error: BaseException) -> str:
    """Returns the line that Triton's error lacks if what does not compile is a function that the kernel calls.

    That error ends with the place of the call, and only the innermost of its causes has a message.
    """
    inner: BaseException | None = error
    while inner and getattr(inner, "error_message", "") is None:
        inner = inner.__cause__
    message = getattr(inner, "error_message", None)
    return f"\n{message}" if message and inner is not error else ""


def with_mlir_diagnostic(message: str, stderr: str) -> str:
    """Says why a pass of the compiler failed. MLIR prints that, and Triton's exception is the same for every reason."""
    if not message.startswith(PASS_FAILED):
        return message
    if name := MLIR_PASS.search(stderr):
        message = message.replace(PASS_FAILED, f"{PASS_FAILED} in {name[1]}", 1)
    found = MLIR_ERROR.search(stderr)
    return f"{(found[1] or found[2])[:400]}\n{message}" if found else message


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # The library's exception may have a broken __str__.
        return ""
