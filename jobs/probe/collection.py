"""The pytest plugin that gives each collected test a stable id and its ops, and keeps the tests that were requested."""

import os
import traceback
from collections import Counter
from collections.abc import Callable, Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from .events import describe_error, failure, send
from .identity import canonical, digest, numbered, printable
from .library_imports import LibraryImports
from .ops import final_names, markers_in_text, op_of_file, ops_of_markers
from .protocol import CasesCollected, CaseStarted, ImportSucceeded, ProbeCase, PytestRequest, SuiteRequest
from .seeds import ImportSeeds

SUBTEST = "::subtest"  # In a subtest's id, this follows the id of its test.


class Collection:
    def __init__(self, request: PytestRequest, library: LibraryImports) -> None:
        self.cases: dict[Any, ProbeCase] = {}  # The keys are pytest's items.
        self.unrecorded: set[str] = set()  # Ids of the cases that run only as the context of later ones.
        self.finished = False
        # A template forks here, and each fork has a request of its own.
        self.before_selection: Callable[[], PytestRequest] = lambda: request
        self._request = request
        self._library = library
        self._root = Path(request.library.root)
        self._drawing_files: set[str] = set()  # Test files that drew random numbers at import.
        self._unneeded = {self._root / file for file in request.unneeded}

    def _file_case(self, path: Path) -> ProbeCase:
        """Returns the case that stands for the import of a file."""
        file = self._relative(path)
        if path.is_file() and path.name not in ("conftest.py", "__init__.py"):
            return ProbeCase(file, file, ops=self._ops(file, markers_in_text(path.read_text(errors="replace")), set()))
        return ProbeCase(file, file)

    def _report_import_error(self, path: Path, message: str, detail: str) -> None:
        send(failure(self._file_case(path), message, detail, str(self._root)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self) -> Generator[None, Any, None]:
        with ImportSeeds().importing(None):
            outcome = yield
        if outcome.excinfo and hasattr(error := outcome.excinfo[1], "path"):
            cause = error.__cause__ or error
            self._report_import_error(
                Path(error.path), describe_error(cause), "".join(traceback.format_exception(cause))
            )
            self.finished = True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> Generator[None, Any, None]:
        if not isinstance(collector, pytest.Module) and not hasattr(collector, "script"):
            yield
            return
        case = self._file_case(collector.path)
        send(CaseStarted(case))
        seeds = ImportSeeds()
        with seeds.importing(str(collector.path)):
            outcome = yield
        if seeds.drew:
            self._drawing_files.add(case.file)
        if outcome.excinfo:  # pytest lets a SystemExit through, which would end the whole session.
            error = outcome.excinfo[1]
            outcome.force_result(pytest.CollectReport(collector.nodeid, "failed", f"E   {error!r}", []))
        if not outcome.get_result().failed:
            send(ImportSucceeded())

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return collection_path in self._unneeded or None

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            detail = report.longreprtext
            errors = [line[1:].strip() for line in detail.splitlines() if line.startswith("E  ")]
            message = errors[-1] if errors else detail.strip().rpartition("\n")[2]
            self._report_import_error(self._root / report.nodeid.partition("::")[0], message, detail)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[Any]) -> Generator[None, Any, None]:
        yield  # The library may add markers and deselect tests here.
        if self._request.import_only:  # Even with no case to run, as after an op's removal, the library must import.
            try:
                self._library.import_packages()
            except Exception as error:
                self._report_import_error(self._root, describe_error(error), traceback.format_exc())
        names = self._library.names()
        seen: Counter[str] = Counter()
        for item in items:
            case = self._describe(item, names)
            seen[case.id] += 1
            self.cases[item] = replace(case, id=numbered(case.id, seen[case.id]))
        self._request = self.before_selection()
        items[:] = self.select_share(self._request.lane)
        self.finished = True

    @property
    def may_get_more(self) -> bool:
        """Whether the process may take over the cases of other lanes."""
        return bool(self._request.shares_folder)

    @property
    def share(self) -> int:
        return self._request.lane

    def select_share(self, share: int) -> list[Any]:
        """Returns the items of one share, and tells the worker how many cases they are."""
        self._request = replace(self._request, lane=share)
        in_all = len(self._select(list(self.cases), all_lanes=True)) if self.may_get_more and not share else None
        items = self._select(list(self.cases))
        count = sum(self.cases[item].id not in self.unrecorded for item in items)
        if not (self._request.calls or self._request.conformance):  # Otherwise those are the cases.
            send(CasesCollected(count, sorted({op for case in self.cases.values() for op in case.ops}), in_all))
        return items

    def _describe(self, item: Any, library_names: set[str]) -> ProbeCase:
        file = self._relative(item.path)
        classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
        test = printable("::".join([*classes, getattr(item, "originalname", item.name)]))
        values = item.callspec.params if hasattr(item, "callspec") else {}
        params = [(name, canonical(values[name], str(self._root))) for name in sorted(values)]
        listed = f"[{', '.join(f'{name}={value}' for name, value in params)}]" if params else ""
        ops = self._ops(file, [marker.name for marker in item.iter_markers()], library_names)
        if hasattr(item, "kernelfarm_ops"):  # It is a run of a benchmark script.
            ops = final_names(item.kernelfarm_ops, self._request.op_names, self._request.ignore_ops)
        drawn = bool(params) and file in self._drawing_files
        return ProbeCase(f"{file}::{test}{listed}", file, test, params, ops, drawn)

    def _ops(self, file: str, markers: list[str], library_names: set[str]) -> list[str]:
        by_marker = self._request.ops_by_marker and ops_of_markers(markers, self._request.ignore_markers, library_names)
        return final_names(by_marker or [op_of_file(file)], self._request.op_names, self._request.ignore_ops)

    def _select(self, items: list[Any], *, all_lanes: bool = False) -> list[Any]:
        """Returns the items that this process runs: the requested cases and, if asked for, those that precede them."""
        request = replace(self._request, lane=0, lanes=1, shares_per_lane=1) if all_lanes else self._request
        ids = {name.partition(f"{SUBTEST}[")[0] for name in request.cases or ()}
        excluded = {*request.done, *request.omitted}
        selected: list[Any] = []
        for item in reversed(self._in_share(request, items)):
            case = self.cases[item]
            if case.id in excluded:
                continue
            if request.cases is None or case.id in ids or case.file in ids:
                selected.append(item)
            elif request.in_context and selected:
                selected.append(item)
                self.unrecorded.add(case.id)
        selected.reverse()
        # Compile helpers start at different tests, so that most of them find a shared kernel already compiled.
        start = len(selected) * request.lane // request.lanes if request.claims_folder else 0
        return selected[start:] + selected[:start]

    def _in_share(self, request: PytestRequest, items: list[Any]) -> list[Any]:
        """A share is a stretch of its lane's cases, so a lane that runs all of its own keeps pytest's order."""
        own = {item: _group(case) for item in items if _is_requested(request, case := self.cases[item])}
        groups = list(dict.fromkeys(own.values()))
        number, count = request.lane // request.lanes, request.shares_per_lane
        wanted = {group for place, group in enumerate(groups) if place * count // len(groups) == number}
        return [item for item, group in own.items() if group in wanted]

    def _relative(self, path: Path) -> str:
        return printable(os.path.relpath(path, self._root))


def _is_requested(request: PytestRequest, case: ProbeCase) -> bool:
    ops = set(case.ops)
    if not ops or (request.ops is not None and ops.isdisjoint(request.ops)):  # `ignore_ops` leaves a case no op.
        return False
    if not ops.isdisjoint(request.without_ops) or (request.with_ops and ops.isdisjoint(request.with_ops)):
        return False
    return bool(request.claims_folder) or is_in_lane(request, _group(case))


def _group(case: ProbeCase) -> str:
    """The tests of a file that have no parameters stay together in one process."""
    return case.id if case.params else case.file


def is_in_lane(request: SuiteRequest, key: str) -> bool:
    """Assigns lanes by a hash, so that a case keeps its lane across commits and finds its tuning cached there."""
    is_in_shard = request.shards == 1 or int(digest(f"shard of {key}"), 16) % request.shards == request.shard
    return is_in_shard and int(digest(key), 16) % request.lanes == request.lane % request.lanes
