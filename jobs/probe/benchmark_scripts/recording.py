"""One run of a benchmark script: measures the calls that it times, and keeps its sweeps short."""

import contextlib
import os
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any
from unittest import mock

import torch

from ..benchmark_plugin import BenchmarkPlugin
from ..device import HAS_TRITON
from ..events import describe_error, send, shorten
from ..identity import numbered, printable
from ..protocol import CallMeasured, ScriptOptions, StillAlive
from ..timing import Call
from .calls import TimedCall, watch, with_references
from .loading import Nothing, Script
from .sweeps import Step, Sweeps, position

# What a script's report raises when iterations are missing from its results.
GAP_ERRORS = (LookupError, ValueError, ArithmeticError)


class _Stop(BaseException):
    """Ends a script early. Scripts often catch `Exception` around a timed call."""


class Recording:
    """Rewritten code reaches `loop`, `goes_on` and `nothing`."""

    def __init__(self, plugin: BenchmarkPlugin, options: ScriptOptions, root: str, *, may_skip: bool = True) -> None:
        self.missing = None if plugin.wanted is None else set(plugin.wanted)  # A paired job's cases yet to be timed.
        self.left_out: list[tuple[str, str]] = []  # Each has a value of `Omission`, and what it concerns.
        self.sweeps = Sweeps(options.sizes if plugin.timer else 1, self._enters)
        self.loop, self.nothing = self.sweeps.loop, Nothing()
        self._plugin, self._options, self._root, self._may_skip = plugin, options, f"{root}/", may_skip
        self._ours: list[TimedCall] = []
        self._others: list[TimedCall] = []
        self._named: list[TimedCall] = []  # Those of the others that the `reference` setting names.
        self._names: Counter[str] = Counter()
        self._started: float | None = None

    def run(self, script: Script, arguments: Sequence[str]) -> None:
        """Raises what the script raises, unless a missing package or our own interference is to blame."""
        try:
            with self._hooked():
                script.run(arguments, self)
        except _Stop:
            pass
        except Exception as error:
            has_gaps = self.sweeps.has_skipped or self.left_out or not self._plugin.timer
            is_our_doing = self.nothing.is_used or (has_gaps and isinstance(error, GAP_ERRORS))
            is_in_report = self._names and not getattr(error, "kernelfarm_in_sweep", False)
            if is_our_doing and is_in_report and not self._ran_library(error):
                self._leave_out("report", describe_error(error))
            elif not self._excuse(error):
                raise

    def results(self) -> list[CallMeasured]:
        """The library's calls, each with its reference's figures. The first also says what was left out."""
        found = []
        for call, reference in with_references(self._ours, self._named or self._others):
            own = call.measured
            if reference and own.samples and (theirs := reference.measured.samples):
                names = {
                    "device_us": "reference_us",
                    "host_us": "reference_host_us",
                    "peak_bytes": "reference_peak_bytes",
                }
                samples = own.samples | {new: theirs[old] for old, new in names.items()}
                own = replace(own, samples=samples, reference=reference.measured.name)
            found.append(own)
        left_out = dict.fromkeys([*self.left_out, *(("sizes", size) for size in self.sweeps.dropped)])
        return [replace(found[0], left_out=list(left_out)), *found[1:]] if found else []

    @contextlib.contextmanager
    def _hooked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.object(self._plugin, "redirect", self._measure))
            if HAS_TRITON:
                stack.enter_context(mock.patch("triton.testing.Mark.run", lambda *a, **k: self._report(*a, **k)))
            if not self._plugin.records:
                stack.enter_context(mock.patch("builtins.open", self._discarding_writes(open)))
            if not self._plugin.timer:  # A single call at a card's size can take the interpreter hours.
                stack.callback(signal.signal, signal.SIGVTALRM, signal.signal(signal.SIGVTALRM, self._out_of_time))
                stack.callback(signal.setitimer, signal.ITIMER_VIRTUAL, 0)
                signal.setitimer(signal.ITIMER_VIRTUAL, self._options.seconds)
            yield

    def _discarding_writes(self, original: Callable[..., Any]) -> Callable[..., Any]:
        """Compile helpers run the same script at once, and would garble a file of results that it reads back."""

        def discarding(file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
            is_scripts_write = mode[0] in "wa" and self._is_own(sys._getframe(1).f_code.co_filename)
            return original(os.devnull if is_scripts_write else file, mode, *args, **options)

        return discarding

    def _report(
        self, mark: Any, show_plots: Any = False, print_data: Any = False, save_path: Any = "", *_: Any, **options: Any
    ) -> Nothing:
        """Replaces the `run` method of `triton.testing.perf_report`, which needs pandas and matplotlib."""
        options = {key: each for key, each in options.items() if key not in ("return_df", "diff_col", "save_precision")}
        benchmarks = mark.benchmarks if isinstance(mark.benchmarks, (list, tuple)) else [mark.benchmarks]
        self.sweeps.sites |= {"plots", "x", "lines"}
        for bench in benchmarks:
            rows = (x if isinstance(x, (list, tuple)) else [x] * len(bench.x_names) for x in bench.x_vals)
            sizes = [dict(zip(bench.x_names, row, strict=True)) for row in rows]
            for _plot in self.loop([bench.args or {"plot": bench.plot_name}], "plots", None):
                for size in self.loop(sizes, "x", None):
                    for line in self.loop(iter(bench.line_vals), "lines", bench.line_arg):
                        try:
                            mark.fn(**size, **{bench.line_arg: line}, **bench.args, **options)
                        except Exception:
                            if not self.goes_on("lines"):
                                raise
        return self.nothing

    def _enters(self, steps: list[Step]) -> bool:
        where = position(steps)
        if self.missing is not None:
            starts = (f"{where}, ", f"{where}: ") if where else ""
            return not self._may_skip or any(name.startswith(starts) for name in self.missing)
        self._check_budget()
        send(StillAlive())
        # A compile helper does not even prepare the inputs of a case that another helper has taken.
        return steps[-1].site not in self.sweeps.innermost or not where or self._plugin.claim(where)

    def _measure(self, described: Any, fn: Call, tags: Sequence[str]) -> CallMeasured:
        """Handles one call of a timer. `described` is the script's own function, which `fn` may wrap."""
        self.sweeps.note_timed_call()
        self._check_budget()
        call = TimedCall.of(described, self.sweeps.steps, tags, self._is_own)
        name = printable(call.measured.name)
        self._names[name] += 1
        call.measured = replace(call.measured, name=numbered(name, self._names[name]))
        is_reference = bool(call.named_by(self._options.reference))
        if self.missing is not None and call.measured.name not in self.missing:
            return call.measured
        if not is_reference and (provider := call.named_by(self._options.skip)):
            self._leave_out("provider", provider)
            return call.measured
        self.sweeps.is_paused = True
        try:
            with self._plugin.measuring():
                self._take(call, fn, is_reference)
        except Exception as error:  # If the script catches it and goes on, this is the only trace of the case.
            self._leave_out("error", f"{call.measured.name} ({type(error).__name__})")
            raise
        finally:
            self.sweeps.is_paused = False
        if self.missing is not None:
            self.missing.remove(call.measured.name)
            if not self.missing:
                raise _Stop
        return call.measured

    def _take(self, call: TimedCall, fn: Call, is_reference: bool) -> None:
        plugin, start = self._plugin, time.monotonic()
        if plugin.claim(call.measured.name):
            plugin.first_call(fn)
        self._started = (self._started or start) + time.monotonic() - start  # Compiling is not part of the budget.
        if not plugin.records:
            return
        is_ours, call.is_backward = (True, False) if self.missing else watch(fn, self._root, plugin.is_source)
        if is_ours and not is_reference:
            call.measured = plugin.observe(call.measured, fn)
            self._ours.append(call)
        elif plugin.timer:
            samples = plugin.timer.time(fn, None, plugin.rounds(is_reference=True))
            call.measured = replace(call.measured, samples=samples)
            (self._named if is_reference else self._others).append(call)

    def _check_budget(self) -> None:
        is_limited = self._plugin.timer and self.missing is None and self._ours
        if is_limited and self._started and time.monotonic() - self._started > self._options.seconds:
            self._out_of_time()

    def _out_of_time(self, *_: Any) -> None:
        self._leave_out("seconds", f"everything after {self._ours[-1].measured.name}" if self._ours else "every case")
        raise _Stop

    def goes_on(self, site: str) -> bool:
        """Whether a loop may go on after the exception that has just ended one of its iterations."""
        error: Any = sys.exc_info()[1]
        step = next((each for each in reversed(self.sweeps.steps) if each.site == site), None)
        if self.sweeps.is_paused or not step:
            return False
        # Before its first timed call, a loop over names is probably one over providers.
        if (site in self.sweeps.sites or any(label.word for label in step.labels)) and self._excuse(error):
            return True
        if site in self.sweeps.sites:
            vars(error)["kernelfarm_in_sweep"] = True
        return False

    def _excuse(self, error: Exception) -> bool:
        """Notes an error that is not the library's fault, if this is one."""
        if self._ran_library(error):
            return False
        if isinstance(error, torch.cuda.OutOfMemoryError):
            self._leave_out("error", f"{position(self.sweeps.steps)} ({type(error).__name__})")
            return True
        if not isinstance(error, ImportError):
            return False
        package = (error.name or "").partition(".")[0]
        if any(
            place.startswith(self._root)
            for place in [error.path or "", *getattr(sys.modules.get(package), "__path__", ())]
        ):
            return False
        self._leave_out("package", package or str(error))
        return True

    def _ran_library(self, error: Exception) -> bool:
        return any(
            self._plugin.is_source(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__)
        )

    def _is_own(self, file: str) -> bool:
        return file.startswith((self._root, "<")) and not self._plugin.is_source(file)

    def _leave_out(self, reason: str, what: str) -> None:
        self.left_out.append((reason, printable(shorten(what, 400, self._root[:-1]))))
