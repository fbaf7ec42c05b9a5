"""Find which way of learning reaches your accuracy for the fewest joules."""

from importlib import import_module, util
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wattflower.system.garbage_collection import suspend_garbage_collection
from wattflower.system.telemetry import quiet as quiet

if TYPE_CHECKING:
    from wattflower.api import *  # noqa: F403
    from wattflower.plugin_api import *  # noqa: F403

__version__ = "0.1.0"

# A wheel holds app, configs, strategies and topologies inside this package. In a checkout or a
# Flower App Bundle they are its siblings.
if not Path(__file__).with_name("strategies").is_dir():
    __path__ = [str(Path(__file__).parent), str(Path(__file__).parent.parent)]


def __getattr__(name: str) -> Any:
    """Import the API lazily, so that `wattflower --help` does not wait for torch."""
    is_module = util.find_spec(f"{__name__}.{name}") is not None
    if is_module or (name.startswith("_") and name != "__all__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with suspend_garbage_collection():  # It would take a tenth of the import's time.
        plugin_api = import_module("wattflower.plugin_api")
        api = plugin_api if name in plugin_api.__all__ else import_module("wattflower.api")
    return getattr(api, name)


def __dir__() -> list[str]:
    return [*globals(), *__getattr__("__all__")]
