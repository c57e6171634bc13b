"""What connects a farm to services outside it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from fastapi import APIRouter

from farm.context import Farm


@dataclass(frozen=True, kw_only=True)
class Integrations:
    routers: list[APIRouter] = field(
        default_factory=list
    )  # They check their callers and their bodies' size themselves.
    # Each is called about once a second, in a thread of its own. What it raises is logged and shown in /healthz.
    chores: dict[str, Callable[[], None]] = field(default_factory=dict)


def connect(farm: Farm) -> Integrations:
    """Raises `BadInput` for a wrong setting, before anything is served."""
    return Integrations()
