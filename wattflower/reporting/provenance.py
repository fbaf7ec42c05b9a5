"""The assumptions behind a report's results, each with its source."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from wattflower.config.experiment import DeviceConfig
from wattflower.config.loading import flatten_table
from wattflower.config.network import CloudConfig, CoreConfig
from wattflower.config.options import normalize_key
from wattflower.config.signatures import infer_options_class
from wattflower.reporting.ranking import Ranking
from wattflower.reporting.report_table import ReportTable
from wattflower.simulation import networks
from wattflower.simulation.hardware import catalog

REFERENCES = (
    "Drainakis, Pantazopoulos, Katsaros, Sourlas, Amditis and Kaklamani 2023. From Centralized to "
    "Federated Learning: Exploring Performance and End-to-End Resource Consumption.",
    "Vishwanath et al. 2015. Energy consumption comparison of interactive cloud-based and local "
    "applications. IEEE Journal on Selected Areas in Communications 33(4).",
    "Dhasade, Dini, Guerra, Kermarrec, Miozzo, Pires, Sharma and de Vos 2024. Energy-aware "
    "decentralized learning with intermittent model training. arXiv:2407.01283.",
    "Narayanan et al. 2021. A variegated look at 5G in the wild: performance, power, and QoE "
    "implications. SIGCOMM.",
)

_WATTFLOWER = "Assumed by wattflower"
_RUN_CONFIG = "Set in the run's config"
_DRAINAKIS = "Drainakis et al. 2023"
_VISHWANATH = "Vishwanath et al. 2015, via the code of Drainakis et al."
_DHASADE = "Dhasade et al. 2024, modelled from MobileNet timings"
_NARAYANAN = "Narayanan et al. 2021, derived from their measurements"
_ARO = "AT&T's Application Resource Optimizer, default profiles of 2012"
_CARBON = f"{_RUN_CONFIG}. A country selects Ember's latest annual value, from Our World in Data"
_SOURCE_BY_TABLE = {
    "device": f"{_DRAINAKIS}, sections 3.4, 3.5 and 4.3",
    "network": f"{_DRAINAKIS}, sections 3.1 and 3.5",
    "core": _VISHWANATH,
    "cloud": f"{_DRAINAKIS}, sections 3.4 and 3.5",
}
_RADIO_STATE_KEYS = ("tail-seconds", "tail-watts", "promotion-seconds", "promotion-watts")
_SOURCE_BY_KEY = {
    **dict.fromkeys(["access-up-joules-per-bit", "access-down-joules-per-bit"], _VISHWANATH),
    **dict.fromkeys(["tail-joules", "latency-seconds"], f"Zero, as in {_DRAINAKIS}"),
    **dict.fromkeys(["to-peer", "charge", "drains", "through-core", "energy-factor"], _WATTFLOWER),
    **dict.fromkeys(_RADIO_STATE_KEYS, _ARO),
    "radio-states": _WATTFLOWER,
}
_5G_MEASURED_KEYS = ("up-bytes-per-second", "down-bytes-per-second", "send-watts", "receive-watts")
_SOURCE_BY_ASSUMPTION = {
    "On a measured device, each step is priced by its operators' calls, FLOPs and bytes, with "
    "coefficients fitted to measurements.": "wattflower's model; see the device's source",
    "For other devices and the cloud, throughputs are stated for the MLP 3072-512-10, and scaled "
    "by FLOPs.": f"{_DRAINAKIS}, section 3.4; the scaling is wattflower's",
    "A transfer rate is drawn from a normal distribution around the cell's rate divided by its "
    "number of online users, and clipped to a minimum.": f"{_DRAINAKIS}, equation 1",
    "Clients work in parallel, and a round waits for the slowest. The work of a client that goes "
    "offline is charged in full and marked as lost.": f"{_DRAINAKIS}, section 3",
    "A model's payload is 4 bytes per parameter. Control messages, and the evaluation that gives "
    "the reported metrics, have no cost.": _WATTFLOWER,
}
_PEER_ROUTE = (
    "Peer-to-peer traffic crosses each side's access point or base station, switch, gateway and "
    "edge router, and the backbone."
)


def build_assumption_table(ranking: Ranking) -> ReportTable:
    has_gossip = any(not run.summary.server for run in ranking.runs)
    sources = _SOURCE_BY_ASSUMPTION | ({_PEER_ROUTE: _WATTFLOWER} if has_gossip else {})
    rows = [{"Assumption": text, "Source": source} for text, source in sources.items()]
    return ReportTable("assumptions", rows, "Assumptions of the cost model.", wraps_text=True)


def build_constant_table(ranking: Ranking) -> ReportTable:
    """List the constants. A value that differs from its default is never credited to a paper."""
    groups: dict[tuple[str, str], dict[str, dict[str, None]]] = {}
    for variant in ranking.variants:
        for component, source, key, value in _iterate_constants(variant.runs[0].config):
            text = f"{value:g}" if isinstance(value, float) else str(value)
            text = text.lower() if isinstance(value, bool) else text
            groups.setdefault((component, source), {}).setdefault(key, {})[text] = None
    rows = []
    for (component, source), values in sorted(groups.items()):
        constants = ", ".join(f"{key} = {' or '.join(texts)}" for key, texts in values.items())
        rows.append({"Component": component, "Constants": constants, "Source": source})
    return ReportTable("constants", rows, "Constants, by config.toml key.", wraps_text=True)


def group_run_assumptions(ranking: Ranking) -> list[list[str]]:
    """Group the distinct lines of `Summary.assumptions` by prefix, such as `Data:`."""
    groups: dict[str, list[str]] = {}
    for line in dict.fromkeys(line for run in ranking.runs for line in run.summary.assumptions):
        groups.setdefault(line.partition(":")[0], []).append(line)
    return list(groups.values())


def _iterate_constants(config: Mapping[str, Any]) -> Iterator[tuple[str, str, str, Any]]:
    """Yield the component, source, key and value of each physical constant in `config`."""
    for dotted_key, value in config.items():
        table, _, relative_key = dotted_key.partition(".")
        component, _, key = dotted_key.rpartition(".")
        name = config.get(f"{table}.name")
        if table == "carbon" and key in ("path", "column", "start"):
            yield "carbon, series", _RUN_CONFIG, key, value
        elif table == "carbon":
            yield "carbon, grams per kWh", _CARBON, key, value
        elif table in _SOURCE_BY_TABLE and key != "name" and not key.startswith("trace"):
            is_default = _get_defaults(table, name).get(relative_key) == value
            source = _get_default_source(table, name, key) if is_default else _RUN_CONFIG
            if key == "to-peer":
                component, key = "core, to-peer", relative_key.partition(".")[0]
            yield f"{component} {name}" if name else component, source, key, value
        elif dotted_key == "device.name" and name == "skiptrain-phones":
            yield f"device {name}", _DHASADE, "phones", 4


def _get_default_source(table: str, name: str | None, key: str) -> str:
    if (table, name) == ("network", "5g"):
        is_measured = key in _5G_MEASURED_KEYS + _RADIO_STATE_KEYS
        return _NARAYANAN if is_measured else f"{_WATTFLOWER}, as for lte"
    paper = _get_device_source(name) if table == "device" else _SOURCE_BY_TABLE[table]
    return _SOURCE_BY_KEY.get(key, paper)


def _get_device_source(name: str | None) -> str:
    if name in catalog.MEASURED_NAMES:
        return catalog.load_measured_device(name).source
    return _SOURCE_BY_TABLE["device"] if name == "phone" else _DHASADE


@cache
def _get_defaults(table: str, name: str | None) -> dict[str, Any]:
    """Look up `name` among the built-in components only, so that no plugin is imported."""
    built_in: dict[str, Any] = {"device": catalog.BUILT_IN, "network": networks.BUILT_IN}
    options = {"core": CoreConfig, "cloud": CloudConfig}.get(table) or built_in[table].get(name)
    fields = DeviceConfig.model_fields if table == "device" else {}
    defaults = {normalize_key(field): info.default for field, info in fields.items()}
    if options:
        options_class = infer_options_class(options, 0)
        if not any(field.is_required() for field in options_class.model_fields.values()):
            defaults.update(flatten_table(options_class().dump_table()))
    return defaults
