"""The library, branch and run that a page shows, and links that stay within them."""

import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

from markupsafe import Markup

from dashboard.markup import ago, code, joined, link, muted, span
from dashboard.symbols import verdict_badge
from dashboard.table import Column
from dashboard.url_params import UrlParams, current_url, url
from results.model.figures import TrackedFinding
from results.model.regressions import Regression
from results.model.reports import Finding, Kind
from results.model.runs import Run
from results.queries import farm_health
from results.queries.decisions import Decisions
from results.queries.overview import Overview, Overviews
from results.queries.run_history import ListedRun, RunHistory
from results.store.database import Database
from results.store.triage_store import Triage

T = TypeVar("T")
SILENCE = timedelta(seconds=float(os.environ.get("KERNELFARM_SILENCE_SECONDS", 30)))  # Then a worker is offline.


@dataclass(frozen=True, kw_only=True)
class Scope:
    database: Database
    params: UrlParams
    library: str
    branch: str | None
    entry: ListedRun  # Pages show the library as of this run.
    is_pinned: bool  # The URL names that run. Otherwise it is the branch's latest.

    @property
    def run(self) -> Run:
        return self.entry.run

    @cached_property
    def triage(self) -> Triage:
        return Triage(self.database)

    @cached_property
    def run_history(self) -> RunHistory:
        return RunHistory(self.database, self.library)

    @cached_property
    def overviews(self) -> Overviews:
        return Overviews(self.database)

    @cached_property
    def overview(self) -> Overview:
        return self.overviews.at(self.run.id)

    @cached_property
    def decisions(self) -> Decisions:
        return Decisions(self.database, self.library)

    @cached_property
    def regressions(self) -> list[Regression]:
        """Those that are not fixed as of this run."""
        found = self.triage.regressions(self.library, at=self.run.id, max_fixed=0)
        return [each for each in found if each.findings]

    def unfixed(self, kinds: Collection[Kind] = (), *, op: str | None = None) -> list[TrackedFinding]:
        """Returns the findings that are not fixed as of this run, with today's decisions applied."""
        return self.decisions.unfixed(self.run.id, self.regressions if self.decisions.in_force else (), kinds, op=op)

    @cached_property
    def stalled(self) -> dict[int, list[str]]:
        return farm_health.stalled_runs(self.database, SILENCE)

    def verdict_badge(self, entry: ListedRun) -> Markup:
        return verdict_badge(entry, is_stalled=not entry.verdict and entry.run.id in self.stalled)

    def url(self, page: str, **values: object) -> str:
        as_of = self.run.id if self.is_pinned and page not in ("runs", "farm") else None
        branch = self.branch if self.params.text("branch") else None
        return url(**{"page": page, "library": self.library, "branch": branch, "run": as_of} | values)

    def op_link(self, op: str | None, device: str | None = None) -> Markup:
        return link(self.url("op", op=op, device=device), op, style="name") if op else span("the library")

    def run_link(self, run: Run, **values: object) -> Markup:
        return link(self.url("runs", run=run.id, **values), code(run.head.short or f"run {run.id}"))

    def run_number(self, run_id: int, prefix: str = "") -> Markup:
        return link(self.url("runs", run=run_id), f"{prefix}{run_id}")

    def lines_link(self, finding: Finding, run_id: int) -> Markup:
        """Links a finding about source lines to those lines, as the given run covered them."""
        where = {"file": finding.file, "device": finding.device, "line": min(finding.lines, default=None)}
        return link(self.url("coverage", run=run_id, **where), code(finding.case))

    def op_column(self, of: Callable[[T], Any]) -> Column[T]:
        """A column of links to ops' pages. `of` returns the part of a row that has the `op` and the `device`."""
        return Column("Op", lambda row: of(row).op, lambda row: self.op_link(of(row).op, of(row).device))

    def as_of(self, *, verdict: bool = False, **kept: object) -> Markup:
        """Returns the line under a page's title, which says which run the page shows.

        `kept` has the parameters that the page chose by default, which another run might choose differently.
        """
        run, finished = self.entry.run, self.entry.finished_at
        page = self.params.text("page") or "overview"
        latest = link(current_url(page=page, run=None, line=None, **kept), "Back to the latest →")
        back = span("· ", latest) if self.is_pinned else ""
        if run.imported:  # Pages combine all imports, so no single file is the source of their figures.
            return joined(["Imported results. Each device may come from another file, date and commit.", back])
        return joined(
            [
                verdict_badge(self.entry) if verdict else muted("As of"),
                self.run_link(run),
                run.head.subject,
                muted(f"· under the toolchain {run.toolchain}") if run.toolchain else "",
                muted("· ", ago(finished)) if finished else "",
                back,
            ]
        )
