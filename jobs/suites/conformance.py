"""Runs an accuracy job's conformance checks: whole cases in a process of their own, or spot checks beside the tests."""

import contextlib
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from jobs.faults import JobFault
from jobs.probe.protocol import ConformanceRequest, PytestRequest
from jobs.suites.suite_job import SuiteJob
from results.model.cases import ALL_SAMPLES, CONFORMANCE, Outcome, Try
from results.model.grouping import group_values
from results.model.job_results import Phase, Results

# Conformance skips autotuning. It has a cache of its own, or the tests would check untuned kernels.
CACHE = "conformance-{lane}"
SAMPLES = "opinfo"  # The cache of the samples from torch's database.
MAX_STORED_OPS = 20  # For more ops, storing their samples would take longer than importing the database.
MAX_LANES = 5  # Spot checks divide an op's cases into this many groups.


def check_whole_cases(job: SuiteJob) -> None:
    known = job.test_files().all_ops()
    if not (request := _request(job, [op for op in known if job.task.covers([op])], known)):
        return
    if len(request.ops) <= MAX_STORED_OPS:
        request = replace(request, samples_folder=str(job.caches.private(SAMPLES)))
        # If this fails, the lanes meet the same error and report it.
        _store_samples(_without_results(job), request)
    job.run_in_parallel(request, CACHE)


def _store_samples(job: SuiteJob, request: ConformanceRequest) -> None:
    job.run_lanes(replace(request, only_store=True), range(1), CACHE, log=_log(job))


def _without_results(job: SuiteJob) -> SuiteJob:
    return replace(job, report=lambda results: job.report(Results(phases=results.phases)))


def _log(job: SuiteJob) -> str:
    """The tests write to the job's own log at the same time."""
    return job.log_name.replace(".log", ".conformance.log")


class SpotChecks:
    """Runs single samples. Torch's database is read while the library is imported, and the tests' import is shared."""

    def __init__(self, job: SuiteJob) -> None:
        self._job = job
        self._quiet = _without_results(job)
        self._is_cancelled = threading.Event()

    @contextlib.contextmanager
    def alongside(self) -> Iterator[None]:
        """Checks the ops that the lease has a budget for, while the body runs the tests."""
        job, seconds = self._job, dict(self._job.lease.spot_seconds)
        if not (request := self._request(list(seconds))):
            yield
            return
        request = replace(request, seconds=seconds)
        with ThreadPoolExecutor(1) as background:
            try:
                stored = background.submit(self._with_samples, request)
                self._quiet.start_imports()  # The checks then share the tests' template, and do not start their own.
                session = self._imported_session(request)
                checked: Future[None] | None = None
                # A template's failed import is reported only once, and that must be for the tests.
                if job.processes > 1 and not any(each.failure for each in job.pool.templates.all):
                    checked = background.submit(lambda: self._check(stored.result(), session))
                yield
                started = time.monotonic()
                checked.result() if checked else self._check(stored.result(), session)
                job.report(Results(phases={Phase.TEST: time.monotonic() - started}))
            finally:
                self._is_cancelled.set()

    def run_named(self) -> None:
        """Runs the samples that the task names."""
        task = self._job.task
        if request := self._request(list(task.ops or ())):
            with ThreadPoolExecutor(1) as background:
                stored = background.submit(self._with_samples, replace(request, samples=group_values(task.samples)))
                session, started = self._imported_session(request), time.monotonic()
                self._check(stored.result(), session)
                self._job.report(Results(phases={Phase.TEST: time.monotonic() - started}))

    def _request(self, ops: list[str]) -> ConformanceRequest | None:
        job, settings = self._job, self._job.settings.conformance
        request = _request(job, ops, job.test_files().all_ops() if ops and settings and settings.module else [])
        return request and replace(request, cases=None, samples_folder=str(job.caches.private(SAMPLES)))

    def _with_samples(self, request: ConformanceRequest) -> ConformanceRequest:
        """Stores the samples, and returns the request without the ops for which torch has no samples."""
        found: list[str] = []
        _store_samples(self._reporting(found.extend), request)
        return replace(request, ops={op: names for op, names in request.ops.items() if op in found})

    def _imported_session(self, request: ConformanceRequest) -> PytestRequest:
        """Returns a session without test files, once a template that can serve it has imported the library."""
        job = self._quiet
        session = replace(
            job.importing_only(job.request()),
            cases=(),
            shard=0,
            shards=1,
            record_calls=False,
            is_baseline=job.lease.is_base,
            conformance=request,
        )
        job.wait_for(filter(None, [job.template(session)]))
        return session

    def _check(self, request: ConformanceRequest, session: PytestRequest) -> None:
        if not request.ops:
            return
        job, workspace = self._job, self._job.pool.workspace
        lanes = range(min(job.processes, MAX_LANES))
        with tempfile.TemporaryDirectory(dir=job.pool.folder(0)) as ledger:
            folder = workspace.scratch("conformance") if workspace.is_confined else ledger  # It must be writable.
            session = replace(session, conformance=replace(request, ledger_folder=str(folder)))
            self._reporting(lambda _: None).run_lanes(session, lanes, CACHE, log=_log(job))

    def _reporting(self, note_ops: Callable[[list[str]], None]) -> SuiteJob:
        """Returns the job, changed so that nothing that its processes report is taken for a result of the tests."""

        def report(results: Results) -> None:
            if self._is_cancelled.is_set():
                raise JobFault("the tests that ran beside the conformance checks were stopped")
            note_ops(results.suite_ops)
            self._job.report(Results(spot_checks=list(filter(_is_worth_keeping, results.tries))))

        return replace(self._job, report=report)


def _is_worth_keeping(result: Try) -> bool:
    """Torch rejects many samples. A skip matters only where it stands for the samples that the budget left out."""
    return result.outcome is not Outcome.SKIPPED or ("sample", ALL_SAMPLES) in result.case.params


def _request(job: SuiteJob, ops: list[str], all_ops: list[str]) -> ConformanceRequest | None:
    if not (conformance := job.settings.conformance):
        return None
    names = dict(job.lease.stands_for) | dict(conformance.ops)  # An empty tuple exempts the op.
    if not (wanted := {op: names.get(op, ()) for op in ops if names.get(op) != ()}):
        return None
    common = job.request()
    return ConformanceRequest(
        device=common.device,
        library=common.library,
        cases=common.cases,
        shard=common.shard,
        shards=common.shards,
        paths=[CONFORMANCE],
        module=conformance.module,
        context=conformance.context,
        ops=wanted,
        all_ops=all_ops,
    )
