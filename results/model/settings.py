"""A library's settings from its `kernelfarm.toml`, and how two commits' settings differ.

Each setting is annotated with its syntax in the file: either a `Literal` of its choices, or a name from `SYNTAXES` in
farm/config/library_file.py, which validates it. To add a setting, add a field here.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from results.model.replays import ALL, CHECKS

HOW_OFTEN = ("never", "sweeps", "changes", "always")

Paths = Annotated[tuple[str, ...], "paths"]
Patterns = Annotated[tuple[str, ...], "patterns"]  # A pattern that starts with ! is an exception to all the others.
Texts = Annotated[tuple[str, ...], "texts"]


@dataclass(frozen=True, kw_only=True)
class Conformance:
    """How to call the library's ops in order to check them against torch's. Either `module` or `context` is set."""

    # A module that has a function for each op, with torch's signature.
    module: Annotated[str | None, "dotted name"] = None
    # A context manager inside which torch's own functions run the library's ops.
    context: Annotated[str | None, "dotted name"] = None
    # The torch functions that an op implements, where its name does not say. An empty list turns off its checks.
    ops: Annotated[tuple[tuple[str, tuple[str, ...]], ...], "torch names by op"] = ()
    # Which runs include the checks. Cases that a run names explicitly are always checked.
    # With "changes", sweeps check everything, and other runs make spot checks within `seconds`.
    when: Annotated[str, Literal[HOW_OFTEN]] = "changes"
    seconds: Annotated[float, "seconds"] = 2  # For one run on one device, by estimate.


@dataclass(frozen=True, kw_only=True)
class Replay:
    """How the calls that tests make are replayed. The checks need no settings."""

    off: Annotated[tuple[str, ...], "replay checks"] = ()  # Checks that are turned off for every op.
    off_for: Annotated[tuple[tuple[str, tuple[str, ...]], ...], "replay checks by op"] = ()
    seconds: Annotated[float, "seconds"] = 10  # For one call, on one device.
    ops: Annotated[int, "op count"] = 20  # The most ops that a run other than a sweep checks.
    # The size that the `huge` variation exceeds. By default it is 2**31 on a card, and the interpreter leaves it out.
    huge: Annotated[int | None, "element count"] = None

    def checks(self, op: str) -> list[str]:
        """The checks that are turned on for this op."""
        off = {*self.off, *dict(self.off_for).get(op, ())}
        return [] if ALL in off else [check for check in CHECKS if check not in (*off, ALL)]


@dataclass(frozen=True, kw_only=True)
class Scripts:
    """How benchmark scripts are run. They need no settings."""

    # For each op, command lines that start with a script's path. A script named here runs only in these ways.
    commands: Annotated[tuple[tuple[str, tuple[str, ...]], ...], "commands by op"] = ()
    reference: Texts = ()  # Patterns for the reference's provider. By default it is one that never enters the library.
    skip: Texts = ("*compile*",)  # Patterns for providers that are not timed. torch.compile takes long to start.
    sizes: Annotated[int, "op count"] = 3  # The most sizes that one sweep keeps.
    seconds: Annotated[float, "seconds"] = 60  # For one run of a script.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A library's `kernelfarm.toml`. Paths are relative to the library's root."""

    name: Annotated[str, "name"]
    source: Paths  # The code under test.
    tests: Paths  # The accuracy suites.
    benchmarks: Paths = ()  # The performance suites.
    ops: Annotated[str, Literal["marker", "file"]] = "marker"  # Where the name of a test case's op comes from.
    timeout: Annotated[float, "seconds"] = 300  # For one test case.
    ignore_markers: Texts = ()  # pytest markers that are not names of ops.
    # Each op with patterns for the other names that markers or files give it. This renames ops, and merges them.
    op_names: Annotated[tuple[tuple[str, tuple[str, ...]], ...], "patterns by op"] = ()
    ignore_ops: Texts = ()  # Patterns for the ops whose tests and benchmarks never run.
    # Kinds of finding that make the verdict "regressed", although by default they only warn.
    fail_on: Annotated[tuple[str, ...], "warning kinds"] = ()
    test_args: Texts = ()  # Extra pytest options for `tests`.
    plain_ops: Texts = ()  # Ops whose tests run without `test_args`.
    benchmark_args: Texts = ()  # Extra pytest options for `benchmarks`.
    # Environment variables for the library's processes. {vendor} and {cache} are filled in.
    env: Annotated[tuple[tuple[str, str], ...], "variables"] = ()
    # With "reference-first", calls of do_bench come in pairs: the first times torch, and the second times the op.
    do_bench: Annotated[str, Literal["alone", "reference-first"]] = "alone"
    # Processes for accuracy and coverage on one card. The default is as many as cores and memory allow.
    processes: Annotated[int | None, "process count"] = None
    budget: Annotated[float | None, "seconds"] = None  # How much of a device's time a plan may take.
    ignore: Patterns = ()  # Files whose changes select no op.
    vendor_folder: Annotated[str | None, "vendor path"] = None  # Each vendor's folder, with {vendor} for its name.
    vendor_defaults: Patterns = ()  # Files in a vendor's folder that every vendor uses.
    preset: Annotated[str | None, "preset name"] = None
    least_change: Annotated[float, "fraction"] = 0.02  # The smallest relative change of a time that counts.
    # After this much paired timing of one op on one device, no further round of measurement starts.
    timing_budget: Annotated[float, "seconds"] = 180
    same_code: Annotated[bool, "flag"] = True  # Skip comparing a case that runs the same code on head and base.
    share_imports: Annotated[bool, "flag"] = True  # Import the library once, and fork the processes that run cases.
    conformance: Annotated[Conformance | None, "conformance table"] = None
    build: Annotated[str | None, "command"] = None  # A shell command that makes files for the checkout.
    build_inputs: Patterns = ()  # The files that it needs, besides those that it names. By default all.
    build_timeout: Annotated[float, "seconds"] = 1800
    comparators: Annotated[tuple[str, ...], "function names"] = ()  # The library's own comparison helpers.
    replay: Annotated[Replay, "replay table"] = Replay()
    scripts: Annotated[Scripts, "scripts table"] = Scripts()


def selection_entries(settings: Settings) -> set[str]:
    """The entries that can keep later commits from being tested, written as a finding quotes them."""
    conformance = settings.conformance or Conformance(when="never")
    unchecked = (_unchecked_entry(op) for op, names in conformance.ops if not names)
    ignored = {*map(ignore_entry, settings.ignore), *map(ignore_ops_entry, settings.ignore_ops)}
    return {*ignored, _when_entry(conformance), _seconds_entry(conformance), *unchecked, *replay_entries(settings)}


def replay_entries(settings: Settings) -> dict[str, tuple[str, ...]]:
    """The entries that turn a replayed check off. Each comes with the ops it affects; none means all."""
    for_all = {f'replay.off = ["{check}"]': () for check in settings.replay.off}
    own = ((op, check) for op, checks in settings.replay.off_for for check in checks)
    return for_all | {f'replay.off_for.{op} = ["{check}"]': (op,) for op, check in own}


def ignore_entry(pattern: str) -> str:
    return f'ignore = ["{pattern}"]'


def ignore_ops_entry(pattern: str) -> str:
    return f'ignore_ops = ["{pattern}"]'


def fewer_conformance_checks(before: Settings, after: Settings) -> Iterator[tuple[str, tuple[str, ...]]]:
    """The entries of `after` that check less than `before`. Each comes with the ops it affects; none means all."""
    then, now = (settings.conformance or Conformance(when="never") for settings in (before, after))
    if HOW_OFTEN.index(now.when) < HOW_OFTEN.index(then.when):
        yield _when_entry(now), ()
    elif then.when != "never":
        yield from ((_unchecked_entry(op), (op,)) for op, names in set(now.ops) - set(then.ops) if not names)
        if now.when == then.when == "changes" and now.seconds < then.seconds:
            yield _seconds_entry(now), ()


def _when_entry(conformance: Conformance) -> str:
    return f'conformance.when = "{conformance.when}"'


def _seconds_entry(conformance: Conformance) -> str:
    return f"conformance.seconds = {conformance.seconds:g}"


def _unchecked_entry(op: str) -> str:
    return f"conformance.ops.{op} = []"


def named_by_build(settings: Settings) -> list[str]:
    """The words of the build command that may be paths, like `tools/build.sh` in `sh ./tools/build.sh`."""
    return [posixpath.normpath(word) for word in re.findall(r"[\w./+-]+", settings.build or "")]


def is_build_input(path: str, settings: Settings) -> bool:
    if not (settings.build and settings.build_inputs):
        return bool(settings.build)
    return matches_patterns(path, settings.build_inputs) or (
        path in settings.build and path in named_by_build(settings)
    )


def moved_path(path: str, before: Settings, after: Settings) -> str:
    """The new path of a file whose package has moved, for example from `mylib` to `src/mylib`."""
    if path.startswith("!"):
        return f"!{moved_path(path[1:], before, after)}"
    for old in set(before.source) - set(after.source):
        for new in after.source:
            if posixpath.basename(old) == posixpath.basename(new) and f"{path}/".startswith(f"{old}/"):
                return new + path.removeprefix(old)
    return path


def matches_patterns(path: str, patterns: Iterable[str]) -> bool:
    """Whether one of the patterns matches the path, and none of the exceptions does."""
    bare = {pattern: pattern.removeprefix("!") for pattern in patterns}
    matching = [pattern for pattern, own in bare.items() if is_inside(path, [own]) or fnmatchcase(path, own)]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def is_inside(path: str, places: Iterable[str]) -> bool:
    """Whether a path is one of these files or folders, or is inside one of the folders."""
    return any(place in (".", path) or path.startswith(f"{place}/") for place in places)
