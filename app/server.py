"""The ServerApp: `wattflower run`, with Flower's SuperNodes and Ray as its workers."""

import sys
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from wattflower.config.loading import load
from wattflower.config.options import resolve_path
from wattflower.config.overrides import parse_settings, split_settings
from wattflower.errors import WattflowerError, escape_text
from wattflower.experiments.single_run import execute_run, prepare_run, resume_run
from wattflower.reporting.result import Result
from wattflower.reporting.terminal import print_results

from .launch import LAUNCH_DIRECTORY

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    options = {key: str(value) for key, value in context.run_config.items()}
    try:
        if options["resume"]:
            result = resume_run(resolve_path(Path(options["resume"]), LAUNCH_DIRECTORY), grid=grid)
        else:
            result = _start_run(grid, options["config"], options["set"], options["out"])
    except WattflowerError as error:
        # Only an exception marks the run as failed, and Flower would log its entire traceback.
        sys.tracebacklimit = 0
        raise error from None
    print_results([result], result.report)


def _start_run(grid: Grid, config: str, overrides: str, out: str) -> Result:
    experiment = load(config, parse_settings(split_settings(overrides)), LAUNCH_DIRECTORY)
    plan, directory = prepare_run(experiment, out, LAUNCH_DIRECTORY, grid=grid)
    print(escape_text(f"Writing to {directory}"))
    return execute_run(plan, directory)
