"""Bulk-writes a generated history into a new SQLite store. Runs older than `keep_days` have no logs or case results.

    python -m benchmarks.dashboard.generate FILE [--commits 4700]

One commit in 25 breaks an op and one in 40 slows one down; most are fixed within a week. One op in ten has failed on
each device from the start, and every sweep reports that again. Halfway through, the Triton version changes.
The last runs are a comparison of toolchains for each month, in which a third of the ops fail on one device.
"""

import argparse
import contextlib
import gc
import random
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Dialect, Insert, Table, column, insert, table, true

from benchmarks.dashboard.library import DTYPES, Op, digest, environment, job_results, make_ops, packed
from results import wording
from results.model.job_kinds import JobKind
from results.model.plans import Plan
from results.model.reports import Clock, Finding, Kind, Report, Slowdown, Verdict
from results.model.runs import Commit, Run, Side, Source
from results.model.serialization import to_data
from results.model.settings import Settings
from results.model.tasks import Task
from results.rules.environment_changes import change_between
from results.rules.findings import counts_against
from results.rules.verdict import command
from results.store import details, states, tables
from results.store.database import Database, now
from results.store.run_store import FINDING_COLUMNS

LIBRARY = "generated"
DEVICES = ["card-a", "card-b", "card-c", "card-d"]
SETTINGS = Settings(name=LIBRARY, source=("src",), tests=("tests",), benchmarks=("benchmark",))
KINDS = tuple(kind for kind in JobKind if kind.runs_on(DEVICES[0]))
COMMIT_GAP = timedelta(days=365) / 4700
COMMITS_A_SWEEP = 45
COMMITS_A_MONTH = 390
KEPT = timedelta(days=90)  # The default of `keep_days`.
OPS_A_JOB = 100
DRAWS = 5  # An op reuses this many sets of random times. Packing new ones for each run would take most of the time.
TRACEBACK = "".join(f'  File "tests/accuracy_utils.py", line {n}, in assert_close_{n}\n' for n in range(20))


class Generator:
    def __init__(self, connection: Connection, ops: int) -> None:
        self._connection = connection
        self._chance = random.Random(0)
        self._ops = make_ops(ops, DEVICES, self._chance)
        self._names = [op.name for op in self._ops]
        self._rows: dict[Table, list[dict[str, Any]]] = defaultdict(list)
        self._run = self._job = self._finding = 0
        self._open: dict[str, list[tuple[int, Finding]]] = defaultdict(list)  # By op.
        self._mends: dict[int, list[Op]] = defaultdict(list)  # By commit.
        self._timed: dict[object, tuple[dict[str, Any], bytes, dict[str, Any]]] = {}
        self._jobs: dict[object, tuple[bytes, bytes | None, bytes | None]] = {}

    def write(self, commits: int) -> None:
        chance, start = self._chance, now() - COMMIT_GAP * commits
        self._rows[tables.cases] = [row for op in self._ops for row in op.case_rows()]
        self._rows[tables.sources] = [{"blob": op.blob, "text": op.text} for op in self._ops]
        line: list[Commit] = []
        for number in range(commits + 1):
            mended = self._mends.pop(number, [])
            ops = list({op.name: op for op in mended + chance.sample(self._ops, 10)}.values())[: max(10, len(mended))]
            ops.sort(key=lambda op: not self._open[op.name])  # The last op is edited, and may get a bug.
            time, subject = start + COMMIT_GAP * number, f"Generated change {number} of {ops[-1].name}"
            line.append(
                Commit(sha=digest(number), tree=digest("tree", number), subject=subject, time=time, depth=number)
            )
            triton = "3.6" if number > commits // 2 else "3.5"
            if number:
                ops[-1].edits += 1
                self._rows[tables.sources].append({"blob": ops[-1].blob, "text": ops[-1].text})
                planted = self._plant(number, ops[-1]) if not self._open[ops[-1].name] else []
                self._write_run(line[-2:], ops, triton, planted, mended)
            if number % COMMITS_A_SWEEP == 0:
                self._write_run(line[-COMMITS_A_SWEEP - 1 :], self._ops, triton, [] if number else self._old(), [])
                self._flush()
        for commit in line[COMMITS_A_MONTH::COMMITS_A_MONTH]:
            self._write_comparison(commit)
        self._flush()
        states.sum_up(self._connection, true())

    def _old(self) -> list[Finding]:
        broken = [(op, device) for op in self._ops for device in DEVICES if self._chance.random() < 0.1]
        return [replace(each, new=False) for op, device in broken for each in _failures(op, device, 10)]

    def _plant(self, number: int, op: Op) -> list[Finding]:
        chance, device = self._chance, self._chance.choice(DEVICES)
        if number % 40 == 0:
            found = [_slowdown(op, device, case, op.reference[n]) for n, case in enumerate(op.benchmarks[:6])]
            op.slowness[device] *= 1.2
        elif number % 25 == 0:
            found = [each for where in DEVICES[: chance.randint(1, 4)] for each in _failures(op, where, 4)]
        elif number % 11 == 0:
            found = [replace(each, kind=Kind.FLAKY) for each in _failures(op, device, 1)]
        else:
            return []
        if chance.random() < 0.95:
            self._mends[number + chance.randint(5, 90)].append(op)
        return found

    def _write_run(
        self, line: list[Commit], ops: list[Op], triton: str, planted: list[Finding], mended: list[Op]
    ) -> None:
        self._run += 1
        is_sweep, head, rows, own = ops is self._ops, line[-1], self._rows, {"run": self._run}
        plan = Plan(everything=True) if is_sweep else Plan(reasons={op.name: f"{op.file} changed" for op in ops})
        run = Run(
            id=self._run,
            repository="generated.git",
            root=".",
            settings=SETTINGS,
            head=head,
            base=line[0] if line[1:] else None,
            commits=tuple(commit.sha for commit in line[1:]),
            source=Source.SWEEP if is_sweep else Source.BRANCH,
            kinds=KINDS,
            vendors=dict.fromkeys(DEVICES, "nvidia"),
            plans=dict.fromkeys(DEVICES, plan),
            is_sweep=is_sweep,
        )
        for op in mended:
            gone = self._open.pop(op.name, [])
            rows[tables.fixes] += [own | {"finding": number} for number, _ in gone]
            if gone and gone[0][1].kind is Kind.SLOWDOWN:
                op.slowness[gone[0][1].device] /= 1.2
        again = [replace(each, new=False) for op in ops for _, each in self._open[op.name] if each.kind is Kind.FAILURE]
        for finding, opens in [*((each, True) for each in planted), *((each, False) for each in again)]:
            self._add_finding(run, finding, opens)
            self._open[finding.op or ""] += [(self._finding, finding)] * opens

        seen = tuple((device, environment(device, triton)) for device in DEVICES)
        verdict = Verdict.REGRESSED if any(counts_against(each, run) for each in planted) else Verdict.PASS
        self._add_run(Report(run=run, verdict=verdict, environments=seen))
        asked = {"library": LIBRARY, "source": run.source, "branch": "main", "head": head.sha}
        rows[tables.submissions].append(own | asked | {"request": asked, "state": "done", "created_at": head.time})
        files = details.columns([op.coverage(device) for device in DEVICES for op in ops])
        rows[tables.coverages].append(own | {"files": files})
        for device, its in seen:
            words = f"{wording.environment(its)}, packages {its.packages[:8]}"
            for op in ops:
                self._add_figures(op, device, words)
            for first in range(0, len(ops), OPS_A_JOB):
                self._add_jobs(ops[first : first + OPS_A_JOB], device, packed(to_data(its)), head.time, is_sweep)

    def _write_comparison(self, commit: Commit) -> None:
        self._run += 1
        device = DEVICES[0]
        run = Run(
            id=self._run,
            repository="generated.git",
            root=".",
            settings=SETTINGS,
            head=commit,
            base=commit,
            source=Source.SCHEDULE,
            kinds=KINDS,
            vendors={device: "nvidia"},
            plans={device: Plan(everything=True)},
            toolchain="next",
        )
        change = change_between(device, environment(device, "3.6"), environment(device, "3.9"))
        self._add_run(Report(run=run, verdict=Verdict.REGRESSED, toolchains=(change,)))
        for number, op in enumerate(self._ops[::3]):
            for finding in _failures(op, device, 10):
                self._add_finding(run, replace(finding, cause=f"AttributeError: no attribute feature_{number % 3}"))
        for op in self._ops:
            self._add_figures(op, device, "")

    def _add_run(self, report: Report) -> None:
        run, conclusion = report.run, to_data(report)
        del conclusion["run"]
        self._rows[tables.runs].append(
            {"id": run.id, "uid": digest("run", run.id)[:32], "library": LIBRARY, "repository": run.repository}
            | {"imported": False, "is_history": run.is_history, "commit": run.head.sha}
            | {"previous": run.id - 1 if run.is_history and run.id > 1 else None}
            | {"request": to_data(run), "verdict": report.verdict, "conclusion": conclusion, "followed_up": True}
            | {"created_at": run.head.time - timedelta(minutes=9), "finished_at": run.head.time}
        )

    def _add_finding(self, run: Run, finding: Finding, opens: bool = True) -> None:
        self._finding += 1
        rest = to_data(replace(finding, command=command(run, finding)))
        row = {name: rest.pop(name) for name in FINDING_COLUMNS}
        self._rows[tables.findings].append(row | {"run": run.id, "id": self._finding, "opens": opens, "rest": rest})

    def _flush(self) -> None:
        for target in tables.metadata.sorted_tables:
            if batch := self._rows.pop(target, None):
                self._connection.execute(_bulk_insert(target), batch)

    def _add_figures(self, op: Op, device: str, environment: str) -> None:
        key = {"run": self._run, "op": op.name, "device": device}
        failed = sum(each.device == device and each.kind is Kind.FAILURE for _, each in self._open[op.name])
        draw = (op.name, device, round(op.slowness[device], 6), bool(failed), self._chance.randrange(DRAWS))
        if draw not in self._timed:
            self._timed[draw] = op.timed_on(device, DEVICES.index(device), self._chance, is_right=not failed)
        benchmarks, times, speed = self._timed[draw]
        self._rows[tables.benchmarks].append(benchmarks | key)
        self._rows[tables.timings].append(key | {"environment": environment, "times": times})
        counts = {"passed": len(op.accuracy) - failed, "failed": failed, "skipped": 0, "flaky": 0, "unsupported": 0}
        key_and_dtypes = key | {"origin": "measured", "cases_by_dtype": op.cases_by_dtype(failed)}
        lines = {"statements": 54, "executed": 54 - len(op.missed)}
        shares = {dtype: (1 + op.edits % 3) / (7 + 6 * place) for place, dtype in enumerate(DTYPES)}
        margins = {"fallbacks": [], "error": 1e-3 * (1 + op.edits % 3)}
        margins |= {"tolerance_used": max(shares.values()), "tolerance_by_dtype": shares}
        self._rows[tables.op_summaries].append(key_and_dtypes | counts | speed | lines | margins)

    def _add_jobs(self, ops: list[Op], device: str, seen: bytes, time: datetime, is_sweep: bool) -> None:
        """A sweep's base is the sweep before it, whose results are reused."""
        names, queued, is_kept = tuple(op.name for op in ops), time - timedelta(minutes=9), now() - time < KEPT
        for kind in KINDS:
            if (kind, names) not in self._jobs:
                self._jobs[kind, names] = packed(to_data(Task(kind=kind, ops=names))), None, None
            task, results, log = self._jobs[kind, names]
            if is_kept and not results:
                results = packed(job_results(kind, ops, self._names, self._chance))
                log = packed("".join(f"tests/test_{name}.py {'.' * 60}\n" for name in names))
                self._jobs[kind, names] = task, results, log
            tried = sum(len(op.timed if kind is JobKind.PERFORMANCE else op.accuracy) for op in ops)
            for side in [Side.HEAD] if is_sweep else Side:
                self._job += 1
                self._rows[tables.jobs].append(
                    {"id": self._job, "run": self._run, "device": device, "side": side, "task": task, "attempt": 1}
                    | {"is_retry": False, "reusable": False, "state": "done", "environment": seen, "queued_at": queued}
                )
                self._rows[tables.attempts].append(
                    {"job": self._job, "number": 1, "worker": f"host/{device}", "environment": seen, "ended_at": time}
                    | {"started_at": queued + timedelta(seconds=self._chance.expovariate(1 / 40))}
                    | {"expected": tried, "tried": tried, "results": results, "log": log}
                )


class _PackedOnce(tables.Packed):
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> bytes | None:
        return value if isinstance(value, bytes) else super().process_bind_param(value, dialect)


@cache
def _bulk_insert(target: Table) -> Insert:
    """Builds an INSERT that also accepts values that are already packed."""
    own = (column(c.name, _PackedOnce() if isinstance(c.type, tables.Packed) else c.type) for c in target.c)
    return insert(table(target.name, *own))


def _failures(op: Op, device: str, count: int) -> list[Finding]:
    message = "AssertionError: Tensor-likes are not close!"
    first = Finding(
        kind=Kind.FAILURE, op=op.name, device=device, case="", new=True, job=JobKind.ACCURACY, message=message
    )
    return [replace(first, case=(case := op.case(n).id), test=case, detail=TRACEBACK) for n in op.accuracy[:count]]


def _slowdown(op: Op, device: str, case: str, reference: float) -> Finding:
    base = reference * op.slowness[device]
    return Finding(
        kind=Kind.SLOWDOWN,
        op=op.name,
        device=device,
        case=case,
        new=True,
        job=JobKind.PERFORMANCE,
        message=f"device time {wording.duration(base)} → {wording.duration(base * 1.2)}, +20.0% (+18.0% to +22.0%)",
        slowdown=Slowdown(clock=Clock.DEVICE, base_us=base, head_us=base * 1.2, interval=(0.18, 0.22)),
    )


def generate(database: Database, commits: int, ops: int = 1052) -> None:
    with database.write() as connection:
        Generator(connection, ops).write(commits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--commits", type=int, default=4700)
    options = parser.parse_args()
    gc.disable()  # The millions of rows contain no reference cycles, so collecting would only waste time.
    if options.file.exists():
        parser.error(f"{options.file} exists already")
    options.file.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Database(options.file)) as database:
        generate(database, options.commits)
    print(f"{options.file}: {options.file.stat().st_size / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
