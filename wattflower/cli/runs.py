"""Commands for a single run."""

from typer import Typer

import wattflower
from wattflower.cli import arguments
from wattflower.cli.arguments import CONFIG_HELP, Config, OutputPath, Overrides
from wattflower.cli.comparisons import print_comparison
from wattflower.cli.recommendations import print_outcome
from wattflower.system.garbage_collection import freeze_imports

app = Typer()


@app.command(epilog=CONFIG_HELP)
def run(config: Config = "demo", overrides: Overrides = None, out: OutputPath = None) -> None:
    """Train with one strategy, and report its time, traffic and energy."""
    with freeze_imports():
        from wattflower.experiments import single_run

    _print_run(single_run.run(config, arguments.parse_overrides(overrides), out=out))


@app.command(epilog=CONFIG_HELP)
def estimate(config: Config = "demo", overrides: Overrides = None, out: OutputPath = None) -> None:
    """Estimate a run's time, traffic and energy without training or downloading data."""
    with freeze_imports():
        from wattflower.experiments import single_run

    _print_run(single_run.estimate(config, arguments.parse_overrides(overrides), out=out))


@app.command(epilog=arguments.DIRECTORY_HELP)
def resume(directory: arguments.Directory, jobs: arguments.JobCount = None) -> None:
    """Resume an interrupted or failed run, comparison or recommendation."""
    arguments.preload_api()
    resumed = wattflower.resume(directory, jobs=jobs)
    if isinstance(resumed, wattflower.Comparison):
        print_comparison(resumed)
    elif isinstance(resumed, wattflower.Recommendation):
        print_outcome(resumed)
    else:
        _print_run(resumed)


def _print_run(result: "wattflower.Result") -> None:
    from wattflower.reporting.terminal import print_results

    print_results([result], result.report)
