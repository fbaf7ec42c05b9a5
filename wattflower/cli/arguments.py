"""Arguments, options and imports that several commands share."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from wattflower.system.garbage_collection import freeze_imports

# These are epilogs, since typer 0.20 does not show an argument's help under click 8.5.
CONFIG_HELP = "CONFIG is a preset name, a TOML file or a run directory."
DIRECTORY_HELP = "DIR is the directory of a run, a comparison or a recommendation."

# Typer does not resolve `type` aliases.
Config = Annotated[str, Argument()]
Directory = Annotated[Path, Argument(metavar="DIR")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a config key, such as strategy.name=cl."),
]
OutputPath = Annotated[
    Path | None, Option(metavar="DIR", help="A new or empty directory. Default: one under runs/.")
]
JobCount = Annotated[
    int | None,
    Option(metavar="N", help="Number of parallel runs. Default: as many as are safe and faster."),
]


@cache
def preload_api() -> None:
    with freeze_imports():
        import_module("wattflower.api")


def parse_overrides(overrides: list[str] | None) -> dict[str, Any]:
    from wattflower.config.overrides import parse_settings

    return parse_settings(overrides or [])
