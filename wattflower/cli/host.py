"""Commands for the local host."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer, echo

import wattflower
from wattflower.cli.arguments import CONFIG_HELP, Config, Overrides, parse_overrides
from wattflower.errors import escape_text

app = Typer()


@app.command("meters")
def show_meters() -> None:
    """Show this host's energy meters with their current power, or why they are unavailable."""
    from wattflower.meters.sampler import measure_live_power

    power = measure_live_power()
    for zone, watts in power.watts.items():
        sampled = " (sampled)" if zone.sampled else ""
        excluded = "" if zone.counted else " (excluded from totals)"
        echo(f"{zone.name:<28}{watts:8.1f} W{sampled}{excluded}")
    for reason in power.missing:
        echo(reason)


@app.command(epilog=CONFIG_HELP)
def calibrate(
    config: Config = "demo",
    overrides: Overrides = None,
    out: Annotated[Path, Option(metavar="FILE", help="A new file.")] = Path("device.toml"),
    seconds: Annotated[float | None, Option(help="Total timing, by default 60.")] = None,
    watts: Annotated[float | None, Option(help="Power while training, if not metered.")] = None,
    idle_watts: Annotated[float | None, Option(help="Idle power, if not metered.")] = None,
    battery_joules: Annotated[float | None, Option(help="Battery capacity.")] = None,
    measurements: Annotated[
        Path | None, Option(metavar="FILE", help="Fit this CSV of timed steps instead.")
    ] = None,
) -> None:
    """Fit the cost model to this host or to measurements, and write a device file."""
    from wattflower.config.options import resolve_path

    wattflower.calibrate(
        config,
        parse_overrides(overrides),
        out=out,
        seconds=seconds,
        watts=watts,
        idle_watts=idle_watts,
        battery_joules=battery_joules,
        measurements=measurements,
    )
    lines = resolve_path(out, Path()).read_text(encoding="utf-8").splitlines()
    echo("\n".join(line.removeprefix("# ") for line in lines if line.startswith("#")))
    echo(escape_text(f"Simulate it with --set device.path={out}"))


@app.command("quiet")
def disable_telemetry() -> None:
    """Disable telemetry, update checks and dependency installation for all Flower apps here."""
    from wattflower.system.telemetry import INSTALLED_DEFAULTS, install_environment_defaults

    variables = "".join(f"  {name}={value}\n" for name, value in INSTALLED_DEFAULTS.items())
    echo(
        f"Wrote {install_environment_defaults()}.\n"
        "Every Python process of this environment, including other Flower apps, now defaults to:\n"
        f"{variables}"
        "Flower sends no telemetry and checks for no updates, and Ray sends no usage statistics.\n"
        "`flwr run` no longer installs an app's dependencies: install them yourself, or set\n"
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=0 before the SuperLink starts.\n"
        "Variables that you set take precedence. Delete the file to undo this; it has no effect\n"
        "once wattflower is uninstalled."
    )
