"""The `[carbon]` table. The host is never geolocated."""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self
from unicodedata import normalize

from pydantic import BeforeValidator, Field, model_validator

from wattflower.config.countries import ALPHA_3_BY_ALIAS, COUNTRIES
from wattflower.config.options import Options
from wattflower.errors import find_closest_match

MAX_GRAMS_PER_KWH = 1e6
STAKEHOLDERS = ("client", "core", "cloud")


def _normalize_country(name: str) -> str:
    """Remove case, accents, spaces and punctuation."""
    return re.sub(r"[\W_]", "", normalize("NFKD", name)).casefold()


_GRAMS_BY_COUNTRY = {
    _normalize_country(key): grams
    for code, (name, grams) in COUNTRIES.items()
    for key in (code, name)
} | {alias.lower(): COUNTRIES[code][1] for alias, code in ALPHA_3_BY_ALIAS.items()}


def _resolve_country(value: Any) -> Any:
    if not isinstance(value, str) or value.replace(".", "").isdecimal():
        return value
    if (grams := _GRAMS_BY_COUNTRY.get(_normalize_country(value))) is None:
        match = find_closest_match(value, (name for name, _ in COUNTRIES.values()))
        raise ValueError(
            f"no carbon intensity for {value!r}. {f'Did you mean {match!r}? ' if match else ''}Set "
            "a country's name or alpha-3 code, grams per kWh, or a file as carbon.path"
        )
    return grams


_GramsPerKwh = Annotated[float, Field(ge=0, le=MAX_GRAMS_PER_KWH)]
Intensity = Annotated[_GramsPerKwh | None, BeforeValidator(_resolve_country)]


class CarbonConfig(Options):
    grid: Intensity = None
    """The carbon intensity, in grams of CO2e per kWh or as a country. Unset: not reported."""
    path: Path | None = None
    """Instead of `grid`, a table of intensities over time, applied by the simulated clock."""
    column: str | None = None
    """The table's column of grams of CO2e per kWh. Unset: the only one beside the time."""
    start: datetime | None = None
    """The time in the table at which the run starts, in UTC by default. Unset: its first."""
    client: Intensity = None
    """Overrides `grid` or `path` for the clients."""
    core: Intensity = None
    """Overrides `grid` or `path` for the core network."""
    cloud: Intensity = None
    """Overrides `grid` or `path` for the cloud."""

    def get_grams_per_kwh(self) -> dict[str, float]:
        """Return the intensity of each stakeholder that has a constant one."""
        values = {name: self.grid if grams is None else grams for name, grams in self}
        return {name: grams for name in STAKEHOLDERS if (grams := values[name]) is not None}

    @model_validator(mode="after")
    def _validate_sources(self) -> Self:
        intensities = self.get_grams_per_kwh()
        missing = [name for name in STAKEHOLDERS if name not in intensities]
        if self.path and not missing:
            keys = "carbon.client, core and cloud" if self.grid is None else "carbon.grid"
            raise ValueError(f"set either carbon.path or {keys}, not both")
        if not self.path and (self.column or self.start):
            raise ValueError("carbon.column and carbon.start need carbon.path")
        if not self.path and intensities and missing:
            raise ValueError(f"give carbon.grid too, for the {' and the '.join(missing)}")
        return self
