"""Check what this machine can run, and report what is wrong with it."""

import contextlib
import json
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from farm.adoption.trial import try_library
from farm.cli.common import options
from farm.cli.common.options import option
from farm.config.farm_file import LibraryConfig, read_farm_config
from farm.config.home import home, open_store
from farm.config.library_file import FILE_NAME
from farm.config.vendor_tables import known_vendors
from farm.errors import BadInput
from farm.git.discovery import find_library
from farm.git.repository import Repository
from farm.queue.broker import Broker, JobPublisher
from farm.render.summary import plain
from farm.worker.machine import card_slots, usable_python
from jobs.faults import JobFault
from jobs.machines.cards import find_cards
from jobs.machines.vendors import INTERPRETER, Slot, compile_slots, stand_ins
from jobs.runner import Runner
from results import wording


def doctor(
    repo: options.Repo = None,
    config: options.Config = None,
    python: options.Python = None,
    broker: options.BrokerUrl = None,
    farm: Annotated[Path | None, option("Also check the outside services that this farm.toml names.", "FILE")] = None,
    as_json: options.Json = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if there is a problem.")] = False,
) -> int:
    services = _services(farm) if farm else {}
    cards, problems = find_cards(known_vendors())
    works: dict[str, str] = {}

    def check(name: str, action: Callable[[], str]) -> None:
        try:
            if text := action():
                works[name] = text
        except (BadInput, JobFault) as error:
            problems.append(f"{name}: {error}")

    check("store", _store)
    check("broker", lambda: _broker(broker))
    if repo or config or Path(FILE_NAME).exists():
        check("library", lambda: _library(repo or Path(), config))
    for name, action in services.items():
        check(name, action)
    check("python", lambda: usable_python(python))
    slots = [*card_slots(cards), stand_ins()[INTERPRETER]] if "python" in works else []
    usable = []
    for slot in slots:
        name = f"{slot.device} card {slot.card.index}" if slot.card else slot.device
        name += f" ({slot.card.uuid})" if slot.card and slot.card.parent else ""  # MIG instances share an index.
        check(name, partial(_slot, slot, works["python"]))
        usable += [slot] if name in works else []
    targets = _targets(works["python"]) if "python" in works else {}
    works |= {device: text for device, (can, text) in targets.items() if can}
    limits = [f"{device}: {text}" for device, (can, text) in targets.items() if not can]

    def collect(slot: Slot) -> str:
        trial = try_library(Repository(repo or Path()), config, slot, works["python"])
        limits.extend(trial.limits)
        problems.extend(f"tests: {problem}" for problem in trial.problems)
        return trial.summary if trial.cases else ""

    if "library" in works and usable:
        check("tests", partial(collect, usable[0]))

    if as_json:
        listed = [{key: getattr(card, key) for key in ("vendor", "index", "name", "memory_mib")} for card in cards]
        print(json.dumps({"cards": listed, "problems": problems, "works": works, "limits": limits}))
    else:
        lines = [f"✓ {name}: {text}" for name, text in works.items()] + [f"✗ {problem}" for problem in problems]
        lines += [f"– {limit}" for limit in limits]
        if not cards:
            lines.append("No card found. The interpreter gives accuracy, coverage and counts of work, but no times.")
        print(plain("\n".join(lines)))
    return 1 if strict and problems else 0


def _services(file: Path) -> dict[str, Callable[[], str]]:
    """Returns a check for each outside service that the farm's file names."""
    # These are slow to import, and most calls do not need them.
    from farm.integrations.chat import read_chats
    from farm.integrations.github.checkup import check_github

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
        JobPublisher(Broker(url=url, folder="", farm="doctor")).close()
    return "Redis answers" if url else "uses local files, so there is nothing to set up"


def _library(folder: Path, config: Path | None) -> str:
    repository = Repository(folder)
    repository.first_parent(repository.commit("HEAD"))
    with repository.working_tree(without=home()) as snapshot:
        library = find_library(repository, snapshot, None, config)
    return f"{library.settings.name} in {repository.path / library.root}"


def _targets(python: str) -> dict[str, tuple[bool, str]]:
    """Says of each compile-only device whether it works. Few builds of Triton have every backend, so none has to."""

    def attempt(slot: Slot) -> tuple[bool, str]:
        try:
            return True, _slot(slot, python)
        except JobFault as error:
            return False, str(error)

    slots = compile_slots(known_vendors())
    with ThreadPoolExecutor() as threads:
        return dict(zip(slots, threads.map(attempt, slots.values()), strict=True))


def _slot(slot: Slot, python: str) -> str:
    with (
        tempfile.TemporaryDirectory(prefix="kernelfarm-doctor-") as folder,
        contextlib.closing(Runner(slot, python, Path(folder))) as runner,
    ):
        return wording.environment(runner.check())
