"""The public names. Import them from `wattflower` itself."""

from wattflower import plugin_api
from wattflower.config.loading import load
from wattflower.experiments.accounting import account
from wattflower.experiments.calibration.command import calibrate
from wattflower.experiments.comparison import compare
from wattflower.experiments.recommendation.command import recommend
from wattflower.experiments.resumption import resume
from wattflower.experiments.single_run import estimate, run
from wattflower.flower.client_mod import energy_mod
from wattflower.inference.compress import Compression, compress
from wattflower.inference.export import export
from wattflower.inference.model_file import load_model
from wattflower.plugin_api import *  # noqa: F403
from wattflower.reporting.comparison import Comparison
from wattflower.reporting.recommendation import Recommendation
from wattflower.reporting.report import report
from wattflower.reporting.result import Result

__all__ = [
    "Comparison",
    "Compression",
    "Recommendation",
    "Result",
    "account",
    "calibrate",
    "compare",
    "compress",
    "energy_mod",
    "estimate",
    "export",
    "load",
    "load_model",
    "recommend",
    "report",
    "resume",
    "run",
]
__all__ += plugin_api.__all__
