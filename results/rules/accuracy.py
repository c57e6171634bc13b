"""Compares the outcomes of the head's cases with the base's, to find failures, flaky cases and weakened passes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from results.model.cases import CONFORMANCE, Case, Outcome
from results.model.plans import ops_option
from results.model.reports import Finding, Kind
from results.model.runs import Comparison
from results.rules.case_history import History, broken_imports, is_hidden
from results.rules.completeness import NO_CARD
from results.rules.drift import drift
from results.rules.pass_evidence import dtype_of
from results.rules.retries import CaseStatus, SuiteComparison

KINDS = {Outcome.FAILED: Kind.FAILURE, Outcome.CRASHED: Kind.CRASH, Outcome.TIMED_OUT: Kind.TIMEOUT}


class Outcomes:
    def __init__(self, comparison: Comparison, cases: SuiteComparison | None = None) -> None:
        """`cases` pairs the head's cases with the base's. Pass it if you have it, as it is slow to make."""
        self._comparison = comparison
        self._cases = cases = cases or SuiteComparison(comparison, comparison.head, comparison.base)
        self._head = cases.head
        self._base = cases.base
        self._ancestors = cases.ancestors

    def failures(self) -> Iterator[Finding]:
        unjudged, unconfirmed = {*self.unjudged(), *self.needing_card()}, set(self.unconfirmed())
        for case, history in self._head.items():
            if not history.bad:
                continue
            base, first = self._cases.baselines.get(case), history.bad[0]
            standing = self._cases.standing(case)
            if not (base and base.bad and standing is not CaseStatus.NEW) and case in unconfirmed:
                continue
            is_flaky, is_cold = standing is CaseStatus.FLAKY, _fails_only_cold(history)
            tally = f"Failed {len(history.bad)} of {len(history.tries)} tries"
            tally += f"; on the base {len(base.bad)} of {len(base.tries)}." if base else "; not run on the base."
            if base and base.tries[0].seeded_as:
                tally += f" The base ran it as {base.case.id}, with the same random numbers."
            if len(history.tries) == 1 and (sample := self._cases.represented.get(case)):
                tally += f" It was not retried, because {len(sample)} cases that fail alike failed in every retry."
            if is_cold:
                tally += " It fails only with empty compile and tuning caches."
            if context := None if is_flaky or is_cold else self._cases.context(history.case):
                tally += " It passed in some tries, so it may depend on the cases that ran before it."
            is_mismatch = history.case.is_conformance
            is_same_case = base and (base.case.id, base.case.ops) == (case, history.case.ops)
            yield from self._findings(
                history.case,
                kind=Kind.FLAKY if is_flaky else Kind.MISMATCH if is_mismatch else KINDS[first.outcome],
                new=(not (base and base.bad) if is_flaky else standing is CaseStatus.NEW) and case not in unjudged,
                message=first.message,
                detail=first.detail if is_mismatch else f"{tally}\n{first.detail}".strip(),
                cold=is_cold,
                samples=first.failing_samples,
                test=case if is_mismatch or (history.case.test and self._fails_alone(case)) else None,
                context=ops_option(context.ops) if context and not context.cases else None,
                passed_on_base=bool(base and base.ever_passed and not base.case.is_import),
                base_case=base.case if base and not is_same_case else None,
            )

    def unjudged(self) -> list[str]:
        """The failing cases that the base could not import, so that it is unknown whether their failures are new."""
        broken = broken_imports(self._base)
        failing = (each.case for each in self._head.values() if each.always_failed)
        return [case.id for case in failing if case.id not in self._ancestors and is_hidden(case, broken)]

    def needing_card(self) -> dict[str, str]:
        """The error of each added case that fails for lack of a card, which says nothing about the commit."""
        added = (each for case, each in self._head.items() if case not in self._ancestors and not each.case.is_import)
        errors = {each.case.id: each.bad[0].message for each in added if each.always_failed}
        return {case: message for case, message in errors.items() if NO_CARD.search(message)}

    def unconfirmed(self) -> list[str]:
        """The failing cases whose retry or whose run on the base was lost to a fault.

        The commit is not blamed for them.
        """
        return [case for case, each in self._head.items() if each.bad and not self._comparison.has_judged(each.case)]

    def weakened(self) -> Iterator[Finding]:
        """Findings for the cases that still pass, but that test less than they did on the base."""
        for case, base in self._ancestors.items():
            head, test = self._head[case], case if base.case.id == case else None
            if head.bad or base.bad or not self._comparison.has_judged(head.case):
                continue
            if head.falls_back(base) and not _is_of_empty_tensors(head.case):
                message = "passes without launching a kernel, although the base launched one, so it falls back to torch"
                yield from self._findings(head.case, kind=Kind.LOST_TEST, message=message, fell_back=True, test=test)
            elif len(head.case.params) == len(base.case.params) and (words := drift(head.closeness, base.closeness)):
                yield from self._findings(
                    head.case, kind=Kind.DRIFT, message=words, closeness=base.closeness, test=test
                )

    def tallies(self) -> dict[str, dict[str, Counter[str]]]:
        """For each op and dtype, how many of its cases passed, failed and so on."""
        tallies: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
        for case, history in self._head.items():
            has_failed = bool(history.bad) and self._cases.standing(case) is not CaseStatus.FLAKY
            for op in () if history.case.file == CONFORMANCE else self._ops(history.case):
                tallies[op][dtype_of(history.case)].update(["failed"] if has_failed else _words(history))
        for base in self._base.values():  # An op that lost all its cases is still shown.
            if base.case.is_library_test and self._comparison.has_judged(base.case):
                for op in base.case.ops:
                    tallies[op].update(())
        return tallies

    def _ops(self, case: Case) -> tuple[str, ...]:
        """A case's ops. For a file that cannot be imported, these are the ops of its cases on the base."""
        if not case.is_import:
            return case.ops
        hidden = (history.case for history in self._base.values() if is_hidden(history.case, [case.file]))
        return tuple(sorted({op for old in hidden for op in old.ops})) or case.ops

    def _findings(self, case: Case, **fields: Any) -> Iterator[Finding]:
        # A broken conftest.py is one finding, not one for every op.
        return findings_of(self._comparison, replace(case, ops=self._ops(case)) if case.ops else case, **fields)

    def _fails_alone(self, case: str) -> bool:
        """Whether `--case` reproduces the failure.

        It does not if the failure needs other cases, or if the case was renamed.
        """
        base, history = self._ancestors.get(case), self._head[case]
        return (not history.ever_passed or _fails_only_cold(history)) and (base is None or base.case.id == case)


def findings_of(
    comparison: Comparison, case: Case, kind: Kind, message: str, *, new: bool = True, **fields: Any
) -> Iterator[Finding]:
    """One finding for each of the case's ops."""
    fields |= {"device": comparison.device, "job": comparison.kind}
    for op in case.ops or (None,):
        yield Finding(kind=kind, op=op, case=case.id, new=new, message=message, **fields)


def _is_of_empty_tensors(case: Case) -> bool:
    return case.is_conformance and ("variation", "empty") in case.params


def _fails_only_cold(history: History) -> bool:
    """Whether a case fails only with empty caches. The first try is ignored, as the state of its caches is unknown."""
    cold = [result for result in history.tries if result.cold]
    return (
        history.ever_passed and bool(cold) and history.bad[-len(cold) :] == cold and len(history.bad) <= len(cold) + 1
    )


def _words(history: History) -> list[str]:
    """The tallies in which a case counts, given that it is not a failure."""
    if history.case.is_import:
        return []
    if history.ever_passed:
        return ["passed", "flaky"] if history.bad else ["passed"]
    return ["skipped", "unsupported"] if history.tries[0].outcome is Outcome.UNSUPPORTED else ["skipped"]
