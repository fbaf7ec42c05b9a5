import pytest

from wattflower.reporting.provenance import build_constant_table
from wattflower.reporting.ranking import Ranking


def test_overridden_constant_is_not_credited_to_paper(run_experiment):
    result = run_experiment(
        "flw", {"cloud.train-watts": 125, "device.name": "poco-x3"}, estimate=True
    )
    rows = build_constant_table(Ranking([result])).rows

    def get_source(constant):
        [source] = [row["Source"] for row in rows if constant in row["Constants"]]
        return source

    assert get_source("train-watts = 125") == "Set in the run's config"
    assert get_source("aggregate-watts = 15").startswith("Drainakis et al. 2023")
    assert get_source("watts = 8.2").startswith("Dhasade et al. 2024")
    assert get_source("joules-per-bit = 8.5e-09").startswith("Vishwanath et al. 2015")


@pytest.mark.parametrize(
    ("network", "constant", "expected"),
    [
        ("lte", "send-watts = 2.2", "Drainakis et al. 2023"),
        ("lte", "tail-seconds = 10.12", "AT&T's Application Resource Optimizer"),
        ("wlan", "tail-watts = 0.403", "AT&T's Application Resource Optimizer"),
        ("lte", "radio-states = true", "Assumed by wattflower"),
        ("5g", "send-watts = 2.78", "Narayanan et al. 2021"),
        ("5g", "tail-seconds = 10.6", "Narayanan et al. 2021"),
        ("5g", "access-up-joules-per-bit = 1.9e-05", "Assumed by wattflower, as for lte"),
    ],
)
def test_network_constant_is_credited_to_its_source(run_experiment, network, constant, expected):
    settings = {"network.name": network, "network.radio-states": True}
    rows = build_constant_table(Ranking([run_experiment("flw", settings, estimate=True)])).rows
    [source] = [row["Source"] for row in rows if constant in row["Constants"]]
    assert source.startswith(expected)
