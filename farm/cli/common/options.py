"""The options and arguments that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

LOCAL_SERVER = "http://127.0.0.1:8500"


def option(help: str, metavar: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, **more)


Revision = Annotated[str, typer.Argument(metavar="REV", help="The commit to judge.")]
Base = Annotated[str | None, option("Compare with the merge base with REV. Default: the first parent.", "REV")]
WorkingTree = Annotated[bool, typer.Option("--working-tree", help="Compare the uncommitted changes with HEAD.")]
Repo = Annotated[Path | None, option("The library's folder. Default: the current folder.", "DIR")]
Config = Annotated[Path | None, option("A settings file. Default: the base's kernelfarm.toml, or the head's.", "FILE")]
Python = Annotated[
    str | None, option("The library's Python. Default: the one on PATH if it has torch, or else Kernelfarm's.", "PATH")
]
DEVICE_HELP = "A vendor's name, interpreter, interpreter-VENDOR, or compile-TARGET. May be repeated."
Devices = Annotated[
    list[str] | None, option(f"{DEVICE_HELP} Default: the cards found, or else the interpreter.", "NAME", "--device")
]
Ops = Annotated[
    str | None,
    option("The ops to run, or 'all'. Write 'all,' for an op named all. Default: those the change can affect.", "A,B"),
]
Cases = Annotated[
    list[str] | None,
    option("Run only this test case, by the id that a finding shows. May be repeated.", "ID", "--case"),
]
Budget = Annotated[
    float | None,
    option("How long each device may spend on the selected ops. Default: the `budget` setting.", "SECONDS", min=0.001),
]
BrokerUrl = Annotated[
    str | None, option("A Redis URL. Default: a broker that uses local files.", "URL", envvar="KERNELFARM_BROKER")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Port = Annotated[
    int | None, option("The dashboard's port. Default: the first free one from 8501.", "N", min=1, max=65535)
]
Server = Annotated[str | None, option("The farm to use. Default: this machine.", "URL", envvar="KERNELFARM_SERVER")]
RequiredServer = Annotated[str, option("The farm to use.", "URL", "--server", envvar="KERNELFARM_SERVER")]
Library = Annotated[str | None, option("The library's name, if the farm serves several.", "NAME")]
StoredLibrary = Annotated[str | None, option("The library. Default: the one run last, or a farm's only one.", "NAME")]
Reason = Annotated[str, option("The reason for this decision, which is stored with it.", "TEXT")]
SubmissionNumber = Annotated[
    int, typer.Argument(min=1, max=2**31 - 1, metavar="N", help="The submission's number, as `status` lists it.")
]


def reproducing(repo: Path | None, config: Path | None, python: str | None) -> tuple[str, ...]:
    """Returns the options that a finding's command needs in order to reproduce it."""
    given = {"--repo": repo and repo.resolve(), "--config": config and config.resolve(), "--python": python}
    return tuple(word for flag, value in given.items() if value for word in (flag, str(value)))
