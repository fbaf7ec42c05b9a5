"""Transfer of source code to nodes that share no file system with the driver."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import ModuleType

from ray.cloudpickle import cloudpickle

import wattflower
from wattflower.config.registry import file_modules, plugin_packages
from wattflower.errors import is_installed
from wattflower.runtime import ray_bootstrap


def read_package_sources() -> dict[str, bytes]:
    """Return the files of the running wattflower, keyed by their paths in a wheel."""
    directories = {"wattflower": Path(wattflower.__path__[0])}
    for name in ("app", "configs", "strategies", "topologies"):
        directories[f"wattflower/{name}"] = Path(wattflower.__path__[-1], name)
    return {
        f"{prefix}/{name}": content
        for prefix, directory in directories.items()
        for pattern in ("*.py", "*.toml")
        for name, content in ray_bootstrap.read_files(directory, pattern).items()
    }


@contextmanager
def pickle_user_code_by_value() -> Iterator[None]:
    modules = {m.__name__: m for m in [ray_bootstrap, *file_modules, *_list_user_modules()]}
    with ExitStack() as stack:
        for name in modules.keys() - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, modules[name])
        yield


def _list_user_modules() -> list[ModuleType]:
    """List plugins and modules that are not installed, except packages with extension modules."""
    excluded, modules = {"wattflower", "__main__"}, []
    for name, module in list(sys.modules.items()):
        # On a lazy module, `getattr` would trigger an import.
        attributes = vars(module) if type(module) is ModuleType else {}
        if attributes.get("__name__") == name and (file := attributes.get("__file__")):
            modules.append(module)
            package, is_extension = name.partition(".")[0], file.endswith(tuple(EXTENSION_SUFFIXES))
            if is_extension or (is_installed(file) and package not in plugin_packages):
                excluded.add(package)
    return [module for module in modules if module.__name__.partition(".")[0] not in excluded]
