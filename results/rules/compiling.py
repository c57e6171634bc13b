"""The rules for compile-only devices: which compile errors and spills are new, and which ops were not reached."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any

from results.model.cases import Cause, Outcome, Try
from results.model.grouping import group_values
from results.model.problems import Problem, ProblemCode
from results.model.reports import Finding, Kind
from results.model.runs import Comparison, Run
from results.rules.accuracy import findings_of
from results.rules.case_history import is_hidden
from results.rules.pass_evidence import dtype_of
from results.wording import gist, some

MAX_REASONS = 5
Spills = dict[tuple[str, str], int]  # The most that a kernel spills in any case, by op and kernel.


class Compilations:
    """What became of each case's kernels on the head and on the base."""

    def __init__(self, run: Run, comparison: Comparison) -> None:
        self._run = run
        self._comparison = comparison
        self._head, self._base = (_latest(suite.results.tries) for suite in (comparison.head, comparison.base))
        self._head_by_op, self._base_by_op = (
            group_values((op, each) for each in side.values() for op in each.case.ops)
            for side in (self._head, self._base)
        )
        self._broken_on_base = [each for each in self._base.values() if each.case.is_import]

    def errors(self) -> Iterator[Finding]:
        for result in filter(_is_error, self._head.values()):
            case, is_new = result.case, self._is_new(result)
            yield from findings_of(
                self._comparison,
                case,
                Kind.COMPILE_ERROR,
                result.message,
                new=bool(is_new),
                detail="" if case.is_import else result.detail,
                test=None if case.is_import else case.id,
            )

    def _is_new(self, result: Try) -> bool | None:
        """None if the base did not get far enough to tell."""
        case = result.case
        if not self._comparison.has_judged(case):
            return None
        if any(_cause(each) == _cause(result) for each in self._broken_on_base):
            return False
        if is_hidden(case, [each.case.file for each in self._broken_on_base]):
            return None
        if not (before := self._base.get(case.id)):  # It is a new or a renamed case, which may show an old error.
            known = (each for op in case.ops for each in self._base_by_op.get(op, ()) if _is_error(each))
            return all(_cause(each) != _cause(result) for each in known)
        if before.outcome is Outcome.NOT_REACHED:
            # It is new all the same if the base compiled more kernels before it stopped than the head did.
            return len(before.kernels) > len(result.kernels) or None
        return not _is_error(before)

    @cached_property
    def _spills(self) -> tuple[Spills, Spills]:
        return _spills(self._head.values()), _spills(self._base.values())

    def spills(self) -> Iterator[Finding]:
        head, base = self._spills
        spilling = {op for (op, _), size in base.items() if size}
        for (op, kernel), size in head.items():
            before = self._base_by_op.get(op, ())
            is_unknown = self._broken_on_base or any(each.outcome is Outcome.FAILED for each in before)
            # A kernel that the base lacks may have been renamed.
            was_clean = not base[op, kernel] if (op, kernel) in base else op not in spilling
            if size and was_clean and not is_unknown and self._run.base and self._comparison.has_judged_op(op):
                worst = next(each for each in self._head_by_op[op] if _spills([each]).get((op, kernel)) == size)
                yield Finding(
                    kind=Kind.SPILL,
                    op=op,
                    device=self._comparison.device,
                    case=kernel,
                    new=True,
                    job=self._comparison.kind,
                    message=f"spills {size:,} bytes of registers in each thread, and the base spilled none",
                    test=worst.case.id,
                )

    def is_fixed(self, finding: Finding) -> bool:
        """Call it only if the finding's op was judged, and the finding was not found again."""
        if any(each.case.is_import for each in self._head.values()):
            return False
        if finding.kind is Kind.SPILL:
            head, own = self._spills[0], self._head_by_op.get(finding.op or "", ())
            is_gone = all(each.outcome not in (Outcome.FAILED, Outcome.NOT_REACHED) for each in own)
            return not head.get((finding.op or "", finding.case), not is_gone)
        now = self._head.get(finding.case)
        return not now or now.outcome is not Outcome.NOT_REACHED or bool(now.kernels)

    def figures(self) -> dict[str, dict[str, Any]]:
        """The fields of each op's `OpSummary`."""
        rows: dict[str, dict[str, Any]] = {}
        for op, tries in self._head_by_op.items():
            by_dtype: dict[str, Counter[str]] = defaultdict(Counter)
            for each in tries:
                by_dtype[dtype_of(each.case)].update(_words(each))
            total = sum(by_dtype.values(), Counter[str]())
            rows[op] = {word: total[word] for word in ("passed", "compiled", "failed", "skipped", "unsupported")}
            rows[op]["cases_by_dtype"] = {dtype: dict(tally) for dtype, tally in sorted(by_dtype.items())}
        return rows

    @cached_property
    def _unreached(self) -> dict[str, Try]:
        """The ops of which no case was compiled to its end or had an error, each with a case that says why."""
        return {
            op: min(tries, key=lambda each: each.outcome in (Outcome.SKIPPED, Outcome.UNSUPPORTED))
            for op, tries in sorted(self._head_by_op.items())
            if not any(map(_is_reached, tries))
        }

    def notes(self) -> Iterator[str]:
        device, unreached = self._comparison.device, list(self._unreached.items())
        for op, why in unreached[:MAX_REASONS]:
            yield f"On {device}, {op} was not reached: {gist(why.message, 200).rstrip('.')}."
        if rest := [op for op, _ in unreached[MAX_REASONS:]]:
            yield f"On {device}, these ops were not reached either: {some(rest, 30)}."

    def problems(self, tested: Collection[str]) -> Iterator[Problem]:
        """`tested` are the ops whose tests ran on some other device, which makes up for not reaching them here."""
        device, plan = self._comparison.device, self._run.plans[self._comparison.device]
        # An old error at import keeps an op's kernels from the compiler, although the op counts as reached.
        cases = (each for each in self._head.values() if _is_reached(each) and not each.case.is_import)
        tried = {op for each in cases for op in each.case.ops}
        due = {*plan.changed, *plan.required} if tried else set(self._head_by_op)
        missing = {*self._unreached, *(due - tried)}
        for each in self._head.values():
            is_needed = not each.case.ops or not missing.isdisjoint(each.case.ops)
            if each.case.is_import and is_needed and not (_is_error(each) and self._is_new(each)):
                yield Problem(ProblemCode.NOT_IMPORTED_FOR_TARGET, device, file=each.case.file, message=each.message)
                return
        errors = [each for each in self._head.values() if _is_error(each) and self._comparison.has_judged(each.case)]
        if unknown := [each.case.id for each in errors if self._is_new(each) is None]:
            yield Problem(ProblemCode.BASE_NOT_REACHED, device, names=tuple(unknown))
        stopped = {op: why for op, why in self._unreached.items() if why.outcome is Outcome.NOT_REACHED}
        is_any_reached = len(self._unreached) < len(self._head_by_op)
        for op in sorted({*plan.changed, *plan.required} if is_any_reached else stopped):
            if op in stopped and op not in tested:
                yield Problem(ProblemCode.OP_NOT_REACHED, device, subject=op, message=stopped[op].message)

    @property
    def has_results(self) -> bool:
        return any(each.kernels or _is_error(each) for each in self._head.values())


def _latest(tries: Iterable[Try]) -> dict[str, Try]:
    """Each case's last try. Of the imports, it keeps only those that failed."""
    latest = {each.case.id: each for each in tries}
    return {case: each for case, each in latest.items() if not each.case.is_import or each.outcome.is_bad}


def _is_error(result: Try) -> bool:
    return result.cause is Cause.COMPILE


def _is_reached(result: Try) -> bool:
    return result.outcome is Outcome.COMPILED or _is_error(result)


def _cause(result: Try) -> str:
    """An error's message without its last line, which is the place and moves with any edit."""
    return result.message.rpartition("\n")[0] or result.message


def _spills(tries: Iterable[Try]) -> Spills:
    sizes = group_values(
        ((op, kernel.name), kernel.spilled_bytes)
        for each in tries
        for kernel in each.kernels
        for op in each.case.ops
        if kernel.spilled_bytes is not None
    )
    return {key: max(own) for key, own in sizes.items()}


def _words(result: Try) -> list[str]:
    if result.outcome is Outcome.UNSUPPORTED:
        return ["skipped", "unsupported"]
    return ["failed" if _is_error(result) else "compiled" if result.outcome is Outcome.COMPILED else "skipped"]
