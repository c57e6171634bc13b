"""The pytest plugin that collects benchmark scripts. Each run of a script is one test, with a case for each call."""

import gc
import os
import shlex
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from ..benchmark_plugin import BenchmarkPlugin
from ..protocol import PytestRequest
from .files import runs_of
from .loading import Script
from .recording import Recording

USAGE_ERROR = 2  # The exit status of argparse and Click for missing arguments.
SKIP_REASONS = {
    "package": "the script needs a package that is not installed: {}",
    "seconds": "the interpreter could not finish a case of this script within `scripts.seconds`",
}


class ScriptPlugin:
    def __init__(self, request: PytestRequest, benchmarks: BenchmarkPlugin) -> None:
        assert request.scripts
        self._options = request.scripts
        self._root = request.library.root
        self._unneeded = set(request.unneeded)
        self._benchmarks = benchmarks

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collect_file(self, file_path: Path, parent: Any) -> Generator[None, Any, None]:
        """Replaces pytest's own collector, which would import any file that is named on its command line."""
        outcome = yield
        if file_path.suffix != ".py" or not file_path.is_relative_to(self._root):
            return
        name, options = os.path.relpath(file_path, self._root), self._options
        if runs := runs_of(name, lambda: file_path.read_text(errors="replace"), options.benchmarks, options.commands):
            file = ScriptFile.from_parent(parent, path=file_path)
            file.plugin, file.runs = self, [] if name in self._unneeded else runs
            file.script = Script(file_path, Path(self._root), options.benchmarks, self._benchmarks.is_source)
            outcome.force_result([file])

    def run(self, script: Script, arguments: list[str]) -> None:
        recording = Recording(self._benchmarks, self._options, self._root)
        try:
            try:
                _run(recording, script, arguments)
            except Exception:
                if not (recording.missing and recording.sweeps.has_skipped):
                    raise
            if recording.missing and recording.sweeps.has_skipped:  # The script needs the iterations that were skipped.
                recording = Recording(self._benchmarks, self._options, self._root, may_skip=False)
                _run(recording, script, arguments)
        finally:
            for call in (results := recording.results()):
                self._benchmarks.report(call)
            gc.collect()  # Frees the script's tensors.
        for reason, what in () if results else recording.left_out:
            if reason in SKIP_REASONS:
                pytest.skip(SKIP_REASONS[reason].format(what))


def _run(recording: Recording, script: Script, arguments: list[str]) -> None:
    try:
        recording.run(script, arguments)
    except SystemExit as ending:
        if ending.code == USAGE_ERROR and not (arguments or recording.results()):
            pytest.skip("the script needs arguments, which the setting `scripts.commands` can give it")
        if ending.code:
            raise RuntimeError(f"the script exited with {ending.code!r}") from None


class ScriptFile(pytest.File):
    plugin: ScriptPlugin
    script: Script
    runs: list[tuple[str, list[str]]]

    def collect(self) -> Iterator[pytest.Item]:
        if self.runs:
            self.script.preload()
        for arguments in dict.fromkeys(tuple(arguments) for _, arguments in self.runs):
            item = ScriptItem.from_parent(self, name=f"main({shlex.join(arguments)})" if arguments else "main")
            item.arguments = list(arguments)
            item.kernelfarm_ops = [op for op, own in self.runs if own == item.arguments]
            yield item


class ScriptItem(pytest.Item):
    arguments: list[str]
    kernelfarm_ops: list[str]  # `Collection` reads it.

    def runtest(self) -> None:
        assert isinstance(self.parent, ScriptFile)
        self.parent.plugin.run(self.parent.script, self.arguments)

    def repr_failure(self, excinfo: Any, style: Any = None) -> Any:
        """Leaves out the frames of pytest and of the probe."""
        probe = Path(__file__).parents[1]
        own = excinfo.traceback.cut(path=self.path).filter(lambda entry: not Path(entry.path).is_relative_to(probe))
        excinfo.traceback = own or excinfo.traceback
        return excinfo.getrepr(style="short", tbfilter=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
