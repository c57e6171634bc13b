"""The Farm page: what is not working, unfinished runs, queues, workers, faults, and failures that selection missed."""

from collections import Counter
from datetime import timedelta

import streamlit as st
from markupsafe import Markup

from dashboard import farm_api, symbols
from dashboard.markup import badge, code, colored, div, joined, link, muted, notice, span, tag, title, write
from dashboard.scope import SILENCE
from dashboard.table import Column, moment, numeric, table
from dashboard.url_params import UrlParams, url
from results import wording
from results.model.submissions import Submission
from results.model.workers import KnownWorker
from results.queries import farm_health
from results.queries.farm_health import SERVING
from results.store.database import Database, now
from results.store.run_store import RunStore
from results.store.submission_store import Submissions
from results.store.worker_store import Workers

PERIOD = timedelta(days=7)
REFRESH_SECONDS = 10
LABELS = {"stood down": "stopped taking jobs"}  # For states whose name in the API is not plain.
STATES = {"idle": ("✓", "good"), "busy": ("▸", "accent"), "offline": ("✗", "bad"), "stood down": ("!", "warn")}


@st.fragment(run_every=REFRESH_SECONDS)
def show(database: Database, params: UrlParams) -> None:
    workers = Workers(database).all()
    states = {worker.heartbeat.worker: farm_health.worker_state(worker, SILENCE) for worker in workers}
    queues, faults = farm_health.queues_and_faults(database, now() - PERIOD)
    queues = {worker.heartbeat.device: farm_health.Queue() for worker in workers} | queues
    serving = Counter(each.heartbeat.device for each in workers if states[each.heartbeat.worker] in SERVING)
    title("Farm", f"Current workers and queues, with the waiting times and faults of the last {PERIOD.days} days.")
    unfinished, stalled = Submissions(database).unfinished(), farm_health.stalled_runs(database, SILENCE)
    for part, problem in farm_api.problems().items():
        write(notice(tag("b", f"✗ Not working: {part}. "), problem, tone="bad"))
    if devices := sorted({device for own in stalled.values() for device in own}):
        waiting = f"No worker can take the jobs for {wording.some(devices)}."
        write(notice(tag("b", f"✗ {wording.count(len(stalled), 'stalled run')}. "), waiting, tone="bad"))
    elif unfinished and not workers:
        write(notice(tag("b", "! No worker has joined. "), "Commits wait until the first one does."))
    offline = len(workers) - serving.total()
    tiles = {
        "Available workers": span(f"{serving.total():,}", muted(f" and {offline:,} unavailable" * bool(offline))),
        "Runs waiting to start": f"{sum(not each.run for each in unfinished):,}",
        "Jobs running": f"{sum(each.running for each in queues.values()):,}",
        "Jobs queued": f"{sum(each.queued for each in queues.values()):,}",
        "Farm faults": f"{len(faults):,}",
    }
    write(div(*(div(muted(name), tag("b", text), style="card figure") for name, text in tiles.items()), style="cards"))
    _unfinished(database, params, unfinished, stalled)
    _queues(params, queues, serving)
    _workers(params, workers, states)
    _faults(params, faults)
    _misses(params, farm_health.misses(database))


def _unfinished(database: Database, params: UrlParams, rows: list[Submission], stalled: dict[int, list[str]]) -> None:
    def commit(each: Submission) -> Markup:
        if not (run := each.run and RunStore(database).get(each.run)):
            return code(each.head[:10])
        return link(url(page="runs", library=run.library, run=run.id), code(run.head.short), " ", run.head.subject)

    def state(each: Submission) -> str:
        if each.run in stalled:
            return f"stalled: no worker for {wording.some(stalled[each.run])}"
        return "running" if each.run else "waiting to start"

    columns: list[Column[Submission]] = [
        Column("Library", lambda each: each.library),
        Column("Commit", lambda each: each.head, commit),
        Column("Started by", lambda each: " ".join(filter(None, [each.source, each.branch or each.line]))),
        Column("State", state),
        moment("Requested", lambda each: each.created_at or now()),
    ]
    none = "No commit is waiting or running on the farm"
    table(params, "unfinished", rows, columns, title="Unfinished runs", caption="oldest first", if_empty=none)


def _queues(params: UrlParams, queues: dict[str, farm_health.Queue], serving: Counter[str]) -> None:
    def served(device: str) -> str:
        return colored("✗ none", "bad") if queues[device].queued and not serving[device] else f"{serving[device]:,}"

    def oldest(device: str) -> float | None:
        return (now() - since).total_seconds() if (since := queues[device].oldest) else None

    columns: list[Column[str]] = [
        Column("Device", str),
        Column("Workers", serving.__getitem__, served, "number"),
        numeric("Running", lambda device: queues[device].running),
        numeric("Queued", lambda device: queues[device].queued),
        numeric("Oldest in queue", oldest, wording.span, "s"),
        numeric("Median wait", lambda device: queues[device].median_wait, wording.span, "s"),
        numeric("Longest wait", lambda device: max(queues[device].waits, default=None), wording.span, "s"),
        numeric("Attempts", lambda device: queues[device].attempts),
        numeric("Faults", lambda device: queues[device].faults),
    ]
    table(params, "queues", sorted(queues), columns, title="Queues", if_empty="No recent jobs", page_size=20)


def _workers(params: UrlParams, workers: list[KnownWorker], states: dict[str, str]) -> None:
    def state(worker: KnownWorker) -> Markup:
        word = states[worker.heartbeat.worker]
        symbol, tone = STATES.get(word, ("◌", "plain"))
        return joined([badge(f"{symbol} {LABELS.get(word, word)}", tone), worker.heartbeat.problem or ""])

    def named(worker: KnownWorker) -> str:
        return " · ".join(": ".join(each) for each in wording.named_toolchains(worker.heartbeat))

    columns: list[Column[KnownWorker]] = [
        Column("Worker", lambda each: each.heartbeat.worker),
        Column("State", lambda each: states[each.heartbeat.worker], state),
        Column("Device", lambda each: each.heartbeat.device),
        Column("Card and environment", lambda each: (seen := each.heartbeat.environment) and wording.environment(seen)),
        *([Column("Named toolchains", named)] if any(map(named, workers)) else []),
        Column("Isolated", lambda each: "yes" if each.heartbeat.isolated else "no"),
        moment("Last heartbeat", lambda each: each.seen_at),
    ]
    rows = sorted(workers, key=lambda each: states[each.heartbeat.worker] in SERVING)
    none = "No worker has joined. Start the farm with kernelfarm serve, then run kernelfarm worker on each machine."
    table(params, "workers", rows, columns, title="Workers", caption="one for each card", if_empty=none, page_size=20)


def _run(library: str, run: int, op: str | None = None) -> Markup:
    return link(url(page="runs", library=library, run=run, op=op), f"{library} {run}")


def _faults(params: UrlParams, faults: list[farm_health.RecentFault]) -> None:
    columns: list[Column[farm_health.RecentFault]] = [
        moment("When", lambda each: each.at, "tight"),
        Column("Run", lambda each: each.run, lambda each: _run(each.library, each.run), "tight"),
        Column("Device", lambda each: each.device),
        Column("Worker", lambda each: each.worker),
        Column("What happened", lambda each: each.reason, lambda each: each.reason[:300]),
    ]
    caption = "problems of the farm itself, which never count against a commit"
    table(params, "faults", faults, columns, title="Farm faults", caption=caption, if_empty="✓ None")


def _misses(params: UrlParams, misses: list[farm_health.Miss]) -> None:
    columns: list[Column[farm_health.Miss]] = [
        moment("When", lambda each: each.at, "tight"),
        Column("Sweep", lambda each: each.run, lambda each: _run(each.library, each.run, each.finding.op), "tight"),
        Column("Kind", lambda each: each.finding.kind, lambda each: symbols.finding_badge(each.finding)),
        Column("Op", lambda each: each.finding.op),
        Column("Device", lambda each: each.finding.device),
        Column("Case", lambda each: each.finding.case, style="code"),
    ]
    caption = "A sweep, which runs all ops, found these in ops that the commit's own run had not selected."
    table(params, "misses", misses, columns, title="Failures that selection missed", caption=caption, if_empty="✓ None")
