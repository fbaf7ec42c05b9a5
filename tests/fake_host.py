"""A host with a fake clock, powercap tree and NVML, for meters in this process."""

from types import SimpleNamespace

import powercap
import psutil
import pynvml

from wattflower.meters import nvidia, sampler, session


class FakeHost:
    """A host whose clock, CPU time and counters advance only in `consume_energy`."""

    def __init__(self, root):
        self.root, self.gpus, self.seconds, self.busy_seconds = root, [], 100.0, 0.0
        self.idle = {"joules": {}}
        """The arguments of `consume_energy` when the code under test sleeps."""

    def add_rapl_zones(self, initial_joules, range_joules=None):
        self.tree = powercap.Tree(self.root, initial_joules, range_joules)

    def add_gpu(self, uuid, name="A100", joules=1000, watts=None):
        """Add a GPU. If `joules` or `watts` is None, it does not support that query."""
        self.gpus.append(SimpleNamespace(uuid=uuid, name=name, joules=joules, watts=watts))

    def consume_energy(self, joules, seconds=1, busy_seconds=0):
        self.seconds += seconds
        self.busy_seconds += busy_seconds
        for zone, delta in joules.items():
            if gpu := next((gpu for gpu in self.gpus if gpu.uuid == zone), None):
                gpu.joules += delta
            else:
                self.tree.advance_counters({zone: delta})

    def create_nvml_stubs(self):
        def initialize_nvml():
            if not self.gpus:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

        def convert_to_milli(value):
            if value is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return round(value * 1000)

        return {
            "nvmlInit": initialize_nvml,
            "nvmlDeviceGetCount": lambda: len(self.gpus),
            "nvmlDeviceGetHandleByIndex": lambda index: self.gpus[index],
            "nvmlDeviceGetUUID": lambda gpu: gpu.uuid,
            "nvmlDeviceGetName": lambda gpu: gpu.name,
            "nvmlDeviceGetTotalEnergyConsumption": lambda gpu: convert_to_milli(gpu.joules),
            "nvmlDeviceGetPowerUsage": lambda gpu: convert_to_milli(gpu.watts),
        }


def install_fake_host(root, monkeypatch):
    """Return a `FakeHost` that all meters read. Samplers read it only at the end of an interval."""
    host = FakeHost(root)
    monkeypatch.setenv("WATTFLOWER_POWERCAP", str(root))
    for name, stub in host.create_nvml_stubs().items():
        monkeypatch.setattr(pynvml, name, stub)
    for module in (session, sampler, nvidia):
        monkeypatch.setattr(module, "monotonic", lambda: host.seconds)
    for name in ("_POLL_SECONDS", "_POWER_POLL_SECONDS"):
        monkeypatch.setattr(sampler, name, None)
    monkeypatch.setattr(sampler, "sleep", lambda seconds: host.consume_energy(**host.idle))
    monkeypatch.setattr(psutil, "cpu_times", lambda: SimpleNamespace(user=host.busy_seconds))
    return host


def consume_in_each_phase(host, joules, monkeypatch):
    """Make each phase of a run take one second and `joules`. Return the list of their names."""
    phases, end_phase = [], session.MeteringSession.end_phase

    def consume_and_end_phase(self, round_index, phase):
        phases.append(phase)
        host.consume_energy(joules)
        end_phase(self, round_index, phase)

    monkeypatch.setattr(session.MeteringSession, "end_phase", consume_and_end_phase)
    return phases
