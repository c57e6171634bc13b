"""A small Triton kernel library with torch's semantics. It runs on a card, or under Triton's interpreter."""

from .machine import VENDOR  # First: it chooses the interpreter before any kernel is defined.
from .ops.logit import logit

if VENDOR == "iluvatar":
    from .vendors.iluvatar import pow_scalar
else:
    from .ops.pow_scalar import pow_scalar

__all__ = ["logit", "pow_scalar"]
