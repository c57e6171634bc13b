"""The compile job runs the library's tests on a compile-only device, to compile the kernels that they launch."""

import re
from dataclasses import replace

from jobs.suites.suite_job import SuiteJob
from results.model.cases import Cause, Outcome, Try
from results.model.job_results import Results

# The start of Python's dump of the stack, if the process died in one of the compiler's passes.
IN_COMPILER = re.compile(r'Current thread.*\n +File ".*/triton/backends/\w+/compiler\.py"')


class CompileJob(SuiteJob):
    def run(self) -> None:
        def report(results: Results) -> None:
            self.report(replace(results, tries=list(map(_with_cause_of_death, results.tries))))

        SuiteJob.run(replace(self, report=report))


def _with_cause_of_death(result: Try) -> Try:
    """A case that ended its process has a compile error only if the compiler itself crashed."""
    if not result.outcome.ends_process or result.case.is_import:
        return result
    if result.outcome is Outcome.CRASHED and result.cause is not Cause.KILLED and IN_COMPILER.search(result.detail):
        message = f"the compiler crashed\n{result.message}"
        return replace(result, outcome=Outcome.FAILED, cause=Cause.COMPILE, message=message, detail="")
    return replace(result, outcome=Outcome.NOT_REACHED)
