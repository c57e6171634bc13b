"""Writes a generated history into a new SQLite store, in bulk, as retention would leave it.

    python -m benchmarks.dashboard.generate FILE [--commits 4700]

One commit in 25 breaks an op and one in 40 slows one down; most are fixed within a week. One op in ten has failed on
each device from the start, and every sweep reports that again. Half way through, Triton changes.
"""

import argparse
import contextlib
import random
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Table, insert, true

from benchmarks.dashboard.library import DTYPES, SHAPES, Op, digest, environment, make_ops
from results import wording
from results.plan import Plan
from results.records import JobKind, Results, Settings, Task, to_data
from results.report import Clock, Finding, Kind, Report, Slowdown, Verdict, counts_against
from results.rules.performance import summarise_speedups
from results.rules.verdict import command
from results.runs import Commit, Run, Side, Source
from results.store import details, states, tables
from results.store.database import Database, insert_missing, now
from results.store.runs import FINDING_COLUMNS

LIBRARY = "generated"
DEVICES = ["card-a", "card-b", "card-c", "card-d"]
SETTINGS = Settings(name=LIBRARY, source=("src",), tests=("tests",), benchmarks=("benchmark",))
COMMIT_GAP = timedelta(days=365) / 4700
COMMITS_A_SWEEP = 45
KEPT = timedelta(days=90)  # The default of `keep_days`.
OPS_A_JOB = 100
TRACEBACK = "".join(f'  File "tests/accuracy_utils.py", line {n}, in assert_close_{n}\n' for n in range(20))


class Generator:
    def __init__(self, connection: Connection, ops: int) -> None:
        self._connection = connection
        self._chance = random.Random(0)
        self._ops = make_ops(ops, DEVICES, self._chance)
        self._names = {op.name: [op.case(number).id for number in op.timed] for op in self._ops}
        self._rows: dict[Table, list[dict[str, Any]]] = defaultdict(list)
        self._run = self._job = self._finding = 0
        self._open: dict[str, list[tuple[int, Finding]]] = defaultdict(list)  # By op.
        self._mends: dict[int, list[Op]] = defaultdict(list)  # By commit.

    def write(self, commits: int) -> None:
        chance, start = self._chance, now() - COMMIT_GAP * commits
        self._rows[tables.cases] = [row for op in self._ops for row in op.case_rows()]
        self._rows[tables.sources] = [{"blob": op.blob, "text": op.text} for op in self._ops]
        line: list[Commit] = []
        for number in range(commits + 1):
            mended = self._mends.pop(number, [])
            ops = list({op.name: op for op in mended + chance.sample(self._ops, 10)}.values())[: max(10, len(mended))]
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
        states.sum_up(self._connection, true())

    def _old(self) -> list[Finding]:
        broken = [(op, device) for op in self._ops for device in DEVICES if self._chance.random() < 0.1]
        return [replace(each, new=False) for op, device in broken for each in _failures(op, device, 10)]

    def _plant(self, number: int, op: Op) -> list[Finding]:
        chance, device = self._chance, self._chance.choice(DEVICES)
        if number % 40 == 0:
            found = [_slowdown(op, device, case, op.reference[n]) for n, case in enumerate(self._names[op.name][:6])]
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
            kinds=tuple(JobKind),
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
            self._finding += 1
            rest = to_data(replace(finding, command=command(run, finding)))
            row = {name: rest.pop(name) for name in FINDING_COLUMNS}
            rows[tables.findings].append(own | row | {"id": self._finding, "opens": opens, "rest": rest})
            self._open[finding.op or ""] += [(self._finding, finding)] * opens

        seen = tuple((device, environment(device, triton)) for device in DEVICES)
        verdict = Verdict.REGRESSED if any(counts_against(each, run) for each in planted) else Verdict.PASS
        conclusion = to_data(Report(run=run, verdict=verdict, environments=seen))
        del conclusion["run"]
        rows[tables.runs].append(
            {"id": run.id, "uid": digest("run", run.id)[:32], "library": LIBRARY, "repository": run.repository}
            | {"imported": False, "is_history": True, "commit": head.sha, "previous": run.id - 1 or None}
            | {"request": to_data(run), "verdict": verdict, "conclusion": conclusion, "followed_up": True}
            | {"created_at": head.time - timedelta(minutes=9), "finished_at": head.time}
        )
        asked = {"library": LIBRARY, "source": run.source, "branch": "main", "head": head.sha}
        rows[tables.submissions].append(own | asked | {"request": asked, "state": "done", "created_at": head.time})
        files = details.columns([op.coverage(device) for device in DEVICES for op in ops])
        rows[tables.coverages].append(own | {"files": files})
        for device, its in seen:
            words = f"{wording.environment(its)}, packages {its.packages[:8]}"
            for op in ops:
                self._add_figures(op, device, words)
            for first in range(0, len(ops), OPS_A_JOB):
                self._add_jobs(ops[first : first + OPS_A_JOB], device, to_data(its), head.time, is_sweep)
        for table in tables.metadata.sorted_tables:
            if batch := rows.pop(table, None):
                if table is tables.sources:
                    insert_missing(self._connection, table, batch)
                else:
                    self._connection.execute(insert(table), batch)

    def _add_figures(self, op: Op, device: str, environment: str) -> None:
        draw, key, names = (
            self._chance.random,
            {"run": self._run, "op": op.name, "device": device},
            self._names[op.name],
        )
        failed = sum(each.device == device and each.kind is Kind.FAILURE for _, each in self._open[op.name])
        places = range(len(names))
        reference = [time * (0.99 + 0.02 * draw()) for time in op.reference]
        times = [time * op.slowness[device] * (0.97 + 0.03 * (draw() + draw())) for time in op.reference]
        speedups = [None if failed else theirs / ours for theirs, ours in zip(reference, times, strict=True)]
        cases: details.Columns = {
            "op": [op.name for _ in places],
            "device": [device for _ in places],
            "case": names,
            "dtype": [DTYPES[place % 3] for place in places],
            "shape": [SHAPES[place // 3] for place in places],
            "device_us": times,
            "host_us": [20 + 10 * draw() for _ in places],
            "reference_us": reference,
            "speedup": speedups,
            "gigabytes_per_second": [1500 * 4 ** (place // 3) / time for place, time in enumerate(times)],
            "standing": ["same code" for _ in places],
            "pairs": [0 for _ in places],
            "position": [DEVICES.index(device) * 200_000 + number for number in op.timed],
        }
        self._rows[tables.benchmarks].append(details.benchmark_row(self._run, op.name, device, cases))
        by_test = {f"benchmark/test_{op.name}.py::test_{op.name}": dict(zip(names, times, strict=True))}
        self._rows[tables.timings].append(key | {"environment": environment, "times": by_test})
        mean, worst = summarise_speedups(speedups)
        self._rows[tables.op_summaries].append(
            key
            | {"origin": "measured", "passed": len(op.accuracy) - failed, "failed": failed, "skipped": 0, "flaky": 0}
            | {"unsupported": 0, "benchmarks": len(names), "speedup": mean, "worst_speedup": worst}
            | {"statements": 54, "executed": 54 - len(op.missed)}
        )

    def _add_jobs(self, ops: list[Op], device: str, seen: object, time: datetime, is_sweep: bool) -> None:
        """A sweep's base is the sweep before it, whose results are reused."""
        for kind in JobKind:
            task = to_data(Task(kind=kind, ops=tuple(op.name for op in ops)))
            for side in [Side.HEAD] if is_sweep else Side:
                self._job += 1
                queued = time - timedelta(minutes=9)
                self._rows[tables.jobs].append(
                    {"id": self._job, "run": self._run, "device": device, "side": side, "task": task, "attempt": 1}
                    | {"is_retry": False, "reusable": False, "state": "done", "environment": seen, "queued_at": queued}
                )
                tried = sum(len(op.timed if kind is JobKind.PERFORMANCE else op.accuracy) for op in ops)
                is_kept = now() - time < KEPT
                self._rows[tables.attempts].append(
                    {"job": self._job, "number": 1, "worker": f"host/{device}", "environment": seen, "ended_at": time}
                    | {"started_at": queued + timedelta(seconds=self._chance.expovariate(1 / 40))}
                    | {"expected": tried, "tried": tried, "results": self._results(kind, ops) if is_kept else None}
                    | {
                        "log": "".join(f"{op.case(op.accuracy[0]).file} {'.' * 60}\n" for op in ops)
                        if is_kept
                        else None
                    }
                )

    def _results(self, kind: JobKind, ops: list[Op]) -> dict[str, Any]:
        ids = sorted(number for op in ops for number in (op.timed if kind is JobKind.PERFORMANCE else op.accuracy))
        packed: dict[str, Any] = to_data(Results(suite_ops=[op.name for op in self._ops]))
        packed["passed"] = [after - before for before, after in zip([0, *ids], ids, strict=False)]
        if kind is JobKind.COVERAGE:
            packed["executed"] = [{"op": op.name, "file": op.file, "lines": list(range(50, 104))} for op in ops]
        for number in ids if kind is JobKind.PERFORMANCE else ():
            clocks = ("device_us", "host_us", "reference_us")
            samples = {clock: [int(1e5 * self._chance.random()) / 1e3 for _ in range(5)] for clock in clocks}
            footprint = {"device": digest(number), "python": digest(-number), "launches": 1}
            own = {"case": number, "name": "bench", "samples": samples | {"process": "p"}, "footprint": footprint}
            packed["measurements"].append(own)
        return packed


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
    if options.file.exists():
        parser.error(f"{options.file} exists already")
    options.file.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.closing(Database(options.file)) as database:
        generate(database, options.commits)
    print(f"{options.file}: {options.file.stat().st_size / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
