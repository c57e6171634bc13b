"""Formats numbers, names and codes for people, so that the terminal, Markdown and the dashboard use the same words."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from results.model.environments import (
    DEFAULT_TOOLCHAIN,
    Difference,
    Environment,
    EnvironmentChange,
    Origin,
    Part,
)
from results.model.problems import Problem, ProblemCode
from results.model.progress import Confirmation, EarlyFailure, TimeSpent, UnfinishedOp
from results.model.replays import OpChecks
from results.model.reports import Carried, Finding, OpSummary, Report, Standing
from results.model.runs import Estimate, Job, Run, Side, Source
from results.model.tasks import Variant
from results.model.workers import Heartbeat

NOT_MEASURED = "–"
MAX_SCRIPT = 2000  # The longest script, in characters, that a summary shows. JSON and the dashboard have no limit.
TIMING_HINT = "Time the op with `triton.testing.do_bench` or the `farm_bench` fixture."
CONFIRMATIONS = {
    Confirmation.PENDING: "? failing, not confirmed yet",
    Confirmation.CONFIRMED: "✗ confirmed new failure",
    Confirmation.DISMISSED: "· not counted as a new failure",
}
INTERRUPTED = "the run was interrupted"
ENVIRONMENT_TITLE = "Broken by the change of environment, not by this commit"
UNCONFIRMED_TITLE = "Failing when the run stopped, but not confirmed, so not counted"
PROBLEMS = {
    ProblemCode.OTHER: "{message}",
    ProblemCode.JOB_FAULT: "{message}",
    ProblemCode.DIFFERENT_ENVIRONMENTS: "head and base ran in different environments, so they cannot be compared",
    ProblemCode.OVER_BUDGET: "the budget left out {affected_ops}: {names}",
    ProblemCode.EMPTY_SUITE: "no tests found in {subject}",
    ProblemCode.SUITE_NOT_IMPORTED: "no test of {subject} ran: {file} cannot be imported: {gist}",
    ProblemCode.BUILD_FAILED: "no case ran, because {gist}",
    ProblemCode.BASE_NOT_IMPORTED: "the base could not import {count:,} of the failing cases, so it is unknown whether "
    "their failures are new. Choose a working base with --base.",
    ProblemCode.ALL_SKIPPED: "every case was skipped: {message}",
    ProblemCode.ALL_UNSUPPORTED: "no case could run: {message}",
    ProblemCode.NEEDS_CARD: "the tests need a card: {message}",
    ProblemCode.NO_CASE_SELECTED: "no case belongs to the selected ops, {names}. `--ops all` runs every test.",
    ProblemCode.CONFORMANCE_NOT_STARTED: "conformance could not start: {message}",
    ProblemCode.NOTHING_MEASURED: "nothing was measured by {few_names}. " + TIMING_HINT,
    ProblemCode.TIMES_NOT_COMPARED: "{benchmark_cases} could not be compared with the base: {message}",
    ProblemCode.OP_NOT_IMPORTED: "no case of {subject} ran: {file} cannot be imported: {gist}",
    ProblemCode.OP_SKIPPED: "no case of {subject} ran: every case was skipped: {gist}",
    ProblemCode.OP_NOT_COLLECTED: "no case of {subject} ran: pytest collected none",
    ProblemCode.OP_WITHOUT_TESTS: "no tests for op {subject!r}{alternatives}",
    ProblemCode.OP_WITHOUT_BENCHMARKS: "no benchmarks for op {subject!r}{alternatives}",
    ProblemCode.UNKNOWN_CASE: "no case {subject!r}",
    ProblemCode.NOT_IMPORTED_FOR_TARGET: "{file} cannot be imported, so its kernels were not compiled: {gist}",
    ProblemCode.OP_NOT_REACHED: "{subject} was not reached, and no other device tested it: {gist}",
    ProblemCode.BASE_NOT_REACHED: "the base was not reached in {few_names}, so it is unknown whether their compile "
    "errors are new",
}


def count(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith(("sh", "ch", "ss")) else "s"
    return f"{number:,} {noun}{ending}"


def some(names: Sequence[str], limit: int = 6) -> str:
    """Lists the first names and counts the rest: "a, b and 3 more"."""
    return ", ".join(names[:limit]) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


def gist(text: str, limit: int) -> str:
    """The text on one line, shortened to `limit` characters with an ellipsis."""
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def percent(part: int | None, whole: int | None, digits: int = 0) -> str:
    """Rounds to 100% only if `part` is the whole, and to 0% only if it is zero."""
    if part is None or not whole:
        return NOT_MEASURED
    if part in (0, whole):
        return f"{part // whole:.0%}"
    return f"{min(100 - 10**-digits, max(10**-digits, 100 * part / whole)):.{digits}f}%"


def line_ranges(lines: Iterable[int]) -> str:
    runs = [[line for _, line in run] for _, run in groupby(enumerate(sorted(lines)), lambda pair: pair[1] - pair[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return NOT_MEASURED
    return f"{microseconds:.1f} µs" if microseconds < 1000 else f"{microseconds / 1000:,.2f} ms"


def span(seconds: float | None) -> str:
    """A length of time, in the largest unit that gives a number of at least 2."""
    if seconds is None:
        return NOT_MEASURED
    units = ((86400, "days"), (3600, "h"), (60, "min"))
    size, unit = next((each for each in units if seconds >= 2 * each[0]), (1, "s"))
    return f"{max(0, int(seconds // size)):,} {unit}"


def estimate(expected: Estimate) -> str:
    return f"{'perhaps' if expected.is_guess else 'about'} {span(max(1, round(expected.seconds)))}"


def time_spent(spent: TimeSpent) -> str:
    """Where a run's time went on a device, as one sentence."""
    parts = {name: seconds for name, seconds in spent.parts.items() if seconds or name != "unreported"}
    listed = ", ".join(f"{name} {seconds(part)}" for name, part in parts.items())
    return f"{spent.device} took {seconds(sum(parts.values()))}: {listed}."


def seconds(number: float) -> str:
    return f"{number:.1f} s" if number < 600 else span(number)


def early_failure(failure: EarlyFailure) -> str:
    """The heading of a failure that is shown before the verdict."""
    return f"{CONFIRMATIONS[failure.confirmation]}: {failure.op or 'the library'} on {failure.device}"


def size(number: int | None) -> str:
    if number is None:
        return NOT_MEASURED
    power = min(3, max(0, number.bit_length() - 1) // 10)
    return f"{number / 1024**power:,.1f} {('KiB', 'MiB', 'GiB')[power - 1]}" if power else f"{number} B"


def shapes(text: str) -> str:
    """Shortens `[[2, 3], [3]]` to `[2, 3] [3]`, and leaves any other text unchanged."""
    return text[1:-1].replace("], [", "] [") if re.fullmatch(r"\[\[[\d, ]*](, \[[\d, ]*])*]", text) else text


def distinction(case: str, among: Iterable[str]) -> str:
    """The parts of a case's id that tell it apart from the other cases."""
    parts = re.compile(r"[^][(),:\s]+").findall
    common = set(parts(case)).intersection(*map(parts, among))
    return ", ".join(dict.fromkeys(part for part in parts(case) if part not in common))


def change(fraction: float, interval: tuple[float, float] | None) -> str:
    return f"{fraction:+.1%}" + (f" ({interval[0]:+.1%} to {interval[1]:+.1%})" if interval else "")


def standing(word: Standing | None, fraction: float | None, interval: tuple[float, float] | None) -> str:
    if word is None:
        return NOT_MEASURED
    return word if fraction is None else f"{word} {change(fraction, interval)}"


def age(carried: Carried) -> str:
    """How old the figures are that a report takes from an earlier run."""
    hours = int(carried.seconds_ago // 3600)
    time = count(hours // 24, "day") if hours >= 48 else f"{hours} h" if hours else ""
    if not carried.commits_ago:
        return f"from {carried.commit[:10]}"
    return f"{count(carried.commits_ago, 'commit')}{time and f', {time}'} old ({carried.commit[:7]})"


def accuracy(op: OpSummary) -> str:
    if op.passed is None:
        return NOT_MEASURED
    unsupported = op.unsupported or 0
    numbers = {
        "failed": op.failed,
        "passed": op.passed - (op.flaky or 0),
        "flaky": op.flaky,
        "skipped": (op.skipped or 0) - unsupported,
        "unsupported": unsupported,
    }
    if op.origin is Origin.COMPILED:
        numbers = {"not compiling": op.failed, "compiled": op.compiled, "not reached": numbers["skipped"]}
        numbers["unsupported"] = unsupported
    text = ", ".join(f"{number:,} {word}" for word, number in numbers.items() if number)
    if op.is_wrong and not op.failed and str(op.status) not in text:
        return f"{op.status}: {text}".removesuffix(": ")
    return text or "no cases"


def cases_so_far(op: UnfinishedOp) -> str:
    numbers = {"failed": op.failed, "passed": op.passed, "skipped": op.skipped}
    if op.job.traits.only_compiles:
        numbers = {"not compiling": op.failed, "compiled": op.compiled, "not reached": op.skipped}
    return ", ".join(f"{number:,} {word}" for word, number in numbers.items() if number)


def share(fraction: float | None) -> str:
    """A percentage with two significant digits, however small it is."""
    return NOT_MEASURED if fraction is None else f"{float(f'{100 * fraction:.2g}'):g}%"


def fallback(op: OpSummary) -> str:
    """Says in which dtypes an op's tests pass without launching a kernel. Empty if there are none."""
    if not op.fallbacks:
        return ""
    return "no kernel" if op.fallbacks == ("all",) else f"no kernel for {some(op.fallbacks, 3)}"


def speedup(mean: float | None, worst: float | None) -> str:
    if mean is None:
        return NOT_MEASURED
    ratio = f"{mean:.2f}×" if mean >= 0.01 else "under 0.01×"
    return ratio if worst is None else f"{ratio} (worst {speedup(worst, None)})"


def op_speedup(op: OpSummary) -> str:
    """An op's speedup, or the reason why it has none."""
    if op.speedup is not None or not op.benchmarks:
        return speedup(op.speedup, op.worst_speedup)
    if op.origin is Origin.INTERPRETED:
        return "interpreted"
    return "wrong result" if op.failed else "accuracy not verified" if op.is_wrong else "no reference"


def subject_of(job: Job) -> str:
    """Names the side of the run that a job tests."""
    if job.side is Side.BASE:
        return f"the earlier base {job.task.since[:10]}" if job.task.since else "the base"
    return {
        Variant.OLD_TESTS: "the head with the base's tests",
        Variant.NEW_SETTINGS: "the head with its own settings",
        None: "the head",
    }[job.task.variant]


def environment(seen: Environment) -> str:
    card = f"{seen.card}, driver {seen.driver}" if seen.origin is Origin.MEASURED else "interpreted on the CPU"
    card = f"only compiled, for {seen.card}" if seen.origin is Origin.COMPILED else card
    triton = f"Triton {seen.triton}" if seen.triton else "no Triton"
    return f"{card}; Python {seen.python}, torch {seen.torch}, {triton}"


def named_toolchains(heartbeat: Heartbeat) -> list[tuple[str, str]]:
    """The name and a description of each of a worker's named toolchains."""
    offered = [(f"toolchain {name}", environment(seen)) for name, seen in heartbeat.toolchains.items()]
    return offered + [(f"broken toolchain {name}", why) for name, why in heartbeat.broken_toolchains.items()]


def change_of_environment(change: EnvironmentChange) -> str:
    """One line that tells this change apart from others."""
    first = some([gist(difference(each), 120) for each in change.differences], 3)
    return f"the change of {change.device}'s environment ({first})"


def toolchain_names(run: Run) -> tuple[str, str]:
    """What to call the base's toolchain and the head's."""
    if run.source is Source.LOCAL:
        return "--base-python", "--python"
    return run.base_toolchain or DEFAULT_TOOLCHAIN, run.toolchain or DEFAULT_TOOLCHAIN


def known_title(run: Run) -> str:
    """The heading of the findings that both sides have."""
    return "Under both toolchains" if run.compares_only_toolchains else "Already on the base"


def environment_headings(report: Report) -> list[tuple[str, EnvironmentChange]]:
    """The differences between environments that a report starts with, each with its heading."""
    before, after = toolchain_names(report.run)
    return [
        *((f"What differs on {each.device}, from {before} to {after}", each) for each in report.toolchains),
        *(
            (f"The environment of {each.device} has changed since an earlier run", each)
            for each in report.environment_changes
        ),
    ]


def differences(change: EnvironmentChange, max_packages: int = 12) -> list[str]:
    """A line for each difference between two environments."""
    packages = [each for each in change.differences if each.part is Part.PACKAGE]
    lines = [difference(each) for each in change.differences if each not in packages[max_packages:]]
    lines += [f"and {count(len(packages) - max_packages, 'more package')}"] if packages[max_packages:] else []
    return lines or ["Nothing that Kernelfarm can see: both have the same versions, packages and compiler settings."]


def difference(each: Difference) -> str:
    return f"{each.name}: {' → '.join(values_of(each))}"


def values_of(each: Difference) -> list[str]:
    absent = "not set" if each.part is Part.VARIABLE else "not installed"
    return [absent if value is None else value or '""' for value in (each.before, each.after)]


def place_of(findings: Sequence[Finding]) -> str:
    """The ops and devices of a group of findings, like "12 ops on nvidia"."""
    ops, devices = {each.op for each in findings}, sorted({each.device for each in findings})
    return f"{count(len(ops), 'op') if len(ops) > 1 else findings[0].op or 'the library'} on {some(devices, 4)}"


def ops_of(findings: Sequence[Finding], limit: int) -> str:
    return some(sorted({each.op or "the library" for each in findings}), limit)


def problem(reason: Problem) -> str:
    """The sentence that tells a user why a run is incomplete."""
    phrases = {
        "gist": gist(reason.message, 300),
        "names": some(reason.names),
        "few_names": some(reason.names, 3),
        "alternatives": f"; there are some for {some(reason.names)}" if reason.names else "",
        "affected_ops": count(len(reason.names), "affected op"),
        "benchmark_cases": count(reason.count, "benchmark case"),
    }
    text = PROBLEMS[reason.code].format_map(vars(reason) | phrases)
    return f"{reason.device}: {text}" if reason.device else text


def covered(report: Report) -> list[str]:
    """A line for each op that is new, was changed or was named, which says what the run checked of it on a device."""
    summaries = {(op.op, op.device): op for op in report.ops}
    return [_covered(each, op, report) for each in report.key_checks if (op := summaries.get((each.op, each.device)))]


def _conformance(checks: OpChecks, op: OpSummary) -> list[str]:
    if op.conforming is not None:
        return [f"conformance: {op.conforming:,} of {count(op.conforming + (op.mismatching or 0), 'case')} agree"]
    if checks.not_compared:
        return [f"no conformance checks, as {checks.not_compared}"]
    samples = checks.samples_agreeing + checks.samples_mismatching
    left = f", {count(checks.cases_unfinished, 'case')} unfinished for time" * bool(checks.cases_unfinished)
    return [f"conformance: {checks.samples_agreeing:,} of {count(samples, 'sample')} agree{left}"] * bool(samples)


def beyond_tests(checks: OpChecks, op: OpSummary) -> list[str]:
    """A phrase for each check of the op that goes beyond its own tests."""
    numbers = {
        "mismatching": checks.mismatching,
        "agreeing": checks.agreeing,
        "refused": checks.refused,
        "left out for time": checks.out_of_time,
    }
    replays = ", ".join(f"{number:,} {word}" for word, number in numbers.items() if number)
    parts = [f"not replayed, as {checks.not_replayed}"] if checks.not_replayed else []
    parts = parts or [f"replays: {replays}"] * bool(replays)
    parts += _conformance(checks, op)
    if checks.tests_notice is not None:
        parts.append(f"its tests {'notice' if checks.tests_notice else 'miss'} a wrong result")
    return parts


def _covered(checks: OpChecks, op: OpSummary, report: Report) -> str:
    run, parts = report.run, [f"tests: {accuracy(op)}"]
    parts += [f"{op.executed:,} of {count(op.statements, 'line')} ran"] if op.statements else []
    parts += beyond_tests(checks, op)
    if op.benchmarks:
        own = (each for each in report.benchmarks if (each.op, each.device) == (op.op, op.device))
        lowest = min((each.caller_speedup for each in own if each.caller_speedup), default=None)
        host = f", and as low as {speedup(lowest, None)} for a caller where host time dominates" if lowest else ""
        parts.append(f"speedup: {op_speedup(op)}{host}")
    elif op.op in run.plans[op.device].untimed:
        parts.append("not timed, because only its tests changed")
    elif not run.settings.benchmarks or any(kind.traits.is_timed for kind in run.kinds):
        # In a run that was cut short, the op may have a benchmark that did not get its turn.
        is_cut_short = any(each.code is ProblemCode.JOB_FAULT for each in report.coded_problems)
        parts.append("no benchmark ran" if is_cut_short and run.settings.benchmarks else "no benchmark")
    return f"{op.op}{' (new)' * checks.is_new} on {op.device}: {'; '.join(parts)}."
