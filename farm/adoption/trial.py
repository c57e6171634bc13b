"""Imports a library and collects its tests as a job would, without running any. `init` and `doctor` report on it."""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from farm.config.home import home
from farm.git.discovery import find_library
from farm.git.layout import Layout
from farm.git.overlay import library_files
from farm.git.repository import Files, Repository
from jobs.faults import JobFault
from jobs.machines.vendors import Slot
from jobs.probe.ops import TEST_FILE, final_names, op_of_file
from jobs.runner import Runner
from results.model.cases import Try
from results.model.grouping import group_values
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.settings import Settings, is_inside
from results.model.tasks import Lease, Task, TreeEntry
from results.rules.completeness import NO_CARD
from results.wording import count, some

# A frame in the library's own files, whose paths are relative, as Python or pytest prints it.
OWN_FRAME = re.compile(r'^(?:  File ")?(?!\.\./)([^\s/<"][^":\n]*\.py)(?:", line |:)(\d+)', re.MULTILINE)
ON_CUDA = re.compile(rb"""\bdevice\s*=\s*f?["']cuda[^"']*["'](?! if)|\.cuda\(\)""")


@dataclass(frozen=True, kw_only=True)
class Trial:
    device: str
    cases: int
    ops: list[str]
    failures: list[Try]  # The imports that failed.
    without_cases: list[str]  # Ops whose test files import, but have no case here or skip themselves as a whole.
    needing_card: list[str]  # Under the interpreter: the test files that put their tensors on a GPU.

    @property
    def summary(self) -> str:
        return f"{count(self.cases, 'test case')} of {count(len(self.ops), 'op')} collected on {self.device}"

    @property
    def problems(self) -> Iterator[str]:
        """One for each exception, with the last of the library's lines that led to it."""
        for message, failures in group_values((each.message, each) for each in self.failures).items():
            files = ["the library" if each.case.file == "." else each.case.file for each in failures]
            place = "".join(f" (at {file}:{line})" for file, line in OWN_FRAME.findall(failures[0].detail)[-1:])
            yield f"{some(files, 3)} cannot be imported: {message}{place}"
        if not (self.cases or self.failures):
            yield f"pytest finds no test case on {self.device}"

    @property
    def limits(self) -> Iterator[str]:
        """What runs on this device will not be able to judge."""
        if self.without_cases:
            yield f"These ops have no test case here, as when a file skips itself: {some(self.without_cases)}."
        if any(NO_CARD.search(each.message) for each in self.failures):
            yield "Importing needs a card. Without one, `run --device compile-sm90` checks that the kernels compile."
        elif files := self.needing_card:
            yield f"Tests that name the device cuda need a card. They are in {some(files, 3)}."


def try_library(repository: Repository, config: Path | None, slot: Slot, python: str) -> Trial:
    """Tries the working tree. Raises `BadInput` for unusable settings, and `JobFault` for an unusable device."""
    results = Results()

    def report(batch: Results) -> None:
        results.extend(batch)
        if batch.expected:
            raise _Collected

    with repository.working_tree(without=home()) as snapshot:
        library = find_library(repository, snapshot, None, config)
        settings = replace(library.settings, processes=1, share_imports=False)
        lease = Lease(job=1, attempt=1, root=library.root, settings=settings, task=Task(kind=JobKind.ACCURACY))
        with (
            tempfile.TemporaryDirectory(prefix="kernelfarm-trial-") as folder,
            contextlib.closing(Runner(slot, python, Path(folder))) as runner,
            contextlib.suppress(_Collected),
        ):
            runner.run(lease, _Snapshot(repository, snapshot.tree), report)
        tests = _test_files(library_files(repository, snapshot.tree, library.root), settings)
        texts = {} if slot.card else repository.blobs(list(set(tests.values())))
    by_file = map(op_of_file, tests if settings.ops == "file" else ())
    named = set(final_names(by_file, settings.op_names, settings.ignore_ops))
    last_tries = {each.case.id: each for each in results.tries}
    failures = [each for each in last_tries.values() if each.outcome.is_bad]
    missing = named.difference(results.suite_ops, *(each.case.ops for each in failures)) if results.expected else ()
    return Trial(
        device=slot.device,
        cases=results.expected,
        ops=results.suite_ops,
        failures=failures,
        without_cases=sorted(missing),
        needing_card=[path for path, blob in tests.items() if ON_CUDA.search(texts.get(blob, b""))],
    )


def _test_files(files: Files, settings: Settings) -> dict[str, str]:
    """The blob of each test file."""
    layout = Layout(settings)
    tests = (path for path in files if TEST_FILE.search(path) and is_inside(path, settings.tests))
    return {path: files[path].blob for path in tests if not layout.is_benchmark(path)}


class _Collected(JobFault):
    """Ends the job once it has announced its cases."""


@dataclass
class _Snapshot:
    repository: Repository
    name: str

    def tree(self, *, base: bool = False) -> list[TreeEntry]:
        return list(self.repository.files(self.name).values())

    def blobs(self, names: list[str]) -> Iterable[tuple[str, bytes]]:
        return self.repository.blobs(names).items()
