"""Tracks which workers are online, from their heartbeats."""

import threading
from collections.abc import Collection, Set
from dataclasses import replace
from datetime import timedelta

from farm.config.farm_file import DeviceConfig, FarmConfig, LibraryConfig
from jobs.machines.vendors import compile_slots, stand_ins
from results.model.environments import DEFAULT_TOOLCHAIN, Environment
from results.model.workers import Heartbeat, KnownWorker
from results.queries.farm_health import worker_state
from results.store.database import Database, now
from results.store.worker_store import Tokens, Workers
from results.wording import some


class Roster:
    """The workers, in memory. A worker counts as offline once it has been silent for as long as a lease lasts."""

    def __init__(self, config: FarmConfig) -> None:
        self.devices = config.devices
        self._silence = timedelta(seconds=config.lease_seconds)
        self._lock = threading.Lock()
        self._workers: dict[str, KnownWorker] = {}
        self._unsaved: set[str] = set()

    def hear(self, heartbeat: Heartbeat) -> KnownWorker:
        with self._lock:
            known = self._workers.get(heartbeat.worker)
            worker = KnownWorker(heartbeat=heartbeat, seen_at=now(), draining=bool(known and known.draining))
            self._workers[heartbeat.worker] = worker
            self._unsaved.add(heartbeat.worker)
        return worker

    def get(self, name: str) -> KnownWorker | None:
        with self._lock:
            return self._workers.get(name)

    def all(self) -> list[KnownWorker]:
        with self._lock:
            return sorted(self._workers.values(), key=lambda worker: worker.heartbeat.worker)

    def state(self, worker: KnownWorker) -> str:
        return worker_state(worker, self._silence)

    def of(self, device: str) -> list[KnownWorker]:
        return [worker for worker in self.all() if worker.heartbeat.device == device]

    def serving(
        self,
        device: str,
        *,
        isolated: bool = False,
        environment: Environment | None = None,
        toolchains: Set[str] = frozenset(),
    ) -> list[KnownWorker]:
        """Returns the workers that take the device's jobs, whether they are idle or busy at the moment."""
        return [
            worker
            for worker in self.of(device)
            if self.state(worker) in ("idle", "busy")
            and worker.heartbeat.isolated >= isolated
            and environment in (None, worker.heartbeat.environment)
            and toolchains <= worker.heartbeat.toolchains.keys()
        ]

    def offering(self, toolchains: Set[str]) -> set[str]:
        """Returns the devices that have a worker with all of these named toolchains, whether it is online or not."""
        return {each.heartbeat.device for each in self.all() if toolchains <= each.heartbeat.toolchains.keys()}

    def why_not_offered(self, toolchains: Set[str], devices: Collection[str]) -> str:
        heartbeats = [worker.heartbeat for worker in self.all() if worker.heartbeat.device in devices]
        broken = [why for each in heartbeats for name, why in each.broken_toolchains.items() if name in toolchains]
        known = [DEFAULT_TOOLCHAIN, *sorted({name for each in heartbeats for name in each.toolchains})]
        wanted = f"the {'toolchain' if len(toolchains) == 1 else 'toolchains'} {' and '.join(sorted(toolchains))}"
        advice = f"One has a problem with {broken[0]}" if broken else f"The workers offer: {some(known, 20)}."
        return f"no worker of {some(sorted(devices))} offers {wanted}. {advice}"

    def device(self, name: str) -> DeviceConfig:
        return self.devices.get(name, DeviceConfig())

    def vendors(self, library: LibraryConfig) -> dict[str, str]:
        """Maps each device that the library runs on to its vendor."""
        reported = {worker.heartbeat.device: worker.heartbeat.vendor for worker in self.all()}
        built_in = {name: slot.vendor for name, slot in (stand_ins() | compile_slots()).items()}
        return {
            device: self.device(device).vendor or reported.get(device) or built_in.get(device, device)
            for device in library.devices or self.devices or sorted(reported)
        }


class StoredRoster(Roster):
    """A farm's roster, which survives restarts. Heartbeats are saved in batches, since a large farm sends many."""

    def __init__(self, config: FarmConfig, database: Database) -> None:
        super().__init__(config)
        self._store = Workers(database)
        self._tokens = Tokens(database)
        self._names_seen = self._token_names()  # Of every token since the start, including revoked ones.
        self._syncing = threading.Lock()  # Without it, an older read of the store could undo a drain.
        self._workers = {worker.heartbeat.worker: worker for worker in self._store.all()}

    def sync(self) -> None:
        """Saves the new heartbeats, and learns which workers were drained or removed in the store."""
        with self._syncing:
            self._save()
            self._load()

    def drain(self, name: str, draining: bool) -> list[str]:
        self.sync()
        names = self._store.drain(name, draining)
        self.sync()
        return names

    def _save(self) -> None:
        with self._lock:
            heard, self._unsaved = [self._workers[name] for name in self._unsaved], set()
        self._store.save(heard)
        # A heartbeat that arrived just before its token was revoked must not bring the worker back.
        self._names_seen |= (valid := self._token_names())
        for name in {worker.heartbeat.worker.partition("/")[0] for worker in heard} & (self._names_seen - valid):
            self._store.forget(name)

    def _load(self) -> None:
        stored = {worker.heartbeat.worker: worker.draining for worker in self._store.all()}
        with self._lock:
            self._workers = {
                name: replace(worker, draining=stored.get(name, False))
                for name, worker in self._workers.items()
                if name in stored or name in self._unsaved
            }

    def _token_names(self) -> set[str]:
        return {holder.name for holder in self._tokens.holders().values()}
