"""Packs an attempt's results into little space.

Each test case is described once in the `cases` table, and results refer to it by number. Cases that simply passed are
stored as a list of those numbers.
"""

import hashlib
import json
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, pairwise, repeat
from operator import attrgetter
from typing import Any

from sqlalchemy import Connection, select

from results.model.cases import Case, Closeness, Outcome, Try
from results.model.job_results import Results
from results.model.measurements import Measurement
from results.model.serialization import from_data, from_json, to_data
from results.store.database import insert_missing, is_among
from results.store.tables import cases

CLOSENESS = ("rtol", "atol", "calls", "elements", "error", "share", "step", "limit")
_FIGURES = attrgetter(*CLOSENESS)


def pack(connection: Connection, results: Results) -> dict[str, Any]:
    ids = _case_ids(connection, {each.case for each in results.tries} | {each.case for each in results.measurements})
    passed: dict[int, Try] = {}
    seen: set[Case] = set()
    others = []
    for result in results.tries:
        if result.outcome is Outcome.PASSED and not result.cold and result.case not in seen:
            passed[ids[result.case]] = result
        else:
            others.append(to_data(result) | {"case": ids[result.case]})
        seen.add(result.case)
    numbers = sorted(passed)
    return {
        **to_data(replace(results, tries=[], measurements=[])),
        "passed": [after - before for before, after in pairwise([0, *numbers])],  # Differences compress very well.
        "launched": [passed[number].launched for number in numbers],
        "largest": [passed[number].largest for number in numbers],
        "closeness": [[_FIGURES(each) for each in passed[number].closeness] for number in numbers],
        "tries": others,
        "measurements": [to_data(each) | {"case": ids[each.case]} for each in results.measurements],
    }


def unpack(connection: Connection, packed: dict[str, Any]) -> Results:
    passed = list(accumulate(packed["passed"]))
    wanted = {*passed, *(record["case"] for record in packed["tries"] + packed["measurements"])}
    query = select(cases.c.id, cases.c.description).where(is_among(connection, cases.c.id, list(wanted)))
    by_number = {number: from_json(Case, description) for number, description in connection.execute(query).all()}
    results = from_data(Results, packed | {"tries": [], "measurements": []})
    columns = (
        packed.get(name, repeat(absent)) for name, absent in {"launched": None, "largest": 0, "closeness": ()}.items()
    )
    results.tries = [
        Try(
            case=by_number[number],
            outcome=Outcome.PASSED,
            launched=launched,
            largest=largest,
            closeness=tuple(map(_closeness, rows)),
        )
        for number, launched, largest, rows in zip(passed, *columns, strict=False)
    ]
    results.tries += [from_data(Try, record | {"case": by_number[record["case"]]}) for record in packed["tries"]]
    results.measurements = [
        from_data(Measurement, each | {"case": by_number[each["case"]]}) for each in packed["measurements"]
    ]
    return results


def _closeness(row: list[Any]) -> Closeness:
    return Closeness(**dict(zip(CLOSENESS, row, strict=False)))  # Older rows have no `limit`.


def _text(case: Case) -> str:
    return json.dumps(to_data(case), separators=(",", ":"))


@lru_cache(maxsize=100_000)  # Holds a large library's cases, which recur for every device and both sides.
def _digest(case: Case) -> str:
    return hashlib.sha256(_text(case).encode()).hexdigest()[:32]


def _case_ids(connection: Connection, wanted: set[Case]) -> dict[Case, int]:
    by_digest = {_digest(case): case for case in sorted(wanted, key=lambda case: case.id)}
    ids: dict[Case, int] = {}

    def look_up(digests: list[str]) -> None:
        query = select(cases.c.digest, cases.c.id).where(is_among(connection, cases.c.digest, digests))
        ids.update((by_digest[digest], number) for digest, number in connection.execute(query))

    look_up(list(by_digest))
    if new := [digest for digest, case in by_digest.items() if case not in ids]:
        insert_missing(connection, cases, [{"digest": each, "description": _text(by_digest[each])} for each in new])
        look_up(new)
    return ids
