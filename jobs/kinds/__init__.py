"""One module for each kind of job. To add a kind, subclass `SuiteJob` in a new module and list it in `RUNNERS`."""

from jobs.kinds.accuracy_job import AccuracyJob
from jobs.kinds.compile_job import CompileJob
from jobs.kinds.coverage_job import CoverageJob
from jobs.kinds.performance_job import PerformanceJob
from jobs.suites.suite_job import SuiteJob
from results.model.job_kinds import JobKind

RUNNERS: dict[JobKind, type[SuiteJob]] = {
    JobKind.ACCURACY: AccuracyJob,
    JobKind.COVERAGE: CoverageJob,
    JobKind.PERFORMANCE: PerformanceJob,
    JobKind.COMPILE: CompileJob,
}
