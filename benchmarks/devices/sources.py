"""The published measurements of each built-in device, and what is assumed beside them."""

import warnings
from dataclasses import dataclass, field
from functools import cache, partial

import networks
import pandas as pd

from wattflower.config.data import TextShape
from wattflower.models.profiler import profile_network
from wattflower.simulation.hardware.fitting import Measurement, fit_device

GIGABYTE = 2**30
MEIZU_IDLE_WATTS = 0.43
#: Elementwise passes over the parameters in one step, counted in PyTorch's implementations.
UPDATE_PASS_COUNTS = {"sgd": 1, "adagrad": 4, "adadelta": 11}


@dataclass(frozen=True)
class Source:
    file_name: str
    query: str
    """Selects the device's rows."""
    optimizer: str
    fields: dict = field(default_factory=dict)
    """Arguments of `fit_device`."""

    def read_measurements(self, directory):
        table = pd.read_csv(directory / self.file_name, dtype={"input_shape": str})
        rows = table.dropna(subset="seconds_per_step").query(self.query).to_dict("records")
        return [self.convert_row(row) for row in rows]

    def convert_row(self, row):
        library = row.get("library"), row.get("library_model_name")
        is_head_only = row["mode"] == "head_training"
        return Measurement(
            model_name=row["model"],
            profile=profile_model(row["model"], row["input_shape"], library, is_head_only),
            batch_size=row["batch_size"],
            seconds=row["seconds_per_step"],
            watts=None if pd.isna(row["watts"]) else row["watts"],
            update_pass_count=0
            if row["mode"] == "inference"
            else UPDATE_PASS_COUNTS[self.optimizer],
        )

    @property
    def fit(self):
        return partial(fit_device, **self.fields)


@cache
def profile_model(name, input_shape, library, is_head_only):
    shape = tuple(map(int, input_shape.split("x")))
    with warnings.catch_warnings(action="ignore"):
        is_pi = library[0] is not None
        network = (
            networks.build_pi_network(*library, is_head_only)
            if is_pi
            else networks.BUILDERS[name]()
        )
    return profile_network(network, TextShape(shape) if len(shape) == 1 else shape)


def describe_pi(number, model_count, idle_watts, load_watts):
    source = (
        f"Raspberry Pi {number}, PyTorch: {model_count} image classifiers timed by "
        "Fernandez-Marques (Flower Labs, 2023). Training is assumed to draw the wall power that "
        "Geerling measured under stress-ng, and the memory is assumed to be 8 GiB."
    )
    fields = {"watts": load_watts, "idle_watts": idle_watts, "memory_bytes": 8 * GIGABYTE}
    query = f"hardware == 'Raspberry Pi {number}'"
    return Source("raspberry_pi.csv", query, "sgd", fields | {"source": source})


def describe_battery(milliampere_hours):
    return {"battery_joules": round(milliampere_hours * 3.6 * 3.85, -2)}


def describe_flash_phone(hardware, milliampere_hours, gigabytes):
    source = (
        f"{hardware}, Deeplearning4j: four models timed by Yang et al. (FLASH, WWW 2021), each at "
        "one batch size, so the effect of the batch size is assumed. It has no power measurement, "
        "and is assumed to draw 4.4 W, and 0.43 W when idle, as the Meizu 16T does."
    )
    fields = {"watts": 4.4, "idle_watts": MEIZU_IDLE_WATTS, "memory_bytes": gigabytes * GIGABYTE}
    fields |= describe_battery(milliampere_hours) | {"source": source}
    return Source("phones_flash.csv", f"hardware == '{hardware}'", "adagrad", fields)


# At batch 32 SqueezeNet exhausts the memory, and is five times slower for each sample.
FITS_IN_MEMORY = "not (model == 'Squeezenet' and batch_size == 32)"
SOURCES = {
    "meizu-16t": Source(
        "phones_mnn.csv",
        "hardware == 'Meizu 16T' and (configuration == '4 threads on cores 4-7' or "
        f"model == 'Mobilenet') and {FITS_IN_MEMORY}",
        "sgd",
        {
            "idle_watts": MEIZU_IDLE_WATTS,
            "memory_bytes": 6 * GIGABYTE,
            "source": "Meizu 16T (Snapdragon 855), MNN on four cores: time and whole-phone power "
            "of five CNNs, measured by Cai, Wang, Liu and Xu (2021).",
        }
        | describe_battery(4500),
    ),
    "raspberry-pi-4": describe_pi(4, 34, idle_watts=1.6, load_watts=5.0),
    "raspberry-pi-5": describe_pi(5, 14, idle_watts=2.8, load_watts=9.7),
    "nexus-6": describe_flash_phone("Nexus 6", 3220, 3),
    "redmi-note-8": describe_flash_phone("Redmi Note 8", 4000, 4),
    "galaxy-note-10": describe_flash_phone("Samsung Galaxy Note 10", 3500, 8),
    "v100": Source(
        "gpus_zeus.csv",
        "hardware == 'NVIDIA V100' and optimizer == 'adadelta'",
        "adadelta",
        {
            "is_asynchronous": True,
            "idle_watts": 0,
            "memory_bytes": 32 * GIGABYTE,
            "source": "NVIDIA V100, PyTorch: epoch time and GPU power of two CNNs, measured by "
            "You, Chung and Chowdhury (Zeus, NSDI 2023). The power includes the GPU's idle power "
            "and excludes its host. An epoch may include validation, so times are upper bounds.",
        },
    ),
}
#: A second phone with several batch sizes. It has no power measurement, and only tests the model.
XIAOMI_MI_9 = Source(
    "phones_mnn.csv", f"hardware == 'Xiaomi Mi 9' and {FITS_IN_MEMORY}", "sgd", {"watts": 4.4}
)
