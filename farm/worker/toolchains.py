"""A slot's toolchains: the library's default Python, and the named ones that runs can compare with it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from farm.worker.worker_setup import WorkerSetup
from jobs.faults import JobFault
from jobs.processes.supervisor import ReportResults
from jobs.runner import Runner
from jobs.workspaces.checkout import FileSource
from results.model.environments import Environment
from results.model.tasks import Lease

log = logging.getLogger(__name__)

TOOLCHAINS = "toolchains"  # In a slot's folder, it holds a folder for each named toolchain.


class Toolchains:
    """Each toolchain has a `Runner` in a folder of its own, so no cache, checkout, build or import is ever shared."""

    def __init__(self, setup: WorkerSetup) -> None:
        self.default = self._last = Runner(setup.slot, setup.python, Path(setup.folder), setup.isolation)
        self.broken: dict[str, str] = {}  # Why each named toolchain that failed its last check is not offered.
        self._named = {
            name: Runner(setup.slot, python, Path(setup.folder, TOOLCHAINS, name), setup.isolation)
            for name, python in setup.toolchains.items()
        }

    def close(self) -> None:
        for runner in (self.default, *self._named.values()):
            runner.close()

    def environments(self) -> tuple[Environment, tuple[Environment, ...]]:
        """Returns the default environment, and those of the named toolchains that are offered."""
        offered = (name for name in sorted(self._named) if name not in self.broken)
        return self.default.environment(), tuple(self._observe(name, Runner.environment) for name in offered)

    def check(self) -> None:
        """Checks the card under every toolchain. A broken named toolchain does not keep the others from working."""
        self.default.check()
        self.broken = {}
        for name in self._named:
            try:
                self._observe(name, Runner.check)
            except JobFault as error:
                log.warning("not offering %s", error)
                self.broken[name] = str(error)

    def run(self, lease: Lease, source: FileSource, report: ReportResults) -> None:
        runner = self._last = self._runner(lease.toolchain)
        base = self._runner(lease.base_toolchain) if lease.task.paired else runner
        runner.run(lease, source, report, None if base is runner else base)

    def check_last(self) -> None:
        """Checks the card under the toolchain of the last job. Raises `JobFault` if it no longer works."""
        self._last.check()

    def log(self, job: int) -> str:
        return self._last.log(job)

    def _runner(self, name: str | None) -> Runner:
        return self._named[name] if name else self.default

    def _observe(self, name: str, observe: Callable[[Runner], Environment]) -> Environment:
        try:
            return replace(observe(self._named[name]), toolchain=name)
        except JobFault as error:
            raise JobFault(f"the {name} toolchain: {error}") from error
