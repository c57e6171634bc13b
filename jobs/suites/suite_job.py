"""The base class of the kinds of job. It spreads a job over rounds, sets of pytest options, and lanes of the card."""

import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from jobs.faults import JobFault
from jobs.machines.vendors import Slot
from jobs.probe.protocol import SHARED_CACHE_PATH, DeviceSpec, LibrarySpec, PytestRequest, SuiteRequest
from jobs.processes.pool import Pool, cores, default_processes, process_limit
from jobs.processes.shares import SHARES_PER_LANE, Shares
from jobs.processes.supervisor import MIN_IMPORT_SECONDS, ReportResults, Supervisor
from jobs.processes.templates import TemplateServer
from jobs.processes.turns import Turn
from jobs.suites.suite_files import SuiteFiles, suite_files
from jobs.workspaces.caches import Caches
from results.model.cases import CONFORMANCE
from results.model.job_results import Phase, Results
from results.model.replays import REPLAY
from results.model.settings import is_inside
from results.model.tasks import Lease

AnyRequest = TypeVar("AnyRequest", bound=SuiteRequest)
INHERIT = "{inherit}"  # As a value in the `env` setting, this stands for the worker's own value of that variable.


@dataclass
class SuiteJob:
    """Runs the library's tests for one lease.

    A kind of job overrides `request` to say what the probe records, and `run_round` or `run` to run something else.
    """

    lease: Lease
    slot: Slot
    pool: Pool
    caches: Caches
    checkout: Path
    base_checkout: Path | None  # Only a paired job has one.
    report: ReportResults
    base_job: "SuiteJob | None" = None  # For a paired job that compares toolchains: the same job under the base's.

    def __post_init__(self) -> None:
        self.task, self.settings = self.lease.task, self.lease.settings
        self.root = self.checkout / self.lease.root
        self.processes = self.settings.processes or default_processes(self.slot)
        self.log_name = f"job-{self.lease.job}.log"

    @property
    def leaves_room(self) -> bool:
        """Whether other jobs may run beside it. Where compiling fills every core, they would only delay it."""
        return self.processes > 1 and not (self.slot.target and self.processes >= process_limit(self.slot))

    def run(self) -> None:
        """Runs the task's rounds. The cold ones come first, and start with empty caches."""

        def report_as_cold(results: Results) -> None:
            self.report(replace(results, tries=[replace(each, cold=True) for each in results.tries]))

        cold = replace(self, caches=Caches(self.caches.folder.with_name("cold")), report=report_as_cold)
        for number in range(self.task.rounds):
            if number < self.task.cold_rounds:
                shutil.rmtree(cold.caches.folder, ignore_errors=True)
                cold.run_round(in_context=False)
            else:
                self.run_round(self.task.in_context)

    def request(self) -> PytestRequest:
        """Returns the part of the request that all of this job's pytest processes have in common."""
        settings, task, slot = self.settings, self.task, self.slot
        threads = max(1, cores() // (self.processes * slot.cards_here)) if slot.card else None
        suites = settings.tests + settings.benchmarks
        return PytestRequest(
            library=LibrarySpec(str(self.checkout), str(self.root), settings.source, suites, settings.comparators),
            device=DeviceSpec(slot.vendor, slot.torch_device, slot.lacks, threads, slot.target_spec),
            arguments=settings.test_args,
            ops_by_marker=settings.ops == "marker",
            ignore_markers=settings.ignore_markers,
            op_names=settings.op_names,
            ignore_ops=settings.ignore_ops,
            reference_first=settings.do_bench == "reference-first",
            ops=task.ops,
            without_ops=task.without,
            cases=task.cases,
            shard=task.shard,
            shards=task.shards,
            omitted=task.omitted,
            seeds=task.seeds,
        )

    def run_round(self, in_context: bool) -> None:
        """Runs each selected test case once."""
        for request in self.suite_requests(in_context):
            self.run_in_parallel(request, "tests-{lane}")

    def suite_requests(self, in_context: bool) -> Iterator[PytestRequest]:
        plain = [op for op in self.lease.plain_ops if self.task.covers([op])] if self.settings.test_args else []
        return self.pytest_requests(self.settings.tests, self.settings.benchmarks, in_context, plain)

    def test_files(self) -> SuiteFiles:
        return suite_files(self.root, *self._test_suite(), self.settings)

    def importing_only(self, request: PytestRequest) -> PytestRequest:
        """Changes a request so that its session sets the library up as for the tests, but imports no test file."""
        (paths, ignore), unneeded = self._test_suite(), sorted(self.test_files().unneeded(()))
        return replace(request, paths=paths, ignore=ignore, unneeded=unneeded, import_only=True)

    def _test_suite(self) -> tuple[list[str], list[str]]:
        """The tests' paths that this commit has, and the paths to ignore in them."""
        tests = self.settings.tests
        return [path for path in tests if (self.root / path).exists()], ignored_suites(tests, self.settings.benchmarks)

    def start_imports(self) -> None:
        """Starts the templates that this job will need, without waiting for them."""
        for request in self.suite_requests(in_context=False):
            self.template(request)

    def wait_for(self, templates: Iterable[TemplateServer]) -> None:
        started = time.monotonic()
        for template in templates:
            template.wait(max(self.settings.timeout, MIN_IMPORT_SECONDS), lambda: self.report(Results()))
        self.report(Results(phases={Phase.IMPORT: time.monotonic() - started}))

    def wait_for_untimed_jobs(self) -> None:
        """Tests and their retries go before timing, so that a failure is confirmed as early as possible."""
        while not self.pool.is_free_for_timing:
            self.report(Results())
            time.sleep(0.05)

    def template(self, request: SuiteRequest) -> TemplateServer | None:
        if not (isinstance(request, PytestRequest) and self.settings.share_imports):
            return None
        # The accuracy and coverage jobs of a side share a template, so it has the hooks of both.
        kinds = [self.task.kind, *(job.task.kind for job in self.lease.upcoming if job.is_base == self.lease.is_base)]
        sharing = [
            kind.traits for kind in kinds if kind.traits.runs_benchmarks == self.task.kind.traits.runs_benchmarks
        ]
        wanted = replace(
            self.with_caches(request, None),
            paired=None,
            record_margins=not self.task.kind.traits.runs_benchmarks,
            record_lines=any(traits.records_lines for traits in sharing),
        )
        return self.pool.templates.get(wanted, names_cases=request.cases is not None)

    def imported_template(self, request: SuiteRequest) -> TemplateServer | None:
        if template := self.template(request):
            self.wait_for([template])
            self.report(Results(unshared_import=template.refusal))
        return template

    def turn(self, request: SuiteRequest, *, is_exclusive: bool) -> Turn:
        limit = self.settings.processes or process_limit(self.slot)
        return Turn(job=self.lease.job, is_exclusive=is_exclusive, cache=request.cache_folder, limit=limit)

    def pytest_requests(
        self, paths: Sequence[str], others: Sequence[str], in_context: bool, plain: Sequence[str] = ()
    ) -> Iterator[PytestRequest]:
        """Yields a request for each set of pytest options: the ops in `plain` run without the library's options."""
        task = self.task
        ignore = ignored_suites(paths, others)
        if task.cases and not in_context:
            named = dict.fromkeys(case.partition("::")[0] for case in task.cases)
            paths = [file for file in named if is_inside(file, paths) and not is_inside(file, ignore)]
        if not (paths := [path for path in paths if (self.root / path).exists()]):
            return
        files = suite_files(self.root, paths, ignore, self.settings)
        unneeded = files.unneeded(task.ops)
        self.report(Results(suite_ops=files.ops_of(unneeded)))

        request = replace(
            self.request(), paths=paths, ignore=ignore, in_context=in_context, import_only=files.is_everything(unneeded)
        )
        if task.ops is None or not set(task.ops) <= set(plain):
            yield replace(request, without_ops=[*plain, *task.without], unneeded=sorted(unneeded))
        if plain and not files.is_everything(unneeded := unneeded | files.unneeded(plain)):
            yield replace(request, arguments=(), with_ops=plain, unneeded=sorted(unneeded))

    def run_in_parallel(self, request: SuiteRequest, cache: str) -> None:
        """Divides the cases among the card's lanes. Those that run out of memory there are then run again alone."""
        # A retry runs alone, so that it cannot fail because of its neighbours on the card. A retry in context is
        # divided like the first job, so that the same cases precede it in its process.
        is_retry = bool(set(self.task.cases or ()) - {CONFORMANCE, REPLAY}) and not request.in_context
        lanes = range(1 if is_retry else min(self.processes, len(self.task.calls) or self.processes))
        is_exclusive = is_retry and not self.task.spoils
        if out_of_memory := self.run_lanes(request, lanes, cache, is_exclusive=is_exclusive):
            self.run_lanes(replace(request, cases=out_of_memory, in_context=False), range(1), cache, is_exclusive=True)

    def run_lanes(
        self,
        request: SuiteRequest,
        lanes: range,
        cache: str,
        log: str | None = None,
        *,
        is_exclusive: bool = False,
    ) -> list[str]:
        """Runs the request in these lanes at once, and returns the cases that ran out of memory on a shared card.

        `cache` names each lane's private cache, and may contain `{lane}`. If one lane raises, the others stop.
        """
        failed = threading.Event()
        spent: list[dict[Phase, float]] = []
        template = self.imported_template(request)
        is_forked_on_card = bool(self.slot.card and template and template.is_usable)
        is_on_demand = is_forked_on_card and len(lanes) > 1 and _may_take_over(request)
        request = replace(request, lanes=len(lanes), shares_per_lane=SHARES_PER_LANE if is_on_demand else 1)

        def report(results: Results) -> None:
            if failed.is_set():
                raise _AnotherLaneFailed
            self.report(results)

        def run_lane(lane: int) -> list[str]:
            share = lanes.index(lane)
            # A private cache serves one process at a time, and on a card the base runs beside the head.
            name = f"base-{lane}" if self.lease.is_base and self.slot.card else lane
            own = self.with_caches(replace(request, lane=share), cache.format(lane=name))
            timeout = self.settings.timeout
            supervisor = Supervisor(self.pool, lane, own, timeout, report, lambda: None, log or self.log_name, template)
            supervisor.shares = shares if is_on_demand else None
            spent.append(supervisor.phases)
            try:
                if is_on_demand and not shares.wait_until_due(share, lambda: report(Results())):
                    return []
                turn = replace(self.turn(own, is_exclusive=is_exclusive), can_wait=is_on_demand and share > 0)
                with self.pool.turns.taking(turn, lambda: report(Results())):
                    return supervisor.run() if shares.start(share) else []
            except _AnotherLaneFailed:
                return []
            except BaseException:
                failed.set()
                raise

        with self.pool.signal_folder() as answers, ThreadPoolExecutor(len(lanes)) as threads:
            shares = Shares(len(lanes), request.shares_per_lane, answers, lambda: self.pool.untimed_jobs)
            out_of_memory = [case for cases in threads.map(run_lane, lanes) for case in cases]
        # The job waited for its slowest lane, so that is where its time went.
        self.report(Results(phases=dict(max(spent, key=lambda phases: sum(phases.values())))))
        return out_of_memory

    def with_caches(self, request: AnyRequest, private_cache: str | None) -> AnyRequest:
        """Adds the library's `env` setting and the locations of the caches to a request. A template has no cache."""
        private, env = (
            str(self.caches.private(private_cache) if private_cache else SHARED_CACHE_PATH),
            self.settings.env,
        )
        own = {name: text.replace("{cache}", private).replace("{vendor}", self.slot.vendor) for name, text in env}
        own = {name: text for name, text in own.items() if text != INHERIT}
        own |= self.pool.workspace.inherit(name for name, text in env if text == INHERIT)
        own["TRITON_CACHE_DIR"] = str(self.caches.triton)
        return replace(request, variables=own, cache_folder=private)


def _may_take_over(request: SuiteRequest) -> bool:
    """Only tests are divided into shares. A retry in context needs each share in a process of its own."""
    is_tests = isinstance(request, PytestRequest) and not (
        request.calls or request.conformance or request.claims_folder
    )
    return is_tests and not request.in_context


def ignored_suites(paths: Sequence[str], others: Sequence[str]) -> list[str]:
    """Returns which of the other suites pytest must ignore, as benchmarks may lie inside the tests or the reverse."""
    return [other for other in others if not any(is_inside(path, [other]) for path in paths)]


class _AnotherLaneFailed(JobFault):
    """Stops a lane because another one has raised the error that the job reports."""
