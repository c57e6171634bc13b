"""Makes the jobs that a planned run starts with: one or more for each kind of job, side and device.

The base's jobs leave out the ops that the commit adds, so a base may have no jobs at all.
"""

from collections.abc import Iterator
from dataclasses import replace

from farm.planning.planner import Planner
from farm.planning.sizing import expected_seconds, shard_tasks, split_task
from results.model.job_kinds import JobKind
from results.model.runs import Job, Run, Side
from results.model.tasks import Task
from results.store.database import Database
from results.store.job_store import JobStore, by_comparison
from results.store.run_store import RunStore


def first_jobs(database: Database, run: Run, planner: Planner, job_seconds: float | None) -> Iterator[Job]:
    """With `job_seconds`, the work is split into jobs that should each take about that long."""
    splits_all_ops = job_seconds and None in run.ops.values() and not run.cases
    all_ops = planner.all_ops() if splits_all_ops else []
    swept = _tasks_of_earlier_sweep(database, run) if splits_all_ops else {}
    for kind in run.kinds:
        conformance = run.conforms and kind.traits.checks_accuracy
        for side in Side if run.base else [Side.HEAD]:
            # A base can have conformance cases for an op without any tests.
            new = planner.new_ops(kind) if side is Side.BASE and not (conformance or run.cases) else set()
            for device, plan in run.plans.items():
                planned = plan.ops_for(kind)
                if (ops := planned and tuple(op for op in planned if op not in new)) == () or not kind.runs_on(device):
                    continue
                tasks = [Task(kind=kind, ops=ops, cases=run.cases, cold_rounds=int(run.cold))]
                if side is Side.BASE and ops is None and (device, kind) in swept:
                    tasks = swept[device, kind]
                elif job_seconds:
                    seconds = expected_seconds(planner.observed, device, kind, ops or all_ops)
                    tasks = shard_tasks(split_task(tasks[0], seconds, job_seconds), seconds, run.cards.get(device, 1))
                for task in (replace(task, conformance=conformance) for task in tasks):
                    yield Job(run=run.id, device=device, side=side, task=task, reusable=side is Side.BASE)


def _tasks_of_earlier_sweep(database: Database, run: Run) -> dict[tuple[str, JobKind], list[Task]]:
    """Returns how an earlier run of all ops at the base was split. Only jobs split the same way reuse its results."""
    found: dict[tuple[str, JobKind], list[Task]] = {}
    for earlier in RunStore(database).at(run.library, run.base.sha) if run.base and not run.cold else ():
        own = [job for job in JobStore(database).of_run(earlier) if job.side is Side.HEAD and not job.is_retry]
        for (device, kind, _), jobs in by_comparison(job for job in own if not job.task.variant).items():
            if any(job.task.ops is None and not job.task.cases and not job.task.cold_rounds for job in jobs):
                found[device, kind] = [job.task for job in jobs]
    return found
