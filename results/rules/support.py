"""Decides the state of an op in each dtype, and filters and counts the rows of a support matrix."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from results.model.cases import Case
from results.model.environments import Origin
from results.model.grouping import group_values
from results.model.reports import FAILURES, Finding, Kind, OpSummary
from results.model.support import ALL_DTYPES, OTHER_CASES, Age, Support, SupportMatrix, SupportRow
from results.rules.pass_evidence import dtype_of

Tallies = Mapping[str, Mapping[str, int]]  # As `OpSummary.cases_by_dtype`.
Grid = dict[str, dict[str, list[SupportRow]]]  # By op and device.

STATES = list(Support)


def is_uncounted_failure(finding: Finding) -> bool:
    """Whether an open finding shows a wrong result although the op's latest tests may all have passed.

    Mismatches are not among the tests, a failing test may have been removed, and some fail only after other ops.
    """
    return finding.kind is Kind.MISMATCH or (finding.kind in FAILURES and bool(finding.is_untested or finding.context))


def dtype_of_finding(finding: Finding) -> str:
    """A finding has only its case's id, which lists the parameters."""
    params = re.findall(r"(\w+)=((?:(?!, \w+=).)*)", finding.case.partition("[")[2])
    return dtype_of(Case(id=finding.case, file="", params=tuple(sorted(params))))


def support_rows(
    summary: OpSummary, tallies: Tallies | None, failures: Iterable[Finding] = (), age: Age | None = None
) -> list[SupportRow]:
    """Returns an op's row for each dtype on one device. `failures` are its open findings that its tests do not count.

    `tallies` is None for results that have no counts by dtype. A dtype with an empty tally passed uncounted cases.
    """
    if not tallies:
        tallies = {"": {word: getattr(summary, word) or 0 for word in ("passed", "failed", "skipped", "unsupported")}}
    found, fallbacks = Counter(map(dtype_of_finding, failures)) if failures else {}, summary.fallbacks or ()
    dtypes = sorted({*tallies, *found, *fallbacks} - {"all"}, key=dtype_order)
    has_no_result = summary.is_wrong and not summary.failed  # An imported op that timed out, for example.
    rows, is_compiled = [], summary.origin is Origin.COMPILED
    for dtype in dtypes:
        tally = tallies.get(dtype)
        own = tally or {}
        if is_compiled and (own.get("failed") or own.get("compiled")):
            state = Support.DOES_NOT_COMPILE if own.get("failed") else Support.COMPILES
        elif own.get("failed") or dtype in found:
            state = Support.WRONG
        elif dtype in fallbacks:
            state = Support.FALLS_BACK
        elif (own.get("passed") or not own) and not has_no_result:
            state = Support.FALLS_BACK if "all" in fallbacks else Support.PASSES
        else:
            state = Support.UNSUPPORTED if own.get("unsupported") else Support.NOT_MEASURED
        nothing = 0 if tally else None
        rows.append(
            SupportRow(
                op=summary.op,
                device=summary.device,
                dtype=dtype or (OTHER_CASES if dtypes[1:] else ALL_DTYPES),
                state=state,
                origin=summary.origin,
                passed=own.get("passed", nothing),
                failed=own.get("failed", nothing),
                skipped=own.get("skipped", nothing),
                compiled=own.get("compiled", 0) if is_compiled else None,
                open_findings=found.get(dtype, 0),
                status=summary.status,
                age=age,
            )
        )
    return rows


def with_gaps(op: str, measured: Mapping[str, list[SupportRow]]) -> list[SupportRow]:
    """Returns an op's rows on all devices, with "not measured" for each dtype that only other devices have."""
    dtypes = {row.dtype for own in measured.values() for row in own} - {ALL_DTYPES, OTHER_CASES}
    rows = []
    for device, own in measured.items():
        if own and own[0].dtype == ALL_DTYPES:
            gaps = set()
        else:
            gaps = dtypes.difference(row.dtype for row in own) if own else dtypes or {ALL_DTYPES}
        if gaps:
            blank = SupportRow(op=op, device=device, dtype="", state=Support.NOT_MEASURED)
            own = sorted([*own, *(replace(blank, dtype=each) for each in gaps)], key=lambda row: dtype_order(row.dtype))
        rows += own
    return rows


@cache
def dtype_order(dtype: str) -> tuple[bool, str, int, str]:
    """Sorts by family and then by width, with the cases that name no dtype last."""
    family, width, rest = re.split(r"(\d+)", f"{dtype} 0", maxsplit=1)
    return dtype in ("", ALL_DTYPES, OTHER_CASES), family, int(width), rest


def overall(rows: Iterable[SupportRow]) -> Support:
    return min((row.state for row in rows), key=STATES.index, default=Support.NOT_MEASURED)


def grid_of(matrix: SupportMatrix) -> Grid:
    by_op = group_values((row.op, row) for row in matrix.rows)
    return {op: group_values((row.device, row) for row in rows) for op, rows in by_op.items()}


def ops_by_state(grid: Grid, device: str) -> Counter[Support]:
    return Counter(overall(cells[device]) for cells in grid.values())


def dtypes_in(matrix: SupportMatrix) -> list[str]:
    return sorted({row.dtype for row in matrix.rows} - {ALL_DTYPES, OTHER_CASES}, key=dtype_order)


def filtered(
    matrix: SupportMatrix,
    *,
    find: str = "",
    devices: Collection[str] = (),
    dtype: str = "",
    state: Support | None = None,
) -> SupportMatrix:
    """Keeps the ops whose name contains `find`, and that have `state` somewhere among these devices and this dtype.

    Results that name no dtype may include `dtype`, so they are kept.
    """
    rows = [row for row in matrix.rows if find.lower() in row.op.lower()] if find else matrix.rows
    rows = [row for row in rows if row.device in devices] if devices else rows
    rows = [row for row in rows if row.dtype in (dtype, ALL_DTYPES)] if dtype else rows
    if state:
        ops = {row.op for row in rows if row.state is state}
        rows = [row for row in rows if row.op in ops]
    shown = [each for each in matrix.devices if not devices or each.device in devices]
    filters = {name: str(value) for name, value in {"name": find, "dtype": dtype, "state": state}.items() if value}
    return replace(matrix, rows=rows, devices=shown, filters=matrix.filters | filters)


def paired_states(a: Sequence[SupportRow], b: Sequence[SupportRow]) -> dict[str, tuple[Support, Support]]:
    """Pairs two sets of an op's rows by dtype. If either names no dtype, it pairs their overall states."""
    first, second = ({row.dtype: row.state for row in rows} for rows in (a, b))
    if ALL_DTYPES in first or ALL_DTYPES in second:
        return {ALL_DTYPES: (overall(a), overall(b))}
    absent = Support.NOT_MEASURED
    return {dtype: (first.get(dtype, absent), second.get(dtype, absent)) for dtype in first | second}


def differences(a: Sequence[SupportRow], b: Sequence[SupportRow]) -> set[Support]:
    """The states in the dtypes where two devices differ. A compile-only device that compiles agrees with a pass."""
    pairs = ({*pair} for pair in paired_states(a, b).values())
    return {state for pair in pairs if len(pair) > 1 and pair != {Support.PASSES, Support.COMPILES} for state in pair}
