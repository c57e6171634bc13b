"""Write a kernelfarm.toml for a library, guessed from its files, and check it by collecting the tests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from farm.adoption.guess import guess
from farm.adoption.trial import try_library
from farm.cli.common import options
from farm.config import library_file
from farm.errors import BadInput
from farm.git.repository import Repository
from farm.render.summary import plain
from farm.worker.machine import find_slots, usable_python
from jobs.faults import JobFault
from results.model.settings import Settings
from results.wording import some

NATIVE_SOURCES = (".cc", ".cpp", ".cu", ".hip")


def init(
    repo: options.Repo = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing kernelfarm.toml.")] = False,
    python: options.Python = None,
    no_check: Annotated[bool, typer.Option("--no-check", help="Do not import the library to check the guess.")] = False,
) -> None:
    folder = repo or Path()
    repository = Repository(folder)
    target = folder.resolve() / library_file.FILE_NAME
    if target.exists() and not force:
        raise BadInput(f"{target} exists already. --force replaces it.")
    listed = repository.text("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    prefix = f"{repository.prefix}/" if repository.prefix else ""
    files = [path.removeprefix(prefix) for path in listed if path and path.startswith(prefix)]
    text = guess(target.parent, files)
    settings = library_file.parse(text.encode(), "the guessed settings")
    try:
        target.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"cannot write {target}: {error.strerror}") from error
    print(plain(f"Wrote {target}:\n\n{text}"), flush=True)
    lines = [] if no_check else _check(repository, target, python)
    lines += [f"– {limit}" for limit in _limits(settings, files)]
    print(plain("\n".join([*lines, "Check the file, then judge the last commit with `kernelfarm run`."])))


def _check(repository: Repository, file: Path, python: str | None) -> list[str]:
    try:
        slots, missing = find_slots([])
        if not slots:
            raise BadInput(missing[0])
        trial = try_library(repository, file, slots[0], usable_python(python))
    except (BadInput, JobFault) as error:
        return [f"✗ The guess could not be checked: {error}"]
    found = [f"✓ {trial.summary}: {some(trial.ops, 8)}"] if trial.cases else []
    return [*found, *(f"✗ {problem}" for problem in trial.problems), *(f"– {limit}" for limit in trial.limits)]


def _limits(settings: Settings, files: list[str]) -> Iterator[str]:
    if settings.ignore_ops:
        yield f"These will not run, as almost any kernel's change would select them: {some(settings.ignore_ops, 12)}."
    native = sorted({path.partition("/")[0] for path in files if path.endswith(NATIVE_SOURCES)})
    if native and not settings.build:
        yield f"The C++ or CUDA code in {some(native)} is not built, so its changes will not be judged. See `build`."
    if not settings.benchmarks:
        yield "No benchmarks were found, so speed and memory will not be judged."
