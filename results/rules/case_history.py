"""Groups the tries of each case, and matches the head's cases with the base's, even if they were renamed."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass

from results.model.cases import BUILD, Case, Closeness, Outcome, Try
from results.model.grouping import group_values
from results.model.measurements import Measurement
from results.model.runs import Comparison
from results.model.settings import is_inside


@dataclass(frozen=True)
class History:
    """All tries of one case on one side."""

    tries: tuple[Try, ...]

    @property
    def case(self) -> Case:
        return self.tries[0].case

    @property
    def bad(self) -> list[Try]:
        return [result for result in self.tries if result.outcome.is_bad]

    @property
    def ever_passed(self) -> bool:
        return any(result.outcome is Outcome.PASSED for result in self.tries)

    @property
    def always_failed(self) -> bool:
        return bool(self.bad) and not self.ever_passed

    @property
    def never_ran(self) -> bool:
        return not self.bad and not self.ever_passed

    @property
    def launched(self) -> bool | None:
        """Whether a passing try launched one of the library's kernels. None if none passed, or if it is unknown."""
        seen = {result.launched for result in self.tries if result.outcome is Outcome.PASSED}
        return True if True in seen else False if seen == {False} else None

    @property
    def closeness(self) -> tuple[Closeness, ...]:
        return next((result.closeness for result in self.tries if result.closeness), ())

    def falls_back(self, base: "History | None") -> bool:
        return self.launched is False and base is not None and base.launched is True


Histories = dict[str, History]

TOLERANCE = re.compile(r"(^|_)[ar]?tol(erance)?s?\d*(_|$)", re.IGNORECASE)
AS_TUPLES = str.maketrans("[]", "()")


def inputs(case: Case) -> tuple[tuple[str, str], ...]:
    """A case's parameters without its tolerances, and with lists written as tuples."""
    kept = ((name, value) for name, value in case.params if not TOLERANCE.search(name))
    return tuple((name, value.translate(AS_TUPLES).replace(",)", ")")) for name, value in kept)


def _values(case: Case) -> tuple[str, ...]:
    return tuple(sorted(value for _, value in inputs(case)))


# Keys that match a renamed case, the most reliable first. A rename keeps the op and the parameters' values.
SAME_CASE: tuple[Callable[[Case], Hashable | None], ...] = (
    lambda case: (case.ops, case.params, case.test),
    lambda case: (case.ops, inputs(case), case.test),
    lambda case: (case.ops, _values(case), case.test),
    lambda case: (case.ops, case.params, case.file),
    lambda case: (case.ops, case.params),
    lambda case: (case.ops, _values(case), case.file),
    lambda case: (case.ops, _values(case)),
    lambda case: (case.ops, case.file, case.test) if case.drawn else None,
)


def histories(tries: Iterable[Try]) -> Histories:
    """Groups tries by their case's id. Tries that ran with another case's seed are left out."""
    return _grouped((result.case.id, result) for result in tries if not result.seeded_as)


def _grouped(tries: Iterable[tuple[str, Try]]) -> Histories:
    return {case: History(tuple(results)) for case, results in group_values(tries).items()}


def with_same_inputs(found: Histories, base_tries: Iterable[Try]) -> Histories:
    """Replaces each of these ancestors by its tries with the seed of the head's case, where it has any.

    A seed comes from a case's id, so only those tries can show that a renamed case fails because of the source.
    """
    reseeded = _grouped((result.seeded_as, result) for result in base_tries if result.seeded_as)
    return found | {case: history for case, history in reseeded.items() if case in found}


def ancestors(head: Histories, base: Histories) -> Histories:
    """For each case of the head that the base had too, the base's history, under the head's id."""
    found = {case: base[case] for case in head if case in base}
    added = {case: history for case, history in head.items() if case not in base and not history.case.is_import}
    gone = {case: history for case, history in base.items() if case not in head and not history.case.is_import}
    for key in SAME_CASE if added and gone else ():
        for by_outcome in (True, False):  # Among equal candidates, prefer one with the same outcome.
            candidates: dict[Hashable, list[str]] = defaultdict(list)
            for case, history in gone.items():
                candidates[key(history.case), by_outcome and _outcome(history)].append(case)
            for case, history in list(added.items()):
                matches = candidates[key(history.case), by_outcome and _outcome(history)]
                if matches and key(history.case) is not None:
                    found[case] = gone.pop(matches.pop(0))
                    del added[case]
    return found | _with_added_parameters(added, gone)


def _outcome(history: History) -> tuple[bool, bool]:
    return history.tries[0].outcome.is_bad, history.never_ran


def _with_added_parameters(added: Histories, gone: Histories) -> Histories:
    """Matches the cases of a test that gained a parameter, which turns each old case into several new ones."""
    by_test: dict[Hashable, dict[frozenset[str], dict[Hashable, History]]] = defaultdict(lambda: defaultdict(dict))
    for history in gone.values():
        old = history.case
        by_test[old.file, old.test][frozenset(dict(old.params))][old.params] = history
    found = {}
    for case, history in added.items():
        for names, by_params in by_test[history.case.file, history.case.test].items():
            if match := by_params.get(tuple(param for param in history.case.params if param[0] in names)):
                found[case] = match
    return found


def broken_imports(side: Histories) -> list[str]:
    return [history.case.file for history in side.values() if history.case.is_import and not history.ever_passed]


def is_hidden(case: Case, broken: list[str]) -> bool:
    """Whether one of the files that could not be imported stands in this case's way."""
    # pytest loads a suite's conftest.py before it collects anything.
    return is_inside(case.file, broken) or any(file == BUILD or file.endswith("conftest.py") for file in broken)


def counterparts(comparison: Comparison) -> Iterator[tuple[Measurement, Measurement]]:
    """Pairs each measurement of the head with the base's measurement of the same case."""
    head, base = comparison.head.results, comparison.base.results
    before = _by_test(base.measurements)
    was = ancestors(histories(head.tries), histories(base.tries))
    for test, now in _by_test(head.measurements).items():
        # If a test gained a parameter, its cases do different work, so their times are not compared.
        if test in was and len(was[test].case.params) == len(next(iter(now.values())).case.params):
            then = before[was[test].case.id]
            yield from ((now[name], then[name]) for name in now if name in then)
            if len(now) == len(then) == 1 and now.keys() != then.keys():  # Only a variable or a label changed.
                (new,), (old,) = now.values(), then.values()
                if _inputs(new.name) == _inputs(old.name):
                    yield new, old


def _inputs(name: str) -> list[str]:
    return re.findall(r"\w+\[[\d, ]*\]|\b\d[\d.]*", name)


def _by_test(measurements: list[Measurement]) -> dict[str, dict[str, Measurement]]:
    by_test: dict[str, dict[str, Measurement]] = defaultdict(dict)
    for measurement in measurements:
        by_test[measurement.case.id].setdefault(measurement.name, measurement)
    return by_test
