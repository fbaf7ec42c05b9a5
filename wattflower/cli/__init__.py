"""The `wattflower` command. Commands import their dependencies lazily, to keep `--help` fast."""

import sys
from typing import Any

import click
import typer
from typer.core import TyperGroup

import wattflower
from wattflower.cli import comparisons, host, inference, plugins, recommendations, runs
from wattflower.errors import InputError, WattflowerError, escape_text
from wattflower.system.forking import allow_forking
from wattflower.system.teardown import skip_teardown


class _EscapingGroup(TyperGroup):
    """Click prints surplus arguments unescaped, and a shell glob can put any file name there."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            raise click.UsageError(escape_text(error.format_message()), error.ctx) from error


app = typer.Typer(
    cls=_EscapingGroup,
    help=wattflower.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (recommendations, runs, comparisons, inference, plugins, host):
    app.add_typer(module.app)


def main() -> None:
    try:
        app()
    except WattflowerError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)


def run_process() -> None:
    """The entry point of a process that runs nothing but `main`."""
    allow_forking()
    with skip_teardown():
        main()
