"""The part of a run's page that lists its jobs, with their progress, first failures, times and logs."""

import streamlit as st
from markupsafe import Markup

from dashboard.markup import bar, colored, div, empty, heading, joined, link, muted, notice, span, tag, write
from dashboard.scope import SILENCE, Scope
from dashboard.table import Column, numeric, table
from dashboard.url_params import url
from results import wording
from results.model.grouping import group_values
from results.model.job_kinds import JobKind
from results.model.progress import Confirmation, EarlyFailure, TimeSpent, UnfinishedOp
from results.model.runs import Job, JobState, Progress, Run, Side
from results.model.tasks import Task
from results.queries.farm_health import stalled_runs
from results.queries.run_history import AttemptSummary
from results.rules.time_left import time_left
from results.store.early_failures import EarlyFailures
from results.store.job_store import JobStore
from results.wording import subject_of

STATES = {
    JobState.QUEUED: ("◌ queued", "plain"),
    JobState.LEASED: ("▸ running", "accent"),
    JobState.DONE: ("● finished", "plain"),
    JobState.FAULT: ("! farm fault", "warn"),
}
TONES = {Confirmation.PENDING: "warn", Confirmation.CONFIRMED: "bad", Confirmation.DISMISSED: "plain"}
REFRESH_SECONDS = 2
MAX_LOG = 100_000


@st.fragment(run_every=REFRESH_SECONDS)
def live(scope: Scope) -> None:
    if (entry := scope.run_history.get(scope.run.id)) and entry.verdict:
        st.rerun()
    if devices := stalled_runs(scope.database, SILENCE).get(scope.run.id):
        write(notice(f"! This run is stalled: no worker can take its jobs for {wording.some(devices)}."))
    failures = EarlyFailures(scope.database).of(scope.run.id)
    order = [Confirmation.CONFIRMED, Confirmation.PENDING, Confirmation.DISMISSED]
    early_failures(scope, sorted(failures, key=lambda each: order.index(each.confirmation)))
    show(scope)


def early_failures(scope: Scope, failures: list[EarlyFailure], *, is_over: bool = False) -> None:
    """Lists the first failing case of each op, for a run that is in progress or was stopped."""

    def state(each: EarlyFailure) -> Markup:
        return colored(wording.CONFIRMATIONS[each.confirmation], TONES[each.confirmation])

    columns: list[Column[EarlyFailure]] = [
        *([] if is_over else [Column("State", lambda each: each.confirmation, state)]),
        Column("Op", lambda each: each.op),
        Column("Device", lambda each: each.device),
        Column("First failing case", lambda each: each.case, style="code"),
        Column("Message", lambda each: wording.gist(each.message, 200)),
    ]
    if failures:
        title = wording.UNCONFIRMED_TITLE if is_over else "Failures so far"
        table(scope.params, "failing", failures, columns, title=title, page_size=8)


def unfinished_ops(scope: Scope, ops: list[UnfinishedOp]) -> None:
    columns: list[Column[UnfinishedOp]] = [
        Column("Op", lambda each: each.op),
        Column("Device", lambda each: each.device),
        Column("Job", lambda each: each.job),
        Column("Cases so far", wording.cases_so_far),
    ]
    if ops:
        caption = "stopped before they could be judged"
        table(scope.params, "unfinished", ops, columns, title="Unfinished ops", caption=caption, page_size=8)


def time_spent(scope: Scope, devices: list[TimeSpent]) -> None:
    def part(name: str) -> Column[TimeSpent]:
        return numeric(name.capitalize(), lambda each: each.parts[name], wording.seconds, "s")

    if devices:
        names = [name for name in devices[0].parts if name != "unreported" or any(each.unreported for each in devices)]
        columns = [Column[TimeSpent]("Device", lambda each: each.device), *map(part, names)]
        table(scope.params, "time", devices, columns, title="Where the time went", page_size=8)


def show(scope: Scope, op: str = "", device: str = "") -> None:
    run_id, failed_cases = scope.run.id, scope.run_history.failed_cases
    jobs = [each for each in JobStore(scope.database).progress(run_id) if device in ("", each.job.device)]
    jobs = [each for each in jobs if not op or each.job.task.covers([op])]
    attempts = {f"{each.job}-{each.number}": each for each in scope.run_history.attempts(run_id)}

    def failures(job: Job) -> str:
        if not (failed := failed_cases(job) if job.state is JobState.DONE else []):
            return ""
        ops = wording.some(sorted({name for case in failed for name in case.ops}), 3)
        return f"{wording.count(len(failed), 'case')} failed" + (f" in {ops}" if ops else "")

    def state(each: Progress) -> Markup:
        word = colored(f"✗ {text}", "bad wraps") if (text := failures(each.job)) else colored(*STATES[each.job.state])
        reused = muted("results reused from an earlier job") if each.job.reused_from else ""
        return joined([word, reused, each.job.fault or ""])

    def tried(each: Progress) -> str:
        if each.job.state.is_final or not each.expected:
            return f"{each.tried:,}" if each.tried else ""
        return span(bar(each.tried / each.expected), f"{each.tried:,} of {each.expected:,}", style="inline")

    def logs(each: Progress) -> Markup:
        own = {key: attempt for key, attempt in attempts.items() if attempt.job == each.job.id}
        return joined((link(url(**st.query_params.to_dict() | {"log": k}), a.worker) for k, a in own.items()), ", ")

    columns: list[Column[Progress]] = [
        Column("Job", lambda each: each.job.id, lambda each: muted(str(each.job.id)), "tight"),
        Column("Device", lambda each: each.job.device),
        Column("Kind", lambda each: _kind(each.job)),
        Column(
            "Toolchain" if scope.run.compares_only_toolchains else "Commit", lambda each: _side(scope.run, each.job)
        ),
        Column("Ops", lambda each: _ops(each.job.task)),
        Column("State", lambda each: failures(each.job) or each.job.state, state),
        Column("Cases run", lambda each: each.tried, tried),
        Column(
            "Log, by worker", lambda each: ", ".join(a.worker for a in attempts.values() if a.job == each.job.id), logs
        ),
    ]
    # Reading every job's failures would take seconds in a sweep, so the findings decide which jobs come first.
    named = group_values((where, name or "") for name, where in scope.run_history.named_in_findings(run_id))
    jobs.sort(key=lambda each: each.job.side is Side.BASE or not _has_any(each.job.task, named[each.job.device]))
    jobs.sort(key=lambda each: (each.job.state is JobState.DONE, each.job.state is JobState.QUEUED))
    caption = f"{sum(each.job.state.is_final for each in jobs):,} of {len(jobs):,} have ended"
    caption += f", {wording.estimate(left)} left" if (left := time_left(jobs)) else ""
    table(scope.params, "jobs", jobs, columns, title="Jobs", caption=caption, if_empty="No jobs", page_size=12)

    if (key := scope.params.choice("log", [*attempts, *JobKind])) in attempts:
        _log(scope, attempts[key])
    elif key:  # A finding's link names a kind of job and a case, because a finding does not know its job.
        case = scope.params.text("case")
        own = [each.job for each in jobs if each.job.task.kind == key and each.job.side is Side.HEAD]
        own.sort(key=lambda job: (all(case not in (each.id, each.parent) for each in failed_cases(job)), job.id))
        _log(scope, attempts.get(f"{own[0].id}-{own[0].attempt}") if own else None)


def _side(run: Run, job: Job) -> str:
    if not run.compares_only_toolchains:
        return "the head and the base" if job.task.paired else subject_of(job)
    base, head = wording.toolchain_names(run)
    return "both" if job.task.paired else base if job.side is Side.BASE else head


def _kind(job: Job) -> str:
    task = job.task
    if task.samples:
        return "conformance samples"
    if task.is_beyond_tests:
        return "replayed calls" if task.calls else "tests with spoiled results"
    kind = "paired timing" if task.paired else f"{task.kind} retry" if job.is_retry else str(task.kind)
    return kind + f", part {task.shard + 1} of {task.shards}" * (task.shards > 1)


def _has_any(task: Task, ops: list[str]) -> bool:
    return any(task.covers([op]) for op in ops)


def _ops(task: Task) -> str:
    if task.ops is not None:
        return wording.some(task.ops, 3)
    return "all that no other job has" if task.without else "all"


def _log(scope: Scope, attempt: AttemptSummary | None) -> None:
    log = (attempt and scope.run_history.log(attempt)) or ""
    cut = f"the last {MAX_LOG:,} characters" * (len(log) > MAX_LOG)
    name = heading(f"Log of job {attempt.job}", attempt.fault or cut) if attempt else heading("Log")
    write(div(name, tag("pre", log[-MAX_LOG:], style="message log") if log else "", style="target stack"))
    if not log:
        empty("There is no log", "A log is stored when its job ends, and is deleted after the farm's keep_days.")
