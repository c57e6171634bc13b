"""The command line. It only declares: each command loads what it needs when it runs, so `--help` answers at once."""

from typing import Annotated

import typer

from farm.cli import farming, judging, stored

app = typer.Typer(
    help="A device farm for Triton kernel libraries: did this change make any op wrong, slower or less tested?",
    epilog="Exit status: 0 pass or nothing to run, 1 regressed, 2 wrong call or bad input, 3 incomplete.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in (judging, stored, farming):
    app.add_typer(commands.app)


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
