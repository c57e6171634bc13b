"""Renders a report as JSON. Users' scripts read it, so keys may be added but never renamed or removed."""

from typing import Any

from farm.render.summary import Group, by_cause
from results.model.reports import Report
from results.model.serialization import to_data

FINDING_KEYS = (
    *("kind", "op", "device", "case", "new", "job", "message", "detail", "command"),
    *("file", "lines", "missed", "excuse", "since", "cause", "environment_change"),
)
UNCONFIRMED_KEYS = ("op", "device", "job", "case", "message")


def data(report: Report) -> dict[str, Any]:
    run, whole = report.run, to_data(report)
    of_toolchain = (f for f in report.findings if f.environment_change or (f.new and run.compares_toolchains))
    return {
        "verdict": report.verdict,
        "run": run.id,
        "library": run.library,
        "commit": run.head.sha or None,
        "base": run.base.sha if run.base else None,
        "working_tree": run.working_tree,
        "findings": [{key: finding[key] for key in FINDING_KEYS} for finding in whole["findings"]],
        **{key: whole[key] for key in ("ops", "coverage", "benchmarks", "checks", "problems", "notes")},
        "selection_misses": report.selection_misses,
        "problem_codes": [to_data(each) for each in report.coded_problems],
        "plan": {device: plan.reasons for device, plan in run.plans.items()},
        "left": {device: plan.left for device, plan in run.plans.items()},
        "carried": [each.pop("summary") | each for each in whole["carried"]],
        "time": {each.device: each.parts for each in report.time_spent},
        "unconfirmed": [{key: each[key] for key in UNCONFIRMED_KEYS} for each in whole["unconfirmed"]],
        "unfinished": whole["unfinished"],
        "environments": dict(whole["environments"]),
        "toolchains": whole["toolchains"],
        "environment_changes": whole["environment_changes"],
        "causes": [_cause(each) for each in by_cause(of_toolchain)],
    }


def _cause(group: Group) -> dict[str, Any]:
    return {
        "kind": group.first.kind,
        "cause": group.first.cause,
        "ops": sorted({each.op for each in group.findings if each.op}),
        "devices": sorted({each.device for each in group.findings}),
        "findings": len(group.findings),
    }
