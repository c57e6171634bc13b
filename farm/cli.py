"""The command line. It only declares: each command loads what it needs when it runs, so `--help` answers at once."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from farm.errors import BadInput

BAD_INPUT, FAULT, INTERRUPTED = 2, 3, 130

app = typer.Typer(
    help="A device farm for Triton kernel libraries: did this change make any op wrong, slower or less tested?",
    epilog="Exit status: 0 pass or nothing to run, 1 regressed, 2 wrong call or bad input, 3 incomplete.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    JUNIT = "junit"


class ExportFormat(StrEnum):
    ARCHIVE = "archive"
    CSV = "csv"


Repo = Annotated[Path | None, typer.Option(help="The library's folder. Default: the current one.", metavar="DIR")]
Config = Annotated[
    Path | None, typer.Option(help="Settings. Default: the base's kernelfarm.toml, else the head's.", metavar="FILE")
]
Python = Annotated[
    str | None,
    typer.Option(
        help="The library's Python. Default: the one on PATH if it has torch, else Kernelfarm's.", metavar="PATH"
    ),
]
Devices = Annotated[
    list[str] | None,
    typer.Option(
        "--device",
        help="A vendor, interpreter, or interpreter-VENDOR; repeatable. Default: the cards found, else interpreter.",
        metavar="NAME",
    ),
]
BrokerUrl = Annotated[
    str | None, typer.Option(envvar="KERNELFARM_BROKER", help="A Redis URL. Default: a broker of files.", metavar="URL")
]
Revision = Annotated[str, typer.Argument(metavar="REV", help="The commit to judge.")]
Base = Annotated[
    str | None, typer.Option(help="Judge against the merge base with this. Default: the first parent.", metavar="REV")
]
WorkingTree = Annotated[bool, typer.Option("--working-tree", help="Judge uncommitted edits against HEAD.")]
Ops = Annotated[
    str | None, typer.Option(help="Ops to run, or all. Default: those the change can affect.", metavar="A,B")
]
Budget = Annotated[
    float | None,
    typer.Option(min=0.001, help="A device's time for the selected ops. Default: the settings'.", metavar="SECONDS"),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Port = Annotated[
    int | None,
    typer.Option(min=1, max=65535, help="The dashboard's port. Default: the first free one from 8501.", metavar="N"),
]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"kernelfarm {version('kernelfarm')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    port: Port = None,
    serve: Annotated[bool, typer.Option(help="Serve the dashboard afterwards.")] = True,
    device: Annotated[
        list[str] | None,
        typer.Option(
            help="Repeatable. Default: the cards found, and a stand-in for each other vendor.", metavar="NAME"
        ),
    ] = None,
    python: Python = None,
    broker: BrokerUrl = None,
) -> None:
    """Judge a short history of a small library, then serve the dashboard."""
    with _handled():
        from farm.commands.demo import demo

        raise typer.Exit(demo(port=port, serve=serve, devices=device or [], python=python, broker=broker))


@app.command()
def init(
    repo: Repo = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a kernelfarm.toml from what the library's folder holds."""
    with _handled():
        from farm.commands.init import init

        init(repo or Path(), force=force)


@app.command()
def doctor(
    repo: Repo = None, config: Config = None, python: Python = None, broker: BrokerUrl = None, as_json: Json = False
) -> None:
    """Say what this machine can run, and what is wrong."""
    with _handled(as_json):
        from farm.commands.doctor import doctor

        doctor(repo=repo, config=config, python=python, broker=broker, as_json=as_json)


@app.command()
def plan(
    revision: Revision = "HEAD",
    base: Base = None,
    working_tree: WorkingTree = False,
    repo: Repo = None,
    config: Config = None,
    ops: Ops = None,
    device: Devices = None,
    budget: Budget = None,
    python: Annotated[str | None, typer.Option(hidden=True)] = None,  # Unused, but then a call of `run` works as it is.
    as_json: Json = False,
) -> None:
    """Say which ops would run on which device, and why. Needs no device."""
    with _handled(as_json):
        from farm.commands.plan import plan
        from farm.request import Request

        request = Request(
            revision=revision, base=base, working_tree=working_tree, config=config, ops=ops, budget=budget
        )
        plan(request, repo=repo, devices=device or [], as_json=as_json)


@app.command()
def run(
    revision: Revision = "HEAD",
    base: Base = None,
    working_tree: WorkingTree = False,
    repo: Repo = None,
    config: Config = None,
    ops: Ops = None,
    device: Devices = None,
    jobs: Annotated[
        str | None, typer.Option(help="Of accuracy, coverage, performance. Default: all.", metavar="A,B")
    ] = None,
    case: Annotated[
        list[str] | None, typer.Option(help="Only this case, as a finding names it; repeatable.", metavar="ID")
    ] = None,
    budget: Budget = None,
    cold: Annotated[bool, typer.Option("--cold", help="Start every job with empty compile and tuning caches.")] = False,
    python: Python = None,
    broker: BrokerUrl = None,
    as_json: Json = False,
) -> None:
    """Judge a commit against its base."""
    with _handled(as_json):
        from farm.commands.run import run
        from farm.request import Request

        request = Request(
            revision=revision,
            base=base,
            working_tree=working_tree,
            config=config,
            ops=ops,
            jobs=jobs,
            cases=tuple(case or ()),
            cold=cold,
            budget=budget,
        )
        raise typer.Exit(run(request, repo=repo, devices=device or [], python=python, broker=broker, as_json=as_json))


@app.command()
def report(
    revision: Annotated[
        str | None, typer.Argument(metavar="REV", help="A commit that was run. Default: the latest run.")
    ] = None,
    format: Annotated[Format, typer.Option(help="How to print it.")] = Format.TEXT,
    repo: Repo = None,
    run: Annotated[int | None, typer.Option(min=1, max=2**31 - 1, help="A run by its number.", metavar="N")] = None,
    logs: Annotated[bool, typer.Option("--logs", help="Print the jobs' output instead.")] = False,
    as_json: Json = False,
) -> None:
    """Print a stored run."""
    format = Format.JSON if as_json else format
    with _handled(format is Format.JSON):
        from farm.commands.report import report

        raise typer.Exit(report(revision, number=run, repo=repo, format=format, logs=logs))


@app.command("import")
def import_(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Result files, folders or tar.gz archives.")],
    library: Annotated[
        str | None, typer.Option(help="Default: an export's own, else flaggems.", metavar="NAME")
    ] = None,
    device: Annotated[str | None, typer.Option(help="For files that name none.", metavar="NAME")] = None,
    commit: Annotated[str | None, typer.Option(help="For files that name none.", metavar="SHA")] = None,
    as_json: Json = False,
) -> None:
    """Store results from FlagGems' files, or restore an export."""
    with _handled(as_json):
        from farm.commands.exchange import import_files

        raise typer.Exit(import_files(files, library=library, device=device, commit=commit, as_json=as_json))


@app.command()
def export(
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Default: standard output.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The same as FILE.", metavar="FILE")] = None,
    format: Annotated[ExportFormat | None, typer.Option(help="Default: csv for a FILE named so, else archive.")] = None,
    library: Annotated[str | None, typer.Option(help="Default: all.", metavar="NAME")] = None,
) -> None:
    """Write the stored results as an archive that import restores, or as CSV."""
    with _handled():
        from farm.commands.exchange import export

        export(file or output, format=format, library=library)


@app.command()
def dashboard(port: Port = None) -> None:
    """Serve the dashboard of the stored runs, on loopback."""
    with _handled():
        from farm.commands.dashboard import dashboard

        dashboard(port)


@contextlib.contextmanager
def _handled(as_json: bool = False) -> Iterator[None]:
    """Gives every way of ending its own exit status. Python's 1 for an exception would read as "regressed"."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # Leaves `nohup` in force.
            signal.signal(number, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        yield
    except typer.Exit:
        raise
    except BrokenPipeError:  # The reader has seen enough, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(128 + signal.SIGPIPE) from None
    except KeyboardInterrupt:
        _fail("interrupted", INTERRUPTED, as_json)
    except BadInput as error:
        _fail(str(error), BAD_INPUT, as_json)
    except Exception as error:
        if os.environ.get("KERNELFARM_DEBUG"):
            raise
        _fail(f"{type(error).__name__}: {error}\nKERNELFARM_DEBUG=1 shows where this came from.", FAULT, as_json)


def _fail(message: str, status: int, as_json: bool) -> None:
    from farm.render.summary import plain

    print(f"kernelfarm: {plain(message)}", file=sys.stderr)
    if as_json:
        print(json.dumps({"error": message}))
    raise typer.Exit(status)
