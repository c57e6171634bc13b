"""Keeps a job's processes from the worker's secrets."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Isolation:
    user: str | None = None  # Jobs run as this user.
    sandbox: tuple[str, ...] = ()  # Jobs run inside this command.
