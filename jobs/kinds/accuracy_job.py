"""The accuracy job runs the library's tests, and records their error margins and a few of their calls.

It may also check ops against torch itself. Follow-up jobs replay the recorded calls, or spoil their results.
"""

from dataclasses import replace

from jobs.probe.protocol import ProbeCall, PytestRequest
from jobs.suites.conformance import SpotChecks, check_whole_cases
from jobs.suites.suite_job import SuiteJob, ignored_suites
from results.model.cases import Outcome, Try
from results.model.job_results import Results
from results.model.replays import ALL
from results.model.serialization import from_data, to_data

HUGE_ELEMENTS = 2**31
SKIPS = (Outcome.SKIPPED, Outcome.UNSUPPORTED)


class AccuracyJob(SuiteJob):
    def request(self) -> PytestRequest:
        task = self.task
        records = not (task.cases or task.spoils or task.variant) and ALL not in self.settings.replay.off
        return replace(super().request(), record_margins=True, record_calls=records, spoils=task.spoils)

    def run(self) -> None:
        def as_replays(results: Results) -> None:
            self.report(Results(replays=results.tries, expected=results.expected, phases=results.phases))

        def as_spoiled(results: Results) -> None:
            ran = [Try(case=each.case, outcome=each.outcome) for each in results.tries if each.outcome not in SKIPS]
            expected = results.expected + len(ran) - len(results.tries)
            self.report(Results(spoiled=ran, expected=expected, phases=results.phases))

        if self.task.calls:
            replace(self, report=as_replays)._replay()
        elif self.task.spoils:
            replace(self, report=as_spoiled).run_round(in_context=False)
        elif self.task.samples:
            SpotChecks(self).run_named()
        else:
            with SpotChecks(self).alongside():
                super().run()

    def _replay(self) -> None:
        """Replays the calls in a pytest session of their test files, so that the library is set up as for its tests."""
        settings, calls = self.settings, self.task.calls
        request = replace(
            self.request(),
            paths=sorted({call.file for call in calls if (self.root / call.file).exists()}),
            ignore=ignored_suites(settings.tests, settings.benchmarks),
            calls=[from_data(ProbeCall, to_data(call)) for call in calls],
            is_baseline=self.lease.is_base,
            huge_elements=settings.replay.huge or (HUGE_ELEMENTS if self.slot.card else None),
        )
        if {call.op for call in calls} <= set(self.lease.plain_ops):
            request = replace(request, arguments=())
        if not request.paths:  # The base lacks these tests, and may still have the functions.
            request = self.importing_only(request)
        # Replays skip autotuning. They have a cache of their own, or the tests would check untuned kernels.
        self.run_in_parallel(request, "replays-{lane}")

    def run_round(self, in_context: bool) -> None:
        super().run_round(in_context)
        if self.task.conforms:
            check_whole_cases(self)
