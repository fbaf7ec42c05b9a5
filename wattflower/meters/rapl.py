"""The CPU and DRAM energy counters in the powercap tree of Linux."""

from pathlib import Path
from typing import TextIO

from wattflower.errors import format_error
from wattflower.meters.pyjoules import RaplDevice
from wattflower.meters.readings import DiscoveryResult, Meter, Zone

_JOULES_PER_COUNT = 1e-6
_MIRROR_TOLERANCE_COUNTS = 1 / _JOULES_PER_COUNT
_EXCLUDED_REFRESH_SECONDS = 0.1


class _DirectoryDevice(RaplDevice):  # type: ignore[misc]
    """Reads `directories`. pyJoules searches only /sys, and omits dies and sockets after psys."""

    def __init__(self, directories: list[Path]) -> None:
        self._directories = directories
        super().__init__()
        self.configure()

    def available_domains(self) -> list[Path]:
        return self._directories

    def _get_domain_file_name(self, directory: Path) -> str:
        return str(directory / "energy_uj")

    def _read_energy_value(self, file: TextIO) -> float:
        with file:  # pyJoules does not close it.
            return float(file.readline())


def discover_rapl(root: Path) -> DiscoveryResult:
    tree = root / "intel-rapl"  # AMD uses this name too. intel-rapl-mmio only duplicates it.
    try:
        zones = _list_zones(tree)
    except PermissionError:
        command = f"sudo find {tree}/ -name energy_uj -exec chmod a+r {{}} +"
        reason = f"Only root can read the CPU counters. Grant access with: {command}"
    except (OSError, ValueError) as error:
        hint = "Check that WATTFLOWER_POWERCAP is the path of a powercap tree."
        reason = f"The CPU counters cannot be read ({format_error(error)}). {hint}"
    else:
        counted = {path: zone for path, zone in zones.items() if zone.counted}
        excluded = {path: zone for path, zone in zones.items() if not zone.counted}
        if counted:
            meters = _create_meter(counted, 0), _create_meter(excluded, _EXCLUDED_REFRESH_SECONDS)
            return DiscoveryResult(tuple(meter for meter in meters if meter.zones))
        reason = (
            f"There are no CPU counters under {root}. They require Linux on Intel or AMD, outside "
            "a virtual machine; in a container, mount them and set WATTFLOWER_POWERCAP."
        )
    return DiscoveryResult(missing=(reason,))


def _create_meter(zones: dict[Path, Zone], refresh_seconds: float) -> Meter:
    device = _DirectoryDevice(list(zones))
    return Meter(tuple(zones.values()), device.get_energy, _JOULES_PER_COUNT, refresh_seconds)


def _list_zones(tree: Path) -> dict[Path, Zone]:
    """Count packages and their DRAM. A package includes core and uncore, and psys includes it."""
    zones: dict[Path, Zone] = {}
    package_dies: dict[str, list[Path]] = {}
    for parent in sorted(tree.glob("intel-rapl:*")):
        name = _read_name(parent)
        siblings = package_dies.setdefault(name.partition("-die-")[0], [])
        counted = name.startswith("package") and not any(_is_mirror(parent, s) for s in siblings)
        siblings.append(parent)
        zones[parent] = _create_zone(parent, name, counted)
        for child in sorted(parent.glob("intel-rapl:*")):
            suffix = _read_name(child)
            zones[child] = _create_zone(child, f"{name}/{suffix}", counted and suffix == "dram")
    _DirectoryDevice(list(zones)).get_energy()  # An unreadable counter must fail before the run.
    return zones


def _is_mirror(die: Path, sibling: Path) -> bool:
    """Detect AMD packages that expose one counter on every die. Intel's dies have separate ones."""
    before, between, after = _DirectoryDevice([sibling, die, sibling]).get_energy()
    tolerance, size = _MIRROR_TOLERANCE_COUNTS, _read_range(die)
    return bool((between - before + tolerance) % size <= (after - before) % size + 2 * tolerance)


def _create_zone(directory: Path, name: str, counted: bool) -> Zone:
    return Zone(name, "cpu" if counted else "excluded", _read_range(directory) * _JOULES_PER_COUNT)


def _read_name(directory: Path) -> str:
    return (directory / "name").read_text().strip()


def _read_range(directory: Path) -> int:
    if (microjoules := int((directory / "max_energy_range_uj").read_text())) <= 0:
        raise ValueError(f"max_energy_range_uj of {directory.name} is {microjoules}")
    return microjoules
