"""Lists a library's regressions and records maintainers' decisions. The command line and the API both use it."""

import difflib
import getpass
import re
from dataclasses import dataclass
from datetime import date, timedelta

from farm.errors import BadInput
from results.model.grouping import group_values
from results.model.regressions import Decision, FailurePattern, KnownFailure, Regression
from results.queries.timing_history import Series, Timings
from results.rules.findings import ACCEPTABLE, is_acceptable
from results.rules.known_failures import KnownFailures, matches
from results.rules.timing_trends import Suspicion, suspicion
from results.store.database import Database, now
from results.store.run_store import RunStore
from results.store.triage_store import Triage
from results.wording import some

MAX_REASON = 500
MAX_QUARANTINE = timedelta(days=366)


@dataclass(frozen=True, kw_only=True)
class CaseHistory:
    series: Series
    suspicion: Suspicion | None  # A sudden or gradual slowdown that paired timing has not confirmed yet.


@dataclass
class TriageService:
    database: Database
    library: str
    branch: str | None = None

    def __post_init__(self) -> None:
        self._triage = Triage(self.database)

    def regressions(self) -> list[Regression]:
        return self._triage.regressions(self.library, self.branch)

    def decisions(self) -> list[Decision]:
        return self._triage.decisions(self.library)

    def known_failures(self) -> list[KnownFailure]:
        return self._triage.known_failures(self.library, self.branch)

    def accept(self, commit: str, reason: str, who: str) -> Decision:
        kinds = self._triage.kinds_by_commit(self.library, commit := _hash(commit))
        can_accept = {sha: not own.isdisjoint(ACCEPTABLE) for sha, own in kinds.items()}
        for regression in self.regressions():  # A regression may have several candidate commits.
            for sha in (each for each in regression.blame.candidates if each.startswith(commit)):
                can_accept[sha] = can_accept.get(sha, False) or any(map(is_acceptable, regression.findings))
        if len(can_accept) > 1:
            raise BadInput(f"{commit} is the start of several hashes: {some([sha[:12] for sha in can_accept])}")
        if not can_accept or not can_accept[sha := next(iter(can_accept))]:
            rest = " A failure has to be fixed, quarantined, or marked as a known failure." if can_accept else ""
            raise BadInput(f"{commit[:10]} has no slowdown, added work or lost test in {self.library} to accept.{rest}")
        return self._triage.decide(Decision(library=self.library, who=who, reason=_reason(reason), commit=sha))

    def undo_acceptance(self, commit: str, reason: str, who: str) -> Decision:
        newest, commit = {each.commit: each for each in reversed(self.decisions())}, _hash(commit)
        accepted = [sha for sha, each in newest.items() if sha and not each.is_lifted]
        if not (named := [sha for sha in accepted if sha.startswith(commit)]):
            advice = f" These are: {some([sha[:10] for sha in reversed(accepted)])}." if accepted else ""
            raise BadInput(f"{commit[:10]} is not an accepted commit of {self.library}.{advice}")
        if named[1:]:
            raise BadInput(f"{commit} is the start of several hashes: {some([sha[:12] for sha in named])}")
        made = Decision(library=self.library, who=who, reason=_reason(reason), commit=named[0], is_lifted=True)
        return self._triage.decide(made)

    def quarantine(self, case: str, device: str | None, until: date | None, reason: str, who: str) -> Decision:
        """Quarantines a test case until that day, or without `until` ends its quarantine."""
        _check_last_day(until)
        failed = group_values((each.case, each.device) for each in self._triage.failed_cases(self.library))
        if case not in failed:
            near = difflib.get_close_matches(case, [other for other in failed if other[:20] == case[:20]][:2000], n=1)
            advice = f"Did you mean {near[0]!r}?" if near else "Copy the case's id from a finding."
            raise BadInput(f"no run of {self.library} has seen {case[:300]!r} fail. {advice}")
        if device and device not in failed[case]:
            raise BadInput(f"this case has not failed on {device[:80]!r}, but on {some(sorted({*failed[case]}))}")
        made = Decision(library=self.library, who=who, reason=_reason(reason), case=case, device=device, until=until)
        return self._triage.decide(made)

    def mark_known(self, pattern: FailurePattern, until: date | None, lift: bool, reason: str, who: str) -> Decision:
        """Marks a vendor's known failures, or with `lift` removes the mark that has exactly this pattern."""
        if lift and until:
            raise BadInput("lifting a known failure takes no end date")
        _check_last_day(until)
        made = Decision(
            library=self.library, who=who, reason=_reason(reason), until=until, known_failure=pattern, is_lifted=lift
        )
        if not lift:
            self._check_matches_a_failure(pattern)
        elif pattern not in (marks := KnownFailures(self.decisions(), now().date()).marks):
            advice = f"These are: {some([str(each) for each in marks])}." if marks else "Nothing is."
            raise BadInput(f"{str(pattern)[:300]} is not marked as a known failure. {advice}")
        return self._triage.decide(made)

    def _check_matches_a_failure(self, pattern: FailurePattern) -> None:
        """A mark that matches nothing is most likely misspelt, and would seem to work until it was needed."""
        if not pattern.op and not (pattern.cases or "").strip("*/"):
            raise BadInput("name an op or some test cases. Marking every case would leave the vendor untested.")
        failed = self._triage.failed_cases(self.library)
        if pattern.vendor not in (vendors := {each.vendor for each in failed if each.vendor}):
            advice = f" Cases have failed on these vendors: {some(sorted(vendors))}." if vendors else ""
            raise BadInput(f"no case of {self.library} has failed on the vendor {pattern.vendor[:80]!r}.{advice}")
        if not any(matches(pattern, *each) for each in failed):
            example = min((each for each in failed if each.vendor == pattern.vendor), key=lambda each: each.case)
            raise BadInput(
                f"no failure that a run has seen matches {str(pattern)[:300]}. One that has failed on "
                f"{example.device} is {example.case}{f', of op {example.op}' if example.op else ''}."
            )

    def history(self, op: str) -> list[CaseHistory]:
        newest = self._triage.newest_run(self.library, self.branch)
        if not newest or not (run := RunStore(self.database).get(newest)):
            return []
        all_series = Timings(self.database).series(newest, [op])
        latest = {(each.device, each.case): each for each in sorted(all_series, key=lambda each: each.points[-1].run)}
        return [
            CaseHistory(
                series=series,
                suspicion=suspicion(series.unexplained, run.settings.least_change)
                if latest[series.device, series.case] is series
                else None,
            )
            for series in all_series
        ]


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "an unnamed user"


def _hash(text: str) -> str:
    if not re.fullmatch(r"[0-9a-f]{4,64}", commit := text.strip().lower()):
        raise BadInput(f"{commit[:80]!r} is not a commit hash")
    return commit


def _check_last_day(until: date | None) -> None:
    if until and not now().date() <= until <= now().date() + MAX_QUARANTINE:
        raise BadInput(f"a quarantine must end between today and a year from now, not on {until}")


def _reason(text: str) -> str:
    if not (reason := " ".join(text.split())) or len(reason) > MAX_REASON:
        raise BadInput(f"a decision needs a reason, of up to {MAX_REASON} characters")
    return reason
