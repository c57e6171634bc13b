"""Times every dashboard page, and the coordinator's queries, on a generated store.

    python -m benchmarks.dashboard.measure FILE [--rounds 3]

"Queries" is the CPU time that a page spends reading the store, with no cache. "Drawn" is the time from clicking a link
in Chromium until the page's script has ended and its charts are painted. "Opened" is the same, from loading the URL.
"""

import argparse
import contextlib
import functools
import gc
import importlib
import inspect
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import parse_qsl

from playwright.sync_api import Page, sync_playwright
from streamlit.testing.v1 import AppTest

import dashboard
from benchmarks.dashboard.generate import LIBRARY
from farm.server.dashboard_process import free_port, local_dashboard
from results.queries import farm_health
from results.queries.op_history import OpHistory
from results.queries.overview import Overviews
from results.queries.revisions import Revisions
from results.queries.run_history import RunHistory
from results.queries.support import SupportQueries
from results.store.database import Database
from results.store.job_store import JobStore
from results.store.run_store import RunStore
from results.store.triage_store import Triage
from results.store.worker_store import Workers

IS_DRAWN = """() => document.querySelector('[data-test-script-state=notRunning] .kf-end') &&
    !document.querySelector('[data-testid=stSkeleton], [data-before]') &&
    [...document.querySelectorAll('[data-testid=stPlotlyChart]')].every(chart => chart.querySelector('.xtick'))"""
CLICK = """query => {
    document.querySelector('.kf-end').dataset.before = 1;
    Object.assign(document.body.appendChild(document.createElement('a')), {href: '?' + query}).click();
}"""


class StoreClock:
    """Adds up the time of the outermost calls into the store."""

    def __init__(self) -> None:
        self.seconds, self._depth = 0.0, 0
        for owner in (
            farm_health,
            JobStore,
            RunHistory,
            OpHistory,
            Overviews,
            Revisions,
            SupportQueries,
            Triage,
            Workers,
        ):
            for name, member in list(vars(owner).items()):
                if inspect.isfunction(member) and not name.startswith("_"):
                    setattr(owner, name, self._timed(member))

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def timed(*arguments: Any, **options: Any) -> Any:
            start, self._depth = time.process_time(), self._depth + 1
            try:
                return function(*arguments, **options)
            finally:
                self._depth -= 1
                self.seconds += 0 if self._depth else time.process_time() - start

        return timed

    def of_page(self, query: str) -> float:
        app = AppTest.from_file(str(Path(dashboard.__file__).with_name("app.py")), default_timeout=60)
        app.query_params.update(parse_qsl(query))
        self.seconds = 0
        assert not app.run().exception, app.exception
        return self.seconds


def views(database: Database) -> dict[str, str]:
    history = RunHistory(database, LIBRARY)
    recent = history.history("main", around=history.search(limit=1)[0].run.id, limit=200)
    compared = history.toolchain_comparisons(1)  # A short history has none.
    sweep = next(each.run for each in recent if each.run.is_sweep)
    commit = next(each.run for each in recent if not each.run.is_sweep)
    return {
        "Overview": "page=overview",
        "Regressions": "page=regressions",
        "Matrix": "page=matrix",
        "Matrix, an earlier commit": f"page=matrix&commit={recent[-1].run.head.short}&state=wrong",
        "Op": "page=op&op=op_0500",
        "Speedups": "page=speedups",
        "Coverage": "page=coverage",
        "Coverage, one file": "page=coverage&file=src/ops/op_0500.py",
        "Runs": "page=runs",
        "Runs, one commit": f"page=runs&run={commit.id}",
        "Runs, one sweep": f"page=runs&run={sweep.id}",
        "Runs, two commits": f"page=runs&view=commits&a={recent[-1].run.head.short}",
        "Runs, two devices": "page=runs&view=devices",
        "Runs, toolchains": "page=runs&view=toolchains",
        **({"Runs, one comparison of toolchains": f"page=runs&run={compared[0].run.id}"} if compared else {}),
        "Farm": "page=farm",
    }


def questions(database: Database) -> dict[str, Callable[[], object]]:
    overviews, runs, newest = Overviews(database), RunStore(database), Triage(database).newest_run(LIBRARY)
    report = runs.report(newest or 0)
    assert newest and report and report.run.base
    ancestry = [report.run.head.sha, report.run.base.sha]
    return {
        "Overviews.at": lambda: overviews.at(newest),
        "Overviews.unfixed": lambda: overviews.unfixed(newest),
        "Overviews.tracked": lambda: overviews.tracked(newest),
        "Overviews.with_carried": lambda: overviews.with_carried(report),
        "Overviews.environments": lambda: overviews.environments(newest),
        "RunStore.nearest": lambda: runs.nearest(report.run, ancestry),
        "Triage.regressions": lambda: Triage(database).regressions(LIBRARY, "main"),
    }


def seconds(action: Callable[[], object], page: Page | None = None) -> float:
    start = time.perf_counter()
    action()
    if page:
        page.wait_for_function(IS_DRAWN)
        assert not page.get_by_test_id("stException").count()
    return time.perf_counter() - start


def in_chromium(queries: dict[str, str], rounds: int) -> dict[str, tuple[float, float]]:
    drawn: dict[str, list[float]] = {name: [] for name in queries}
    with local_dashboard(free_port(None)) as served, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_viewport_size({"width": 1400, "height": 900})
        seconds(lambda: page.goto(f"{served.url}/?page=coverage"), page)  # Warms the browser's cache.
        for name, query in list(queries.items()) * rounds:
            drawn[name].append(seconds(functools.partial(page.evaluate, CLICK, query), page))
        opened = {
            name: seconds(functools.partial(page.goto, f"{served.url}/?{q}"), page) for name, q in queries.items()
        }
    return {name: (median(drawn[name]), opened[name]) for name in queries}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-browser", action="store_true")
    options = parser.parse_args()
    if not options.file.is_file():
        parser.error(f"there is no store {options.file}")
    os.environ["KERNELFARM_DATABASE"] = f"sqlite:///{options.file.resolve()}"
    rounds, clock = range(options.rounds), StoreClock()
    with contextlib.closing(Database(options.file)) as database:
        print(f"{options.file}: {options.file.stat().st_size / 1e9:.2f} GB\n\n| Question | Seconds |\n|---|---|")
        for name, question in questions(database).items():
            print(f"| `{name}` | {median(seconds(question) for _ in rounds):.3f} |")
        queries = views(database)
    browser = {} if options.no_browser else in_chromium(queries, options.rounds)
    importlib.import_module("dashboard.frame")
    gc.freeze()  # As the dashboard's process does.
    gc.set_threshold(50_000)
    print("\n| Page | Queries | Drawn | Opened |\n|---|---|---|---|")
    for name, query in queries.items():
        figures = median(clock.of_page(query) for _ in rounds), *browser.get(name, ())
        print(f"| {name} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")


if __name__ == "__main__":
    main()
