"""Names the cause of a finding, so that the many cases that one change of toolchain breaks read as one entry."""

import re
from collections.abc import Iterable, Sequence

from results.model.grouping import group_values
from results.model.reports import Finding, Kind

MAX_CAUSE = 300
# These findings read the same whatever caused them.
WITHOUT_CAUSE = (Kind.CRASH, Kind.TIMEOUT, Kind.MISMATCH, Kind.DRIFT, Kind.COVERAGE_DROP, Kind.FLAKY)
# Triton's compiler quotes the kernel's source down to a caret, and puts its message below that.
BELOW_CARET = re.compile(r".*^ *\^ *\n(\S[^\n]*)", re.MULTILINE | re.DOTALL)
EXCEPTION_MODULE = re.compile(r"^(\w+\.)+(?=[A-Z]\w*:)")
# What differs between the cases of one cause: addresses, sizes and temporary files. Names like `fp8e4nv` are kept.
VARYING = re.compile(r"\b0x[0-9a-f]+\b|(?<![\w.])-?\d+(\.\d+)?(e[-+]?\d+)?(?![\w.]\w)|/tmp/\S+")
FAILED_CHECK = re.compile(r"AssertionError|assert |Failed: ")


def cause(finding: Finding) -> str:
    """The error behind a finding, without the place where it was raised. Empty if the finding shows none."""
    if finding.cause or finding.kind in WITHOUT_CAUSE:
        return finding.cause
    if finding.kind is Kind.SPILL:  # Its message has one kernel's figures.
        return "the compiler newly spills registers"
    found = BELOW_CARET.match(message := finding.message)
    error = EXCEPTION_MODULE.sub("", (found[1] if found else message).strip().partition("\n")[0])
    return "" if not found and FAILED_CHECK.match(error) else error[:MAX_CAUSE]


def by_cause(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Groups findings across ops and devices. Within each kind of finding, the largest group comes first."""
    groups = group_values((_cause_key(each), each) for each in findings).values()
    return sorted(groups, key=lambda group: (bool(group[0].excuse), list(Kind).index(group[0].kind), -len(group)))


def _cause_key(finding: Finding) -> tuple[object, ...]:
    """A key that is equal for findings of one cause. Those without a known cause are grouped by op."""
    subject = VARYING.sub("#", finding.cause) if finding.cause else (finding.op, finding.file)
    return finding.kind, subject, finding.excuse


def one_of_each_op(findings: Sequence[Finding]) -> list[Finding]:
    """Examples of one cause."""
    return [own[0] for own in group_values((each.op, each) for each in findings).values()]
