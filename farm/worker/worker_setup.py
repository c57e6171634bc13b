"""What a worker process is told when it starts. It imports little, since a local run's workers wait for that."""

from dataclasses import dataclass, field

from farm.queue.broker import Broker
from jobs.machines.vendors import Slot
from jobs.processes.isolation import Isolation


@dataclass(frozen=True, kw_only=True)
class WorkerSetup:
    name: str = ""  # `WorkerProcess` assigns the name and the folder.
    folder: str = ""  # For checkouts, caches and logs.
    slot: Slot
    python: str
    toolchains: dict[str, str] = field(default_factory=dict)  # The Python of each named toolchain.
    api: str
    token: str
    broker: Broker
    isolation: Isolation | None = None
    ca_file: str | None = None  # Certificates to trust for the API, in place of the system's.
    is_local: bool = False  # It serves one command, so it reports a broken card at once and sends no heartbeats.
