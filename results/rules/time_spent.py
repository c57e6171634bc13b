"""Divides a run's wall-clock time on a device among the phases of its jobs, and waiting."""

from collections.abc import Sequence
from typing import NamedTuple

from results.model.grouping import group_values
from results.model.job_results import Phase
from results.model.progress import TimeSpent


class TimedAttempt(NamedTuple):
    start: float  # In seconds since the run started.
    end: float
    phases: dict[Phase, float]
    worker: str = ""
    is_cut_short: bool = False

    @property
    def unreported(self) -> float:
        """A job reports a step's time when that step ends, so the last step of a stopped job is missing."""
        is_whole = self.phases and not self.is_cut_short
        return 0 if is_whole else max(0, self.end - self.start - sum(self.phases.values()))


def time_spent(device: str, attempts: Sequence[TimedAttempt]) -> TimeSpent:
    """Attempts that overlap are scaled to fit the time in which any of them ran, so the parts add up to the whole."""
    by_worker = group_values((each.worker, each) for each in attempts).values()
    cards = [_parts_on_one_card(own) for own in by_worker]
    scale = _busy(attempts) / (sum(map(_busy, by_worker)) or 1)
    parts = {part: scale * sum(card[part] for card in cards) for part in (*Phase, None)}
    return TimeSpent(
        device=device,
        jobs=len(attempts),
        phases={phase: round(parts[phase], 2) for phase in Phase},
        unreported=round(parts[None], 2),
        waiting=round(max(0, max(each.end for each in attempts) - sum(parts.values())), 2),
    )


def _parts_on_one_card(attempts: Sequence[TimedAttempt]) -> dict[Phase | None, float]:
    """Timing has the card to itself, so only the other phases overlap. None stands for unreported time."""
    parts: dict[Phase | None, float] = {phase: sum(each.phases.get(phase, 0) for each in attempts) for phase in Phase}
    parts[None] = sum(each.unreported for each in attempts)
    busy = _busy(attempts)
    timing = min(busy, parts.pop(Phase.TIMING))
    scale = min(1, (busy - timing) / (sum(parts.values()) or 1))
    return {part: scale * seconds for part, seconds in parts.items()} | {Phase.TIMING: timing}


def _busy(attempts: Sequence[TimedAttempt]) -> float:
    """The time in which any of the attempts ran."""
    busy = end = 0.0
    for each in sorted(attempts, key=lambda each: each.start):
        busy += max(0, each.end - max(each.start, end))
        end = max(end, each.end)
    return busy
