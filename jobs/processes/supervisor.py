"""Runs a request's cases and turns the probe's events into results.

After a crash or a hang it starts a fresh process for the remaining cases, so only one case is lost.
"""

import re
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from jobs.faults import JobFault
from jobs.probe import protocol
from jobs.processes.fork_servers import ProbeProcess, describe_exit
from jobs.processes.pool import Pool
from jobs.processes.shares import Shares
from jobs.processes.templates import TemplateServer
from results.model.cases import Case, Cause, Operand, Outcome, Try
from results.model.executed_lines import Executed, KernelSight
from results.model.job_results import Phase, Results
from results.model.measurements import Measurement
from results.model.replays import RecordedCall
from results.model.serialization import from_data

MIN_IMPORT_SECONDS = 30  # A short `timeout` setting is meant for cases. An import may take longer, as it may compile.
MAX_IMPORT_DEATHS = 6  # After more crashes at import than this, we blame the library and not single test files.
POLL_SECONDS = 0.5
PYTEST_INTERNAL_ERROR = 3
FOREIGN_LINES = re.compile(r'/(_pytest|pluggy|_kernelfarm_probe)/|^Extension modules|File "<string>"')
MEMORY_FAULTS = (-signal.SIGABRT, -signal.SIGSEGV, -signal.SIGBUS)
WHOLE_SUITE = Case(id=".", file=".")

ReportResults = Callable[[Results], None]  # Also serves as the heartbeat, and raises if the job is no longer wanted.


@dataclass
class _Process:
    """What we know about the process that is running now."""

    log_start: int
    done_before: int
    case: Case | None = None  # The case that is running, or the file that is being imported.
    last: Case | None = None  # The case that ended last.
    recorded: bool = True
    script: str | None = None  # For a generated case, the script that is calling the library now.
    collected: float | None = None  # When collection ended.
    compile_seconds: float = 0
    waited_seconds: float = 0  # For its turn on the card.
    remaining: int = 0
    finished: protocol.SessionFinished | None = None
    status: int | None = None  # How it exited. None while it runs, and after a timeout.
    measurements: list[Measurement] = field(default_factory=list)


@dataclass
class Supervisor:
    """Runs each case of a request once, in one lane."""

    pool: Pool
    lane: int
    request: protocol.SuiteRequest
    timeout: float  # Seconds without an event after which a case counts as hung.
    report: ReportResults
    on_pause: Callable[[], None]  # Must end the wait of a process that asks for its turn, or for compile helpers.
    log_name: str = "job.log"
    template: TemplateServer | None = None  # Without a usable one, each process imports the library itself.
    zygote: int = 0
    shares: Shares | None = None  # If given, the lane goes on with further shares until none is left.

    def __post_init__(self) -> None:
        self._log = self.pool.folder(self.lane) / self.log_name
        self._is_first_lane = not self.request.lane
        self._done: set[str] = set()
        self._failed_imports: dict[str, Case] = {}
        self._import_deaths = 0
        self._killed_at: set[str] = set()
        self._expected: int | None = None
        self._ended = 0
        self._last_end = time.monotonic()
        self._out_of_memory: list[str] = []
        self.phases: dict[Phase, float] = defaultdict(float)

    def run(self) -> list[str]:
        """Returns the cases that ran out of memory while other lanes shared the card. They have no result yet."""
        self._log.open("a").close()
        self._run_share()
        while self._take_share():  # The process has died in the last case of a share, or was not forked to go on.
            self._run_share()
        return self._out_of_memory

    def _run_share(self) -> None:
        self._run_suite(self.request.paths)
        self._report_failed_template()
        # A failed import gets a second try, like any case. If it then works, its cases run after all.
        if failed := self._failed_imports:
            self._failed_imports = {}
            # Where a share ends depends on all of the files.
            only_test_files = all(case.ops for case in failed.values()) and not self.shares
            self._run_suite(list(failed) if only_test_files else self.request.paths)
            if WHOLE_SUITE.id not in self._failed_imports:
                recovered = [case for case in failed.values() if case.id not in self._failed_imports]
                self.report(Results(tries=[Try(case=case, outcome=Outcome.PASSED) for case in recovered]))

    def _take_share(self) -> bool:
        if not self.shares or (share := self.shares.take_after(self.request.lane)) is None:
            return False
        self.request, self._expected = replace(self.request, lane=share), None
        return True

    def _report_failed_template(self) -> None:
        """Reports an import that failed in the template and then worked in a process of its own."""
        template = self.template
        if not (self._is_first_lane and template and (failure := template.failure)):
            return
        template.failure = None
        if not self._failed_imports.keys().isdisjoint((failure.case.id, WHOLE_SUITE.id)):
            return
        if template.request.device_answers:  # The template's stand-in for the card may be the cause.
            self.report(Results(unshared_import=f"fails in a shared process ({failure.message})"))
        else:
            self.report(Results(tries=[failure, Try(case=failure.case, outcome=Outcome.PASSED)]))

    def _run_suite(self, paths: Sequence[str]) -> None:
        self._expected, self._import_deaths = None, 0
        while paths and self._run_process(paths, [*self.request.ignore, *self._failed_imports]):
            # --ignore does not apply to named files.
            paths = [path for path in paths if path not in self._failed_imports]

    def _run_process(self, paths: Sequence[str], ignore: list[str]) -> bool:
        """Runs one process until it ends, and returns whether cases are left for another."""
        template = self.template if self.template and self.template.is_usable else None
        server, started = template or self.pool.zygote(self.zygote), time.monotonic()
        process = _Process(log_start=self._log.stat().st_size, done_before=len(self._done))
        request = replace(self.request, paths=paths, ignore=ignore, done=sorted(self._done))
        if self.shares and template:  # Other processes may have files that failed to import, which are tried again.
            request = replace(request, shares_folder=str(self.shares.folder))
        child = server.fork(request, self._log, self.pool.card_lock)
        try:
            outcome, cause = self._follow(child, process)
        except BaseException:
            child.end()
            raise
        self._count_time(process, started)
        if template and not process.collected:  # The template has died, or its forks do not work.
            template.is_usable = False
            return True
        if process.finished and not process.case and not process.remaining:
            self._check_session(process, process.finished)
            return False
        if process.status == -signal.SIGKILL and self._is_first_kill(process):
            return True
        return self._record_death(process, outcome, cause)

    def _count_time(self, process: _Process, started: float) -> None:
        ended = time.monotonic() - process.waited_seconds
        is_timed = isinstance(self.request, protocol.PytestRequest) and self.request.record_benchmarks
        running = ended - (process.collected or ended)
        self.phases[Phase.IMPORT] += ended - started - running
        self.phases[Phase.COMPILE] += process.compile_seconds
        self.phases[Phase.TIMING if is_timed else Phase.TEST] += max(0, running - process.compile_seconds)

    def _is_first_kill(self, process: _Process) -> bool:
        """Whether to ignore this SIGKILL, which an operator or a lack of memory may have sent.

        Only a second kill in the same case is blamed on the library.
        """
        case_id = process.case.id if process.case else ""
        if case_id in self._killed_at:
            return False
        self._killed_at.add(case_id)
        with self._log.open("a") as log:
            log.write(f"\nKilled from outside{case_id and f' in {case_id}'}; trying again in a fresh process.\n")
        return True

    def _follow(self, child: ProbeProcess, process: _Process) -> tuple[Outcome, str]:
        """Handles events until the process exits or hangs. Returns the outcome and message for an unfinished case."""
        last_event = time.monotonic()
        while True:
            in_case = process.collected and process.case
            limit = self.timeout if in_case else max(self.timeout, MIN_IMPORT_SECONDS)
            event = child.next_event(min(POLL_SECONDS, limit))
            if event is None:
                self.report(Results())
                if time.monotonic() - last_event > limit:
                    child.ask_for_stack()
                    child.end()
                    return Outcome.TIMED_OUT, f"no end after {limit:g} s"
            elif isinstance(event, protocol.ChildExited):
                process.status = event.status
                return Outcome.CRASHED, describe_exit(event.status)
            else:
                self._handle(process, event)
                last_event = time.monotonic()

    def _handle(self, process: _Process, event: protocol.ProbeEvent) -> None:
        if isinstance(event, protocol.CaseBoundary):
            process.log_start = event.log_size
        fields = asdict(event)
        match event:
            case protocol.ProbeFault():
                raise JobFault(event.message)
            case protocol.CaseStarted():
                process.case, process.recorded = from_data(Case, fields["case"]), event.recorded
            case protocol.ImportSucceeded():
                process.case = None
            case protocol.CasesCollected():
                process.collected, process.remaining = process.collected or time.monotonic(), event.count
                self._last_end = time.monotonic()
                if is_first := self._expected is None:
                    self._expected, self._ended = event.count, 0
                # Where lanes start on demand, the first one announces the cases of all.
                announced = (event.in_all or 0) if self.shares else event.count
                self.report(Results(suite_ops=list(event.suite_ops), expected=announced if is_first else 0))
            case protocol.CallMeasured() if process.case:
                process.measurements.append(from_data(Measurement, fields | {"case": process.case}))
            case protocol.ProcessPaused() if self.shares:
                if self._take_share():  # A crash must now start a fresh process, even before the share's first case.
                    process.remaining = 1
            case protocol.ProcessPaused():
                paused = time.monotonic()
                self.on_pause()
                if process.case:
                    process.compile_seconds += time.monotonic() - paused
                else:
                    self._last_end = time.monotonic()
                    process.waited_seconds += self._last_end - paused
            case protocol.CallRecorded():
                self.report(Results(calls=[from_data(RecordedCall, fields["call"])]))
            case protocol.ScriptRunning():
                process.script = event.script
            case protocol.LinesExecuted():
                self.report(Results(executed=[from_data(Executed, fields)]))
            case protocol.OperandSeen():
                self.report(Results(operands=[from_data(Operand, fields)]))
            case protocol.KernelSightFound():
                self.report(Results(kernel_lines=KernelSight(event.sight)))
            case protocol.CaseEnded():
                process.compile_seconds += event.compile_seconds
                self._record(process, from_data(Try, fields), from_data(list[Try], fields["subtests"]))
            case protocol.SessionFinished():
                process.finished = event

    def _record(self, process: _Process, result: Try, subtests: Sequence[Try] = ()) -> None:
        if result.case.is_import:
            self._failed_imports[result.case.id] = result.case
        elif process.recorded:
            process.remaining -= 1
            self._ended += 1
        if process.recorded or result.outcome.ends_process:
            self._done.add(result.case.id)
        # Memory corruption crashes the process wherever it is noticed, so a crash counts even in a case that runs only
        # as context.
        if process.recorded or result.outcome is Outcome.CRASHED:
            self._report_case(process, result, subtests)
        process.case, process.last, process.recorded, process.measurements = None, result.case, True, []

    def _report_case(self, process: _Process, result: Try, subtests: Sequence[Try]) -> None:
        elapsed, self._last_end = time.monotonic() - self._last_end, time.monotonic()
        tries = [result, *subtests]
        is_killed = process.status == -signal.SIGKILL  # That is how Linux answers a lack of host memory.
        lacked_memory = any(
            each.outcome.is_bad and (is_killed or protocol.NO_MEMORY.search(each.message)) for each in tries
        )
        if self.request.lanes > 1 and result.case.test and lacked_memory:
            self._out_of_memory.append(result.case.id)
            self.report(Results(expected=-1))
            return
        seconds = {op: elapsed / self.request.lanes / len(result.case.ops) for op in result.case.ops}
        self.report(Results(tries=tries, measurements=process.measurements, seconds=seconds, expected=len(subtests)))

    def _record_death(self, process: _Process, outcome: Outcome, cause: str) -> bool:
        """Blames the death of a process on the case that was running, and returns whether cases are left."""
        output = self._output(process)
        if not process.collected:
            self._import_deaths += 1
            if not process.case or self._import_deaths > MAX_IMPORT_DEATHS:
                process.case = WHOLE_SUITE
        case, last, is_killed = process.case, process.last, process.status == -signal.SIGKILL
        if case and case.is_generated and process.script:
            crash = Try(case=case, outcome=outcome, message=f"crash: {cause}", detail=process.script, cause=Cause.ERROR)
            self._record(process, crash)
        elif case and case.is_generated:
            what = "torch itself" if case.is_conformance else "the unchanged call"
            self._record(process, Try(case=case, outcome=Outcome.SKIPPED, message=f"{what} fails: {cause}"))
        elif case:
            death = Try(case=case, outcome=outcome, message=cause + _innermost_frame(output), detail=output)
            self._record(process, replace(death, cause=Cause.KILLED if is_killed else None))
        elif last and process.status in MEMORY_FAULTS and not process.finished and not last.is_generated:
            message = f"{cause} after this case had ended, so it or an earlier case may have damaged memory"
            self.report(Results(tries=[Try(case=last, outcome=outcome, message=message, detail=output)], expected=1))
        elif not process.remaining:
            return False  # It died while shutting down, after every case had ended.
        elif len(self._done) == process.done_before:
            raise JobFault(f"pytest stopped before its first case ({cause}): {output}")
        if process.collected and self._ended > (self._expected or 0):
            raise JobFault("the cases differ from one process to the next; do their parameters hold a time or an id?")
        return case is not WHOLE_SUITE and (not process.collected or process.remaining > 0)

    def _check_session(self, process: _Process, finished: protocol.SessionFinished) -> None:
        """Fails the whole suite if pytest could not collect it, or had an internal error."""
        if not finished.collected or finished.status == PYTEST_INTERNAL_ERROR:
            output = self._output(process)
            errors = [line for line in output.splitlines() if re.search(r"error|exit", line, re.IGNORECASE)]
            message = f"pytest could not run the suite: {(errors or [output])[-1].strip()}"
            self._record(process, Try(case=WHOLE_SUITE, outcome=Outcome.FAILED, message=message, detail=output))

    def _output(self, process: _Process) -> str:
        """Returns the output since the last case started or ended, without the stack frames of pytest and the probe."""
        text = read_tail(self._log, 20_000, process.log_start)
        lines = [line for line in text.splitlines() if not FOREIGN_LINES.search(line)]
        return "\n".join(lines).replace(f"{self.request.library.root}/", "").strip()[-6000:]


def read_tail(log: Path, size: int, start: int = 0) -> str:
    """Returns at most the last `size` bytes of a log, and nothing before `start`. A log that was cut holds NULs."""
    with log.open("rb") as file:
        file.seek(max(start, log.stat().st_size - size))
        return file.read().decode(errors="replace").replace("\0", "")


def _innermost_frame(output: str) -> str:
    frame = re.search(r'File "([^/<"][^"]*)", line (\d+)', output.partition("Current thread")[2] or output)
    return f" at {frame[1]}:{frame[2]}" if frame else ""
