"""The entry point of `jobs`. A `Runner` checks a worker's card, and runs jobs on it."""

import contextlib
import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from jobs.faults import JobFault
from jobs.kinds import RUNNERS
from jobs.machines.vendors import Slot
from jobs.probe.protocol import ChildExited, EnvironmentObserved, ObserveRequest, ProbeFault
from jobs.processes.fork_servers import describe_exit
from jobs.processes.isolation import Isolation
from jobs.processes.library_python import START_SECONDS
from jobs.processes.pool import Pool
from jobs.processes.supervisor import ReportResults, read_tail
from jobs.processes.toolchain import describe
from jobs.processes.turns import Turn
from jobs.suites.building import Builder, BuildFailed
from jobs.suites.suite_files import forget_suite_files
from jobs.suites.suite_job import SuiteJob
from jobs.workspaces import checkout, disk
from jobs.workspaces.caches import Caches
from jobs.workspaces.workspace import Workspace
from results.model.environments import Environment, Origin
from results.model.job_results import Phase, Results
from results.model.tasks import Lease, UpcomingJob

MAX_LOG_BYTES = 256 * 1024
HEAD, BASE = "tree", "base"  # The folders of a library's two checkouts.


class Runner:
    """Owns a slot's folder and the library's Python processes, which stay alive between jobs."""

    def __init__(self, slot: Slot, executable: str, folder: Path, isolation: Isolation | None = None) -> None:
        self.is_isolated = False  # True once `check` has verified the isolation.
        self._slot = slot
        self._executable = executable
        self._folder = folder.resolve()
        self._isolation = isolation
        self._trusted = isolation.workspace(self._folder, for_forks=False) if isolation else Workspace(self._folder)
        self._forks = isolation.workspace(self._folder, for_forks=True) if isolation else None
        self._last_used = self._trusted
        self._pool = Pool(slot, executable, self._trusted)
        self._fork_pool: Pool | None = None
        self._environment: Environment | None = None
        self._builder = Builder()
        self._run = 0  # The run that the templates belong to.
        self.has_room = False  # Whether other jobs of the current run may start now: see `overlapping`.
        self._lock = threading.RLock()
        self._depth = 0  # How many `overlapping` blocks are open.
        self._checked_out: set[Path] = set()  # By the jobs that overlap.
        self._card_lock = contextlib.ExitStack()
        # Start importing torch now. An error here recurs when the card is checked, and is reported then.
        with contextlib.suppress(JobFault, OSError):
            self._pool.zygote()

    def close(self) -> None:
        for pool in filter(None, (self._fork_pool, self._pool)):
            pool.close()

    def environment(self) -> Environment:
        with self._lock, _as_job_fault():
            if self._environment is None:
                self._environment = self._observe(self._pool, self._trusted, launch=False)
            return self._environment

    def check(self) -> Environment:
        """Checks the disk, the isolation and the card again. Raises `JobFault` if this slot cannot take jobs."""
        with self._pool.turns.taking(Turn(job=0, is_exclusive=True)), self._lock, _as_job_fault():
            self._environment, self.is_isolated = None, False
            if not self.has_room:  # Otherwise running jobs may be using the caches.
                self._make_room()
            if self._isolation:
                self._isolation.prove(self._folder, self._slot, self._executable)
            self._environment = self._observe(self._pool, self._trusted, launch=True)
            self.is_isolated = bool(self._isolation)
            return self._environment

    @contextlib.contextmanager
    def overlapping(self) -> Iterator[None]:
        """The jobs that run inside this block share their checkouts and the lock on the card.

        Once the first job has set `has_room`, other threads may run the jobs that the coordinator offers beside it.
        """
        with self._lock:
            self._depth += 1
        try:
            yield
        finally:
            with self._lock:
                self._depth -= 1
                if not self._depth:
                    self.has_room = self._pool.expects_retries = False
                    self._checked_out.clear()
                    self._card_lock.close()

    def run(
        self, lease: Lease, source: checkout.FileSource, report: ReportResults, base: "Runner | None" = None
    ) -> None:
        """Runs a job, and passes its results to `report` as they arrive. Raises `JobFault` if it cannot be done.

        `base` is the runner of the base's toolchain, for a paired job that compares two toolchains.
        """
        workspace = self._last_used = (lease.untrusted and self._forks) or self._trusted

        def checked_report(results: Results) -> None:
            disk.require_room(workspace, results.tries)
            if not lease.task.kind.traits.is_timed and any(each.outcome.is_bad for each in results.tries):
                self._pool.expects_retries = True
            report(results)

        with _as_job_fault(), self.overlapping(), contextlib.ExitStack() as stack:
            with self._lock:
                if not self.has_room:
                    workspace.clear()
                    if lease.untrusted and not self.is_isolated:
                        raise JobFault("this worker does not isolate its jobs, so it runs no code from forks")
                    self._make_room()
                pool = stack.enter_context(self._pool_for(workspace))
                job = self._job(lease, pool, checked_report)
                if base:
                    stack.enter_context(base.overlapping())
                    job.base_job = base._as_base(lease, source, checked_report)
                try:
                    self._set_up(job, source)
                except BuildFailed as failed:
                    if lease.task.paired or lease.task.is_beyond_tests:
                        raise
                    return checked_report(Results(tries=failed.tries))
                stack.enter_context(pool.counting(is_timed=lease.task.kind.traits.is_timed))
                self.has_room |= lease.may_overlap and job.leaves_room and not workspace.is_confined
            if lease.untrusted:  # The user for forks may lack access to the card that the other user has.
                self._observe(pool, workspace, launch=False)
            job.run()
            disk.require_room(workspace)

    def log(self, job: int | None = None) -> str:
        """Returns the end of each lane's output in the last job, or in one of the last jobs that overlapped."""
        logs = sorted(self._last_used.readable.glob(f"*/job-{job or '*'}.*log"))
        return "\n".join(read_tail(log, MAX_LOG_BYTES // len(logs)) for log in logs)

    def _set_up(self, job: SuiteJob, source: checkout.FileSource) -> None:
        lease, templates = job.lease, job.pool.templates
        if lease.run != self._run or not lease.run:
            templates.drop(templates.all)
        elif not self.has_room:
            templates.trim()
        self._run = lease.run
        self._check_out(job, source)
        if lease.task.paired and not job.base_job:
            self._check_out(replace(job, checkout=job.checkout.with_name(BASE)), source, base=True)
        if job.processes > 1 and not (lease.is_base or lease.task.variant or job.pool.workspace.is_confined):
            self._import_ahead(job, source)
        if not self.has_room:
            self._card_lock.enter_context(self._card_locked(job.pool, job.report))

    def _job(self, lease: Lease, pool: Pool, report: ReportResults) -> SuiteJob:
        """Each side has its own checkout, so that the templates of both can stay alive."""
        workspace, name = pool.workspace, lease.settings.name
        folder = workspace.checkouts / name / (BASE if lease.is_base else HEAD)
        caches = Caches.of(workspace.caches, name, self.environment())
        base = folder.with_name(BASE) if lease.task.paired else None
        return RUNNERS[lease.task.kind](lease, self._slot, pool, caches, folder, base, report)

    def _as_base(self, lease: Lease, source: checkout.FileSource, report: ReportResults) -> SuiteJob:
        """Prepares the base's half of another runner's paired job."""
        self._trusted.clear()
        self._make_room()
        job = self._job(replace(lease, is_base=True), self._pool, report)
        self._check_out(job, source, base=True)
        return job

    def _check_out(self, job: SuiteJob, source: checkout.FileSource, *, base: bool = False) -> None:
        """Brings the job's checkout up to date, and ends the templates whose import no longer matches it."""
        if job.checkout in self._checked_out:
            return
        templates, workspace = job.pool.templates, job.pool.workspace
        job.wait_for(own := templates.of(job.checkout))  # The files must not change under an import.
        started = time.monotonic()
        files, settings = source.tree(base=base), (base and job.lease.base_settings) or job.settings
        if settings.build:
            changed = self._builder.check_out(job, settings, files, source.blobs, self.environment())
        else:
            changed = checkout.sync(job.checkout, files, source.blobs, root=workspace.writable)
        # A confined workspace's home and temporary folder are emptied for each job, and the import may have used them.
        templates.drop([each for each in own if changed or each.wrote_files or workspace.is_confined])
        self._checked_out.add(job.checkout)
        forget_suite_files(job.checkout)
        job.report(Results(phases={Phase.IMPORT: time.monotonic() - started}))

    def _import_ahead(self, job: SuiteJob, source: checkout.FileSource) -> None:
        """Starts the imports for this job and the run's next ones, so that they all happen at the same time."""
        lease, started = job.lease, time.monotonic()
        if job.pool.templates.all or not (lease.upcoming and lease.settings.share_imports):
            return
        if (lease.base_settings or lease.settings).build:  # The base's results may be cached, so it may need no build.
            return
        for each in sorted([UpcomingJob(task=lease.task), *lease.upcoming], key=lambda each: each.is_base):
            later = self._job(replace(lease, task=each.task, is_base=each.is_base), job.pool, lambda _: None)
            self._check_out(later, source, base=each.is_base)
            later.start_imports()
        job.report(Results(phases={Phase.IMPORT: time.monotonic() - started}))

    def _make_room(self) -> None:
        disk.make_room([self._trusted, *filter(None, [self._forks])])

    @contextlib.contextmanager
    def _pool_for(self, workspace: Workspace) -> Iterator[Pool]:
        if workspace is self._trusted:
            yield self._pool
            return
        # A job from a forked repository can tamper with its zygote, so that zygote never serves a second job.
        self._fork_pool = Pool(self._slot, self._executable, workspace)
        with contextlib.closing(self._fork_pool):
            yield self._fork_pool

    def _observe(self, pool: Pool, workspace: Workspace, *, launch: bool) -> Environment:
        """Checks the card in a fresh process. With `launch`, it checks a Triton kernel as well as a torch op."""
        slot, log = self._slot, pool.folder(0) / "check.log"
        log.unlink(missing_ok=True)
        variables = {"TRITON_CACHE_DIR": str(Caches(workspace.caches / "check").triton)}
        child = pool.zygote().fork(ObserveRequest(slot.torch_device, variables, launch, slot.target_spec), log)
        events: dict[type, Any] = {}
        while not events.keys() & {ChildExited, EnvironmentObserved}:  # A process takes long to leave a card.
            if not (event := child.next_event(START_SECONDS)):
                child.end()
                raise JobFault("the card did not answer")
            events[type(event)] = event
        if ProbeFault in events:
            raise JobFault(events[ProbeFault].message)
        if EnvironmentObserved not in events:
            raise JobFault(f"while checking the card, {describe_exit(events[ChildExited].status)}")
        seen = asdict(events[EnvironmentObserved])
        pool.templates.device_answers = seen.pop("device_answers")
        seen |= describe(seen.pop("installed"), seen.pop("variables"), seen.pop("at_start"), slot, workspace)
        if slot.target:
            seen["card"] = slot.target.description
            return Environment(origin=Origin.COMPILED, vendor=slot.vendor, driver=None, **seen)
        if not slot.card:
            return Environment(origin=Origin.INTERPRETED, vendor=slot.vendor, driver=None, **seen)
        seen["card"] = seen["card"] or slot.card.name
        if not slot.definition.recognises(f"{seen['torch']} {seen['card']}"):
            raise JobFault(f"expected a card of {slot.vendor}, but torch {seen['torch']} found {seen['card']}")
        return Environment(origin=Origin.MEASURED, vendor=slot.vendor, driver=slot.card.driver, **seen)

    @contextlib.contextmanager
    def _card_locked(self, pool: Pool, report: ReportResults) -> Iterator[None]:
        """Locks the card against the jobs of every other Kernelfarm on this machine, sending heartbeats as it waits.

        The job's processes inherit the lock, so it is held as long as any of them lives, even if the worker dies.
        """
        if not self._slot.card:
            yield
            return
        path = Path(tempfile.gettempdir(), f"kernelfarm-{self._slot.card.uuid.replace('/', '-')}.lock")
        lock = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | (0 if path.exists() else os.O_CREAT), 0o644)
        try:
            while not try_to_lock(lock):
                report(Results())
                time.sleep(0.2)
            pool.card_lock = lock
            yield
        finally:
            pool.card_lock = None
            os.close(lock)


@contextlib.contextmanager
def _as_job_fault() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        what = "the worker's disk is full" if disk.NO_ROOM.search(str(error)) else "the worker failed"
        raise JobFault(f"{what}: {error}") from error


def try_to_lock(descriptor: int) -> bool:
    """Takes an exclusive lock on an open file without waiting, and returns whether that worked."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
