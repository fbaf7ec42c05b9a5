"""Resolves a name in a config to a built-in, plugin or custom component."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path
from types import ModuleType
from typing import Any
from zlib import crc32

from wattflower.config.options import Options, normalize_key, resolve_path
from wattflower.config.signatures import infer_options_class
from wattflower.errors import InputError, format_error, format_suggestion, log_warning, require_path
from wattflower.system.teardown import require_teardown

type Component = Callable[..., Any]

#: Modules loaded from user files. Other processes cannot import these by name.
file_modules: list[ModuleType] = []
#: The packages of the installed plugins in use. Other hosts may lack them.
plugin_packages: set[str] = set()


@dataclass(frozen=True)
class Registry:
    """The components that the config table `table` can select with its `key`.

    Each of `modules` maps names to components in `BUILT_IN`, and is imported only if the earlier
    ones lack the name. Plugins add names in the entry point group `group`. A component is called
    with `positional_count` arguments, followed by its options.
    """

    table: str
    group: str
    modules: tuple[str, ...]
    positional_count: int = 0
    key: str = "name"

    def list_builtins(self) -> dict[str, Component]:
        return dict(self._iterate_builtins())

    def list_plugin_names(self) -> list[str]:
        return list(_discover_plugins(self.group))

    def list_components(self) -> dict[str, Component]:
        """Return the built-ins and the plugins. Warn about plugins that fail to load."""
        components = self.list_builtins()
        for name in _discover_plugins(self.group):
            try:
                components[name] = self.find_component(name)
            except InputError as error:
                log_warning(str(error))
        return components

    def list_canonical_builtins(self) -> dict[str, Component]:
        return {n: c for n, c in self._iterate_builtins() if self.resolve_name(n, Path()) == n}

    def list_builtins_with_key(self, key: str) -> list[str]:
        names = self.list_canonical_builtins()
        return [name for name in names if key in self.get_options_class(name).list_keys()]

    def resolve_name(self, name: str, directory: Path) -> str:
        """Return the canonical form of `name`, with no alias or relative path."""
        if ":" in name:
            source, _, attribute = name.rpartition(":")
            if source.endswith(".py"):
                source = str(resolve_path(Path(source), directory))
            return f"{source}:{attribute}"
        component = self.find_component(name)
        if normalize_key(name) in _discover_plugins(self.group):
            return normalize_key(name)
        return next(key for key, builtin in self._iterate_builtins() if builtin is component)

    def find_component(self, name: str) -> Component:
        if ":" in name:
            return self._import_component(name)
        key = normalize_key(name)
        if references := _discover_plugins(self.group).get(key):
            return self._import_plugin(key, references)
        for builtin_name, component in self._iterate_builtins():
            if builtin_name == key:
                return component
        _read_entry_points.cache_clear()  # A notebook may have installed the plugin since.
        if key in _discover_plugins(self.group):
            return self.find_component(name)
        if name.endswith(".py"):
            hint = f"Append the name of a class or function, as in '{name}:NAME'."
        else:
            hint = format_suggestion(name, [*self.list_builtins(), *_discover_plugins(self.group)])
        raise InputError(f"{self.table}.{self.key}: {name!r} is unknown. {hint}")

    def get_options_class(self, name: str) -> type[Options]:
        return infer_options_class(self.find_component(name), self.positional_count)

    def _iterate_builtins(self) -> Iterator[tuple[str, Component]]:
        for module in self.modules:
            yield from import_module(module).BUILT_IN.items()

    def _import_plugin(self, name: str, references: list[str]) -> Component:
        providers = [*references, "a built-in"] if name in self.list_builtins() else references
        if len(providers) > 1:
            raise InputError(
                f"{self.table}.{self.key}: {name!r} is the name of {' and of '.join(providers)}. "
                "Use module:NAME, or rename the plugin."
            )
        plugin_packages.add(re.split(r"[.:]", references[0])[0])
        return self._import_component(references[0])

    def _import_component(self, reference: str) -> Component:
        key = f"{self.table}.{self.key}"
        source, _, attribute = reference.rpartition(":")
        path = require_path(Path(source), key) if source.endswith(".py") else None
        require_teardown()
        try:
            module = _import_file(path, path.stat().st_mtime_ns) if path else import_module(source)
        except Exception as error:
            raise InputError(f"{key}: cannot import {source}. {format_error(error)}") from error
        component: Component | None = getattr(module, attribute, None)
        if component is None:
            names = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
            hint = format_suggestion(attribute, names)
            raise InputError(f"{key}: {source} has no {attribute!r}. {hint}")
        if not callable(component):
            raise InputError(
                f"{key}: {attribute} is a {type(component).__name__}. Name a class, or a function "
                "that creates a new instance for each run."
            )
        return component


@cache
def _read_entry_points() -> list[metadata.EntryPoint]:
    return [entry for entry in metadata.entry_points() if entry.group.startswith("wattflower.")]


def _discover_plugins(group: str) -> dict[str, list[str]]:
    """Return the `module:NAME` references of the entry points in `group`, by normalized name."""
    plugins: dict[str, list[str]] = {}
    for entry in _read_entry_points():
        if entry.group == f"wattflower.{group}":
            plugins.setdefault(normalize_key(entry.name), []).append(f"{entry.module}:{entry.attr}")
    return plugins


@cache
def _import_file(path: Path, mtime_ns: int) -> ModuleType:
    """Execute `path` once per `mtime_ns`, under a module name that shadows no other."""
    spec = util.spec_from_file_location(f"wattflower_file_{crc32(bytes(path)):x}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    file_modules.append(module)
    return module


STRATEGIES = Registry("strategy", "strategies", ("wattflower.strategies",))
TOPOLOGIES = Registry("topology", "topologies", ("wattflower.topologies",), positional_count=2)
_MODEL_MODULES = ("wattflower.models.builtin", "wattflower.models.vision")
MODELS = Registry("model", "models", _MODEL_MODULES, positional_count=2)
DATASETS = Registry("data", "data", ("wattflower.data.builtin",), positional_count=1)
CODECS = Registry("compression", "codecs", ("wattflower.strategies.codecs",))
NETWORKS = Registry("network", "networks", ("wattflower.simulation.networks",))
DEVICES = Registry("device", "devices", ("wattflower.simulation.hardware.catalog",))
OPTIMIZERS = Registry("train", "optimizers", ("wattflower.training.optimizers",), key="optimizer")
#: Those whose components' options are keys of their table.
ALL_REGISTRIES = (STRATEGIES, TOPOLOGIES, MODELS, DATASETS, CODECS, NETWORKS, DEVICES)
