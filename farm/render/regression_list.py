"""Renders the output of the `regressions` and `history` commands."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import date
from typing import TYPE_CHECKING

from farm.render.summary import by_cause, grouped, more_in_json
from results.model.regressions import Blame, Decision, KnownFailure, Regression, RegressionState
from results.wording import count, duration, place_of, some

if TYPE_CHECKING:
    from farm.runs.triage_service import CaseHistory

MAX_GROUPS = 10
MAX_POINTS = 8


def culprit(blame: Blame) -> str:
    if blame.environment_change:
        return blame.environment_change
    if blame.commit:
        return f"{blame.commit.short} ({blame.commit.subject})"
    return f"one of {count(len(blame.candidates), 'commit')}, {blame.candidates[0][:10]} to {blame.candidates[-1][:10]}"


def regression_lines(regressions: Sequence[Regression], decisions: Sequence[Decision], today: date) -> Iterator[str]:
    for each in regressions:
        state = "quarantined" if each.state is RegressionState.ACCEPTED and not each.decision else each.state
        yield f"{state}: {culprit(each.blame)}{', not yet bisected' * each.is_bisecting}"
        fixed = f" Fixed by {each.fixed_in[:10]}." if each.fixed_in else ""
        yield f"  Found {each.opened_at:%Y-%m-%d} by run {each.run}.{fixed}"
        if made := each.decision:
            yield f"  Accepted by {made.who} on {made.at:%Y-%m-%d %H:%M} UTC: {made.reason}"
        groups = (by_cause if each.blame.environment_change else grouped)(each.findings or each.fixed)
        for group in groups[:MAX_GROUPS]:
            first, cases = group.first, count(len(group.findings), "case")
            message = (first.cause or first.message)[:200].partition("\n")[0]
            yield f"  {first.kind}: {place_of(group.findings)}, {cases}: {message}"
            if each.findings and not first.excuse:
                yield f"    $ {first.command}"
        if groups[MAX_GROUPS:]:
            yield f"  {more_in_json(len(groups) - MAX_GROUPS)}"
        yield ""
    if not regressions:
        yield "No regression is open."
    newest = {(made.case, made.device): made for made in reversed(decisions) if made.case}
    for made in newest.values():
        if made.until and made.until >= today:
            yield f"In quarantine until {made.until}, by {made.who} ({made.reason}): {made.case}"


def known_failure_lines(known: Sequence[KnownFailure]) -> Iterator[str]:
    for each in known:
        made = each.decision
        until = f" until {made.until}" if made.until else ""
        yield f"Known failure{until}, by {made.who} ({made.reason}): {made.known_failure}"
        if each.failing:
            yield f"  Still failing: {count(len(each.failing), 'case')}."
        if each.fixed:
            yield f"  No longer failing: {some(each.fixed, 3)}."
        if each.fixed and not each.failing and (own := made.known_failure):
            given = {"--vendor": own.vendor, "--device": own.device, "--op": own.op}
            words = [word for flag, value in given.items() if value for word in (flag, value)]
            words = ["kernelfarm", "quarantine", *filter(None, [own.cases]), *words, "--lift", "--reason", "Fixed"]
            yield "  The mark is no longer needed. To remove it, run:"
            yield f"    $ {shlex.join(words)}"


def history_lines(op: str, histories: Sequence["CaseHistory"]) -> Iterator[str]:
    seen = set()
    for each in sorted(histories, key=lambda each: (each.series.device, each.series.case)):
        series = each.series
        is_later = (series.device, series.case) in seen
        seen.add((series.device, series.case))
        if not is_later:
            yield f"{series.case} on {series.device}"
        yield f"  {'New environment: ' * is_later}{series.environment}"
        points = (f"{point.commit[:7]} {duration(point.microseconds)}" for point in series.points[-MAX_POINTS:])
        yield f"    {'… ' * (len(series.points) > MAX_POINTS)}{', '.join(points)}"
        if found := each.suspicion:
            words = ["kernelfarm", "bisect", found.before.commit[:10], series.points[-1].commit[:10]]
            words += ["--device", series.device, "--jobs", "performance", "--ops", op, "--case", series.test]
            how = "gradually" if found.is_creep else "in one step"
            yield f"    The time seems to have risen by {found.change:.1%} {how}. To confirm it, run:"
            yield f"    $ {shlex.join(words)}"
    if not histories:
        yield f"No benchmark times are stored for {op}. Times come from performance jobs on a card."
