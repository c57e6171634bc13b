"""Failures, flaky cases and lost tests: what the head's cases did, against what the base's did."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from results.records import CONFORMANCE, Case, Outcome, is_inside
from results.report import Finding, Kind
from results.rules.drift import drift
from results.rules.history import Histories, History, ancestors, histories
from results.rules.retries import Standing, standing
from results.runs import Comparison

KINDS = {Outcome.FAILED: Kind.FAILURE, Outcome.CRASHED: Kind.CRASH, Outcome.TIMED_OUT: Kind.TIMEOUT}


class Outcomes:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self.head = histories(comparison.head.results.tries)
        self._base = histories(comparison.base.results.tries)
        self._ancestors = ancestors(self.head, self._base)
        self._broken_on_head = broken_imports(self.head)
        self._broken_on_base = broken_imports(self._base)

    def failures(self) -> Iterator[Finding]:
        unjudged = set(self.unjudged())
        for case, history in self.head.items():
            if not history.bad:
                continue
            base = self._ancestors.get(case)
            verdict = standing(history, base)
            first = history.bad[0]
            is_flaky = verdict is Standing.FLAKY
            tally = f"Failed {len(history.bad)} of {len(history.tries)} tries"
            tally += f"; on the base {len(base.bad)} of {len(base.tries)}." if base else "; not run on the base."
            if is_cold := _fails_only_cold(history):
                tally += " It fails only with empty compile and tuning caches."
            is_mismatch = history.case.is_conformance
            yield from self._findings(
                history.case,
                Kind.FLAKY if is_flaky else Kind.MISMATCH if is_mismatch else KINDS[first.outcome],
                new=(not (base and base.bad) if is_flaky else verdict is Standing.NEW) and case not in unjudged,
                message=first.message,
                detail=first.detail if is_mismatch else f"{tally}\n{first.detail}".strip(),
                cold=is_cold,
            )

    def unjudged(self) -> list[str]:
        """Failing cases that the base could not even import: nobody knows whether they are new."""
        return [
            case
            for case, history in self.head.items()
            if history.bad
            and not history.ever_passed
            and case not in self._ancestors
            and is_hidden(history.case, self._broken_on_base)
        ]

    def lost_tests(self, removed_ops: Collection[str]) -> Iterator[Finding]:
        successors = defaultdict(list)
        for case, base in self._ancestors.items():
            successors[base.case.id].append(self.head[case])
        for case, base in self._base.items():
            now = successors[case]
            if base.case.is_import or not base.ever_passed or not all(history.never_ran for history in now):
                continue
            if now:
                lost, message = now[0].case, f"passed on the base and is now skipped: {now[0].tries[0].message}"
            elif not is_hidden(base.case, self._broken_on_head) and not set(base.case.ops) <= set(removed_ops):
                lost, message = base.case, "passed on the base and is gone"
            else:
                continue
            yield from self._findings(lost, Kind.LOST_TEST, new=True, message=message)

    def weakened(self) -> Iterator[Finding]:
        """Cases that still pass, and prove less than they did."""
        for case, base in self._ancestors.items():
            head = self.head[case]
            if head.bad or base.bad:
                continue
            if head.falls_back(base) and not _is_of_empty_tensors(head.case):
                message = "passes without launching a kernel, where the base launched one: it falls back to torch"
                found = self._findings(head.case, Kind.LOST_TEST, new=True, message=message)
                yield from (replace(finding, fell_back=True, test=self._test(head.case)) for finding in found)
            elif len(head.case.params) == len(base.case.params) and (words := drift(head.closeness, base.closeness)):
                found = self._findings(head.case, Kind.DRIFT, new=True, message=words)
                yield from (replace(finding, closeness=base.closeness, test=self._test(head.case)) for finding in found)

    def _test(self, case: Case) -> str | None:
        return case.id if self._ancestors[case.id].case.id == case.id else None

    def tallies(self) -> dict[str, Counter[str]]:
        """For each op, how many of its cases passed, failed and so on."""
        tallies: dict[str, Counter[str]] = defaultdict(Counter)
        for case, history in self.head.items():
            for op in () if history.case.file == CONFORMANCE else self._ops(history.case):
                tallies[op].update(_words(history, self._ancestors.get(case)))
        for base in self._base.values():  # An op that lost all its cases is still shown.
            for op in () if base.case.is_import or base.case.is_conformance else base.case.ops:
                tallies[op].update(())
        return tallies

    def _ops(self, case: Case) -> tuple[str, ...]:
        """A file that cannot be imported answers for the ops whose cases it had on the base."""
        if not case.is_import:
            return case.ops
        hidden = (history.case for history in self._base.values() if is_hidden(history.case, [case.file]))
        return tuple(sorted({op for old in hidden for op in old.ops})) or case.ops

    def _findings(
        self, case: Case, kind: Kind, *, new: bool, message: str, detail: str = "", cold: bool = False
    ) -> Iterator[Finding]:
        ops = self._ops(case) if case.ops else ()  # A broken conftest.py is one finding, not one for every op.
        is_failure = bool(case.test) and kind is not Kind.LOST_TEST
        for op in ops or (None,):
            yield Finding(
                kind=kind,
                op=op,
                device=self._comparison.device,
                case=case.id,
                new=new,
                job=self._comparison.kind,
                message=message,
                detail=detail,
                cold=cold,
                test=case.id if case.is_conformance or (is_failure and self._fails_alone(case)) else None,
            )

    def _fails_alone(self, case: Case) -> bool:
        """Whether `--case` shows the same: not if it needs its neighbours, or its old name on the base."""
        base = self._ancestors.get(case.id)
        history = self.head[case.id]
        return (not history.ever_passed or _fails_only_cold(history)) and (base is None or base.case.id == case.id)


def _is_of_empty_tensors(case: Case) -> bool:
    return case.is_conformance and ("variation", "empty") in case.params


def _fails_only_cold(history: History) -> bool:
    """The first try is left out: whether it found its kernels compiled is not known."""
    cold = [result for result in history.tries if result.cold]
    return (
        history.ever_passed and bool(cold) and history.bad[-len(cold) :] == cold and len(history.bad) <= len(cold) + 1
    )


def _words(history: History, base: History | None) -> list[str]:
    if history.bad and standing(history, base) is not Standing.FLAKY:
        return ["failed"]
    if history.case.is_import:
        return []
    if history.ever_passed:
        return ["passed", "flaky"] if history.bad else ["passed"]
    return ["skipped", "unsupported"] if history.tries[0].outcome is Outcome.UNSUPPORTED else ["skipped"]


def broken_imports(side: Histories) -> list[str]:
    return [history.case.file for history in side.values() if history.case.is_import and not history.ever_passed]


def is_hidden(case: Case, broken: list[str]) -> bool:
    """Whether one of the files that could not be imported stands in this case's way."""
    # pytest loads a suite's conftest.py before it collects anything.
    return is_inside(case.file, broken) or any(file.endswith("conftest.py") for file in broken)
