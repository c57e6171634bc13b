"""A farm's workers, and the heartbeats that they send."""

from dataclasses import dataclass, field
from datetime import datetime

from results.model.environments import Environment


@dataclass(frozen=True, kw_only=True)
class Heartbeat:
    """What a worker reports about itself every few seconds."""

    worker: str
    device: str
    vendor: str
    isolated: bool = False  # Its jobs run in a sandbox, and cannot read its secrets.
    environment: Environment | None = None
    problem: str | None = None  # Why it has stopped taking jobs.
    job: int | None = None  # The job that it is running, or whose results it is still uploading.
    toolchains: dict[str, Environment] = field(default_factory=dict)  # Those that it offers besides the default one.
    broken_toolchains: dict[str, str] = field(default_factory=dict)  # Why it does not offer its other ones.

    @property
    def all_environments(self) -> frozenset[Environment]:
        return frozenset(filter(None, [self.environment, *self.toolchains.values()]))


# OpenAPI names a schema after its class, and clients were generated with this name.
Heartbeat.__name__ = Heartbeat.__qualname__ = "Pulse"


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The coordinator's answer to a heartbeat."""

    wait: str | None  # If set, the worker must take no job, for this reason.
    forks: bool  # The worker may run code from forks.
    pause: float  # Seconds until the next heartbeat. A running job renews its lease at least as often.


@dataclass(frozen=True, kw_only=True)
class WorkerStatus:
    state: str
    seen_at: datetime
    pulse: Heartbeat  # The latest heartbeat, under the key that the API was released with.


@dataclass(frozen=True, kw_only=True)
class KnownWorker:
    heartbeat: Heartbeat  # The latest one.
    seen_at: datetime
    draining: bool = False  # The worker finishes its current job and takes no other.
