"""The components and presets, as listed by `wattflower list` and the reference page."""

from dataclasses import dataclass
from inspect import getdoc

from wattflower.config.loading import list_presets
from wattflower.config.options import Options
from wattflower.config.registry import ALL_REGISTRIES
from wattflower.errors import InputError, format_suggestion

REGISTRIES = {registry.group: registry for registry in ALL_REGISTRIES}


@dataclass(frozen=True)
class CatalogEntry:
    names: list[str]
    """All components with this description, such as aliases."""
    description: str
    options: type[Options] = Options


def list_entries(category: str) -> list[CatalogEntry]:
    if category == "presets":
        return [
            CatalogEntry([name], path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# "))
            for name, path in list_presets().items()
        ]
    if category not in REGISTRIES:
        hint = format_suggestion(category, [*REGISTRIES, "presets"])
        raise InputError(f"{category!r} cannot be listed. {hint}")
    entries: dict[str, CatalogEntry] = {}
    for name, component in REGISTRIES[category].list_components().items():
        description = (getdoc(component) or "").partition("\n")[0]
        entry = CatalogEntry([], description, REGISTRIES[category].get_options_class(name))
        entries.setdefault(description or name, entry).names.append(name)
    return list(entries.values())
