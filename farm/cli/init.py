"""Write a kernelfarm.toml for a library, guessed from its files."""

from pathlib import Path
from typing import Annotated

import typer

from farm.adoption.guess import guess
from farm.cli.common import options
from farm.config import library_file
from farm.errors import BadInput
from farm.git.repository import Repository


def init(
    repo: options.Repo = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing kernelfarm.toml.")] = False,
) -> None:
    folder = repo or Path()
    repository = Repository(folder)
    target = folder.resolve() / library_file.FILE_NAME
    if target.exists() and not force:
        raise BadInput(f"{target} exists already. --force replaces it.")
    listed = repository.text("ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    prefix = f"{repository.prefix}/" if repository.prefix else ""
    text = guess(target.parent, [path.removeprefix(prefix) for path in listed if path and path.startswith(prefix)])
    library_file.parse(text.encode(), "the guessed settings")
    try:
        target.write_text(text, encoding="utf-8")
    except OSError as error:
        raise BadInput(f"cannot write {target}: {error.strerror}") from error
    print(f"Wrote {target}:\n\n{text}\nCheck it, then judge the last commit with `kernelfarm run`.")
