"""The energy counters of the NVIDIA GPUs that are visible to CUDA in this process."""

from collections.abc import Mapping
from time import monotonic
from typing import Any, NamedTuple

import pynvml
from pyJoules.device.nvidia_device import NvidiaGPUDevice, NvidiaGPUDomain
from pyJoules.exception import NoSuchDeviceError

from wattflower.errors import InputError
from wattflower.meters.readings import DiscoveryResult, Meter, Zone

_JOULES_PER_COUNT = 1e-3
_REFRESH_SECONDS = 0.1  # The approximate update period of the driver.
_NO_DRIVER_CODES = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


class _Gpu(NamedTuple):
    uuid: str
    name: str


class _PowerIntegrator:
    """Emulates pyJoules's device for GPUs before Volta, which have no energy counter."""

    def __init__(self, handle: Any) -> None:
        self._handle, self._millijoules = handle, 0.0
        self._milliwatts, self._read_time = pynvml.nvmlDeviceGetPowerUsage(handle), monotonic()

    def get_energy(self) -> list[float]:
        milliwatts, now = pynvml.nvmlDeviceGetPowerUsage(self._handle), monotonic()
        self._millijoules += (milliwatts + self._milliwatts) / 2 * (now - self._read_time)
        self._milliwatts, self._read_time = milliwatts, now
        return [self._millijoules]


def discover_nvidia(environment: Mapping[str, str]) -> DiscoveryResult:
    """Find the GPU meters. A host without the driver has no GPU, so nothing is missing on it."""
    try:
        pynvml.nvmlInit()
        gpus, missing = _open_gpus()
        indices = _select_visible(gpus, environment)
    except InputError as error:
        return DiscoveryResult(missing=(str(error),))
    except pynvml.NVMLError as error:
        reason = f"The NVIDIA driver does not respond ({error}). Check that nvidia-smi works."
        return DiscoveryResult(missing=() if error.value in _NO_DRIVER_CODES else (reason,))
    meters = []
    for index in indices:
        try:
            meters.append(_create_meter(index, gpus[index].uuid))
        except (pynvml.NVMLError, NoSuchDeviceError) as error:
            hint = "Check that nvidia-smi shows its power."
            missing.append(f"GPU {index} reports neither energy nor power ({error}). {hint}")
    return DiscoveryResult(tuple(meters), tuple(missing))


def _open_gpus() -> tuple[dict[int, _Gpu], list[str]]:
    """Return the accessible GPUs by NVML index, and an error message for each other GPU."""
    gpus, messages = {}, []
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            gpus[index] = _Gpu(pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle))
        except pynvml.NVMLError as error:
            hint = "Check that nvidia-smi lists it for this user."
            messages.append(f"GPU {index} cannot be opened ({error}). {hint}")
    return gpus, messages


def _create_meter(index: int, uuid: str) -> Meter:
    device = NvidiaGPUDevice()
    device.configure([NvidiaGPUDomain(index)])
    try:
        device.get_energy()
    except pynvml.NVMLError:
        device = _PowerIntegrator(pynvml.nvmlDeviceGetHandleByIndex(index))
    # The index of a GPU differs between containers, so the zone is named by its UUID.
    zone = Zone(uuid, "gpu", sampled=isinstance(device, _PowerIntegrator))
    return Meter((zone,), device.get_energy, _JOULES_PER_COUNT, _REFRESH_SECONDS)


def _select_visible(gpus: Mapping[int, _Gpu], environment: Mapping[str, str]) -> list[int]:
    """Apply CUDA_VISIBLE_DEVICES, which NVML ignores. Like CUDA, stop at an invalid entry."""
    if (entries := environment.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(gpus)
    indices: list[int] = []
    for entry in entries.split(","):
        if len(matches := _match_entry(entry.strip(), gpus)) != 1:
            break
        indices += matches
    # By default CUDA orders GPUs by speed, whereas NVML orders them by PCI bus.
    by_speed = environment.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID" and "GPU-" not in entries
    is_heterogeneous = len({gpu.name for gpu in gpus.values()}) > 1
    if by_speed and is_heterogeneous and 0 < len(indices) < len(gpus):
        raise InputError(
            "The GPU models differ, so their CUDA and NVML indices may differ too. "
            "Use UUIDs in CUDA_VISIBLE_DEVICES, or set CUDA_DEVICE_ORDER=PCI_BUS_ID."
        )
    return sorted(set(indices))


def _match_entry(entry: str, gpus: Mapping[int, _Gpu]) -> list[int]:
    if entry.startswith("MIG-"):
        raise InputError(f"The MIG slice {entry} has no energy counter. Use a full GPU.")
    if entry.startswith("GPU-"):
        return [index for index, gpu in gpus.items() if gpu.uuid.startswith(entry)]
    # NVML indices include inaccessible GPUs, whereas CUDA ordinals skip them.
    return [index for ordinal, index in enumerate(gpus) if entry == str(ordinal)]
