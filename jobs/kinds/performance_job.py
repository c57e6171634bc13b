"""The performance job runs the library's benchmarks: it times them on a card, or counts their work in the interpreter.

A first job measures one commit. Where base and head may differ, follow-up jobs time both of them in pairs.
"""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from jobs.faults import JobFault
from jobs.probe.protocol import PairedCases, PytestRequest, ScriptOptions
from jobs.processes.supervisor import ReportResults, Supervisor
from jobs.suites.paired_timing import PairedTiming
from jobs.suites.suite_job import SuiteJob, ignored_suites
from jobs.suites.toolchain_timing import ToolchainTiming
from results.model.job_results import Results
from results.model.measurements import TimingRule

# Benchmarks have a private cache of their own, since they must not time what was tuned on a shared card.
CACHE = "benchmarks"
EARLY_HELPERS = 2  # Each of them makes all of the benchmarks' inputs, which can fill a card.


class PerformanceJob(SuiteJob):
    def run(self) -> None:
        if self.task.paired:
            self._run_paired()
            return
        if self.slot.card:
            settings = self.settings
            rule = TimingRule(
                least_change=settings.least_change, budget=settings.timing_budget, same_code=settings.same_code
            )
            self.report(Results(timing_rule=rule))
        super().run()

    def request(self) -> PytestRequest:
        request = super().request()
        device = replace(request.device, threads=None)
        scripts = ScriptOptions(benchmarks=self.settings.benchmarks, **vars(self.settings.scripts))
        request = replace(request, device=device, arguments=self.settings.benchmark_args, scripts=scripts)
        return replace(request, record_benchmarks=True, is_baseline=self.lease.is_base)

    def suite_requests(self, in_context: bool) -> Iterator[PytestRequest]:
        return self.pytest_requests(self.settings.benchmarks, self.settings.tests, in_context)

    def run_round(self, in_context: bool) -> None:
        for request in self.suite_requests(in_context):
            self._compile_until_card_is_free(request)
            with self.pool.signal_folder() as signals:
                self._time(request, signals / "turn", signals / "helped")

    def _time(self, request: PytestRequest, turn_file: Path, helped_file: Path) -> None:
        """Runs the benchmarks in a single process, since timing needs the card to itself.

        A fork starts the device while other jobs still run, and only then waits for them.
        """
        template, held = self.imported_template(request), contextlib.ExitStack()
        own = self.with_caches(request, CACHE)
        own = replace(own, helpers_done_file=str(helped_file) if self.processes > 1 else None, turn_file=str(turn_file))

        def take_turn(*, is_exclusive: bool) -> None:
            turn = self.turn(own, is_exclusive=is_exclusive)
            held.enter_context(self.pool.turns.taking(turn, lambda: self.report(Results())))

        def take_card() -> None:
            held.close()
            self.wait_for_untimed_jobs()
            if self.slot.card:  # Imports in the background would disturb the host's times.
                self.wait_for(list(self.pool.templates.all))
            take_turn(is_exclusive=True)
            turn_file.touch()

        def call_helpers() -> None:
            self._run_compile_helpers(request, range(1, self.processes), lambda _: self.report(Results()))
            helped_file.touch()

        def answer_pause() -> None:
            if turn_file.exists():
                call_helpers()
            else:
                take_card()

        timeout = self.settings.timeout
        supervisor = Supervisor(self.pool, 0, own, timeout, self.report, answer_pause, self.log_name, template)
        with held:
            if self.slot.card and template and template.is_usable:
                take_turn(is_exclusive=False)
            else:
                take_card()
            supervisor.run()
        self.report(Results(phases=dict(supervisor.phases)))

    def _compile_until_card_is_free(self, request: PytestRequest) -> None:
        """Timing has to wait for the run's other jobs. Meanwhile a few helpers compile its kernels."""

        def while_others_run(_: Results) -> None:
            self.report(Results())
            if not self.pool.untimed_jobs or self.pool.turns.is_wanted_alone:
                raise JobFault("timing or a retry needs the card")

        if self.pool.untimed_jobs and self.slot.card:
            self._run_compile_helpers(request, range(1, 1 + EARLY_HELPERS), while_others_run)

    def _run_compile_helpers(self, request: PytestRequest, lanes: range, report: ReportResults) -> None:
        """Fills Triton's cache from other lanes: see `probe/compile_helpers.py`.

        The helpers share the card, so their results and faults are discarded.
        """
        workspace, helpers = self.pool.workspace, replace(self, report=report)
        with contextlib.suppress(JobFault), tempfile.TemporaryDirectory(dir=self.pool.folder(0)) as claims:
            folder = workspace.scratch(Path(claims).name) if workspace.is_confined else claims  # It must be writable.
            request = replace(request, claims_folder=str(folder), record_benchmarks=False)
            helpers.run_lanes(request, lanes, "helper-{lane}", log="helper.log")

    def _run_paired(self) -> None:
        if not (self.slot.card and self.base_checkout):
            raise JobFault("paired timing needs a card and a base")
        if not (tests := [test for test in self.task.timed if self.task.covers(test.ops)]):
            return
        on_base = {test.base: PairedCases([name for _, name in test.names], test.has_reference) for test in tests}
        on_head = {test.head: PairedCases([name for name, _ in test.names], test.has_reference) for test in tests}
        other, card = self.base_job, self.slot.card
        base = replace(self, checkout=other.checkout if other else self.base_checkout)._paired_request(on_base)
        base = replace(base, library=replace(base.library, source=self.lease.base_source or base.library.source))
        timing = ToolchainTiming(self, other, tests, card) if other else PairedTiming(self, tests, card)
        timing.run(base, self._paired_request(on_head))

    def _paired_request(self, tests: dict[str, PairedCases]) -> PytestRequest:
        paths = sorted({test.partition("::")[0] for test in tests})
        request = replace(self.request(), paths=paths, ops=None, without_ops=(), cases=list(tests), paired=tests)
        # With the first job's options, the template that served it can serve the first look too.
        request = replace(request, ignore=ignored_suites(self.settings.benchmarks, self.settings.tests))
        return self.with_caches(request, CACHE)
