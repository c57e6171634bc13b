"""Paired timing of two toolchains. Each side's processes come from its own Python, checkout and caches.

Whatever stays the same in all processes of one side would count as a difference between the toolchains. So each
process gets a new zygote, since forks share their parent's bias, and tunes its kernels anew, since an autotuner picks
by chance among candidates of similar speed. Under one toolchain neither is needed, because both sides share them.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from jobs.machines.vendors import Card
from jobs.probe.protocol import PytestRequest
from jobs.processes.pool import Pool
from jobs.suites.paired_timing import PairedTiming
from jobs.suites.suite_job import SuiteJob
from jobs.workspaces import folders
from results.model.tasks import PairedTest


class ToolchainTiming(PairedTiming):
    def __init__(self, job: SuiteJob, base_job: SuiteJob, tests: Sequence[PairedTest], card: Card) -> None:
        super().__init__(job, tests, card)
        self._base_job = base_job

    def run(self, base: PytestRequest, head: PytestRequest) -> None:
        self._base_job.pool.card_lock = self._job.pool.card_lock
        try:
            super().run(base, head)
        finally:
            self._base_job.pool.card_lock = None

    @contextlib.contextmanager
    def _placed(self, side: str, lane: int, request: PytestRequest) -> Iterator[tuple[Pool, int, PytestRequest]]:
        job, cache = self._base_job if side == "base" else self._job, f"pair-{lane}"
        number = job.processes + lane  # The zygotes with lower numbers stay alive between jobs.
        _remove(job.caches.private(cache), job.pool.workspace.writable)
        # A sandbox shows a process only the files of its own toolchain's workspace.
        turn_file = job.pool.folder(lane) / "turn"
        turn_file.unlink(missing_ok=True)
        own = replace(job.with_caches(request, cache), turn_file=request.turn_file and str(turn_file))
        with contextlib.closing(job.pool.zygote(number)):
            yield job.pool, number, own


def _remove(cache: Path, root: Path) -> None:
    with folders.opened(root, *cache.parent.relative_to(root).parts) as parent:
        folders.remove(parent, cache.name)
