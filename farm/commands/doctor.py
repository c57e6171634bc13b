"""`kernelfarm doctor`: tries what a run needs, and says what works."""

import contextlib
import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from farm.broker import Broker, Publisher
from farm.config import FILE_NAME
from farm.errors import BadInput
from farm.farm_config import LibraryConfig, read_farm_config
from farm.git import Repository
from farm.home import home, open_store
from farm.library import find_library
from farm.machine import card_seats, usable_python
from farm.render.summary import plain
from farm.vendor_config import known_vendors
from jobs.runner import Runner
from jobs.vendors import INTERPRETER, JobFault, Seat, find_cards, stand_ins
from results import wording


def doctor(
    *,
    repo: Path | None,
    config: Path | None,
    python: str | None,
    broker: str | None,
    as_json: bool,
    farm: Path | None = None,
) -> None:
    services = _services(farm) if farm else {}
    cards, problems = find_cards(known_vendors())
    works: dict[str, str] = {}

    def check(name: str, action: Callable[[], str]) -> None:
        try:
            works[name] = action()
        except (BadInput, JobFault) as error:
            problems.append(f"{name}: {error}")

    check("store", _store)
    check("broker", lambda: _broker(broker))
    if repo or config or Path(FILE_NAME).exists():
        check("library", lambda: _library(repo or Path(), config))
    for name, action in services.items():
        check(name, action)
    check("python", lambda: usable_python(python))
    seats = [*card_seats(cards), stand_ins()[INTERPRETER]] if "python" in works else []
    for seat in seats:
        check(
            f"{seat.device} card {seat.card.index}" if seat.card else seat.device,
            partial(_seat, seat, works["python"]),
        )

    if as_json:
        listed = [{key: getattr(card, key) for key in ("vendor", "index", "name", "memory_mib")} for card in cards]
        print(json.dumps({"cards": listed, "problems": problems, "works": works}))
        return
    lines = [f"✓ {name}: {text}" for name, text in works.items()] + [f"✗ {problem}" for problem in problems]
    if not cards:
        lines.append("No card found. The interpreter gives accuracy, coverage and counts of work, but no times.")
    print(plain("\n".join(lines)))


def _services(file: Path) -> dict[str, Callable[[], str]]:
    """A check for each outside service that the farm's file names."""
    # Imported only now: most calls need neither.
    from farm.chat import read_chats
    from farm.github.checkup import check_github

    def check_chats(library: LibraryConfig) -> str:
        services = " and ".join(chat.service for chat in read_chats(library, config.folder))
        return f"set up for {services}; nothing was sent"

    config, checks = read_farm_config(file), dict[str, Callable[[], str]]()
    for name, library in config.libraries.items():
        if library.github is not None:
            checks[f"GitHub for {name}"] = partial(check_github, library, config.folder)
        if library.announce is not None:
            checks[f"announcements for {name}"] = partial(check_chats, library)
    return checks


def _store() -> str:
    open_store().close()
    return f"opens; state is kept in {home()}"


def _broker(url: str | None) -> str:
    if url:
        Publisher(Broker(url=url, folder="", farm="doctor")).close()
    return "Redis answers" if url else "files, with nothing to set up"


def _library(folder: Path, config: Path | None) -> str:
    repository = Repository(folder)
    repository.first_parent(repository.commit("HEAD"))
    with repository.working_tree(without=home()) as edits:
        library = find_library(repository, edits, None, config)
    return f"{library.settings.name} in {repository.path / library.root}"


def _seat(seat: Seat, python: str) -> str:
    with (
        tempfile.TemporaryDirectory(prefix="kernelfarm-doctor-") as folder,
        contextlib.closing(Runner(seat, python, Path(folder))) as runner,
    ):
        return wording.environment(runner.check())
