"""The `symtile` command."""

import sys
from typing import Annotated

import typer

from symtile.cli.bench import bench
from symtile.cli.compile import compile_file
from symtile.cli.demo import demo
from symtile.cli.run import run
from symtile.errors import Error
from symtile.resources import version

app = typer.Typer(
    name="symtile",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command("demo")(demo)
app.command("run", context_settings={"allow_interspersed_args": False})(run)
app.command("compile")(compile_file)
app.command("bench")(bench)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"symtile {version()}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """GPU kernels that compute and communicate."""


def main() -> None:
    try:
        app(prog_name="symtile")
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
