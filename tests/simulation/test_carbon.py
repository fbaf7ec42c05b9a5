import csv

import pytest

import wattflower
from wattflower.config.carbon import CarbonConfig
from wattflower.simulation.traces.carbon import load_intensity_series

THREE_HOURS = (
    "timestamp,A,B\n2020-01-01T00:00Z,100,1\n2020-01-01T01:00Z,400,1\n2020-01-01T02:00Z,700,1"
)


@pytest.fixture
def load_series(tmp_path):
    def load_series(text=THREE_HOURS, **options):
        (tmp_path / "hourly.csv").write_text(text)
        return load_intensity_series(CarbonConfig(path=tmp_path / "hourly.csv", **options))

    return load_series


def test_carbon_is_energy_times_the_grid_intensity_of_each_stakeholder(run_experiment):
    summary = run_experiment("flw", {"carbon.grid": "france", "carbon.cloud": 360}).summary
    client, core = (
        joules / 3.6e6 * 41.44 for joules in (summary.joules.client, summary.joules.core)
    )
    cloud = summary.joules.cloud / 10_000
    expected = {"client": client, "core": core, "cloud": cloud, "total": client + core + cloud}
    assert summary.carbon_grams == pytest.approx(expected)
    assert run_experiment("flw").summary.carbon_grams is None


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        ({"grid": "Swedn"}, "Did you mean 'Sweden'"),
        ({"cloud": 1}, "give carbon.grid too"),
        ({"grid": 1, "path": "a.csv"}, "either carbon.path or carbon.grid"),
        ({"grid": 1, "column": "DEU"}, "need carbon.path"),
    ],
)
def test_unknown_or_missing_grid_is_rejected(table, expected_message):
    with pytest.raises(wattflower.InputError, match=expected_message):
        wattflower.load({"carbon": table})


@pytest.mark.parametrize(
    ("names", "expected_grams"),
    [
        (["UK", "gb", "GBR", "united-kingdom"], 217.41),
        (["US", "USA", "United States"], 384.4),
        (["Côte d\N{RIGHT SINGLE QUOTATION MARK}Ivoire", "civ"], 405.01),
    ],
)
def test_country_by_name_or_code(names, expected_grams):
    assert {CarbonConfig(grid=name).grid for name in names} == {expected_grams}


def test_countries_equal_the_published_table(real_data):
    lines = (real_data / "carbon" / "country_intensity.csv").read_text().splitlines()
    rows = [row for row in csv.DictReader(lines) if row["gco2_per_kwh"]]
    assert len(rows) == 212
    for row in rows:
        grams = {CarbonConfig(grid=row[key]).grid for key in ("country_code", "country_name")}
        assert grams == {float(row["gco2_per_kwh"])}


@pytest.mark.parametrize(
    ("start_hours", "end_hours", "expected_grams"),
    [(0, 0, 100), (0.5, 0.6, 400), (0, 1, 250), (2, 3, 400), (0.5, 30.5, 400), (3.6, 3.7, 400)],
)
def test_mean_of_a_series_that_repeats(load_series, start_hours, end_hours, expected_grams):
    series = load_series(column="a", start="2020-01-01T01:30+01:00")
    assert series.compute_mean(3600 * start_hours, 3600 * end_hours) == pytest.approx(
        expected_grams
    )


def test_unsorted_local_table_with_a_gap(load_series, caplog):
    rows = [
        "13.01.2020;04:00;5,5",
        "13.01.2020;00:00;1",
        "13.01.2020;01:00;2",
        "13.01.2020;05:00;0",
    ]
    series = load_series("\n".join(["Date;Time;g/kWh", *rows]))
    assert series.compute_mean(0, 6 * 3600) == pytest.approx((1 + 3 * 2 + 5.5) / 6)
    assert "gaps keep the preceding value: 1, first after 2020-01-13 01:00" in caplog.text


@pytest.mark.parametrize(
    ("text", "options", "expected_message"),
    [
        (
            THREE_HOURS,
            {"column": None},
            "carbon.column must name the intensities. Choose from: a, b",
        ),
        (THREE_HOURS, {"column": "C"}, "no column is called 'C'"),
        (THREE_HOURS, {"start": "2020-01-01T03:00"}, "spans 2020-01-01 00:00 to 2020-01-01 03:00"),
        (THREE_HOURS.replace("400", ""), {}, "row 3, a: the value is missing"),
        (THREE_HOURS.replace("400", "-4"), {}, "row 3, a: '-4' is not from 0"),
        (THREE_HOURS.replace("T02", "T01"), {}, "row 4, timestamp: .* is repeated"),
        (THREE_HOURS.replace("2020-01-01T02:00Z", "7200"), {}, "'7200' is not a date and time"),
        (THREE_HOURS.replace("2020-01-01T", "01/02/2020 "), {}, "month first. Write times as"),
        (THREE_HOURS.replace("timestamp", "x"), {}, "a column named timestamp"),
    ],
)
def test_invalid_series_is_rejected(load_series, text, options, expected_message):
    with pytest.raises(wattflower.InputError, match=expected_message):
        load_series(text, **{"column": "A"} | options)


@pytest.mark.parametrize("strategy", ["flw", "relay"])
def test_series_follows_the_simulated_clock(run_experiment, write_trace, tmp_path, strategy):
    (tmp_path / "hourly.csv").write_text(THREE_HOURS)
    # All clients are offline for the first two hours, so all energy is used in the third.
    settings = write_trace(*((u, u, *span) for u in range(6) for span in ((0, 1), (7300, 9000))))
    settings |= {"network.trace-start": 10, "carbon.cloud": 360}
    settings |= {"carbon.path": tmp_path / "hourly.csv", "carbon.column": "A"}
    summary = run_experiment(strategy, settings, estimate=True).summary
    client, core = (joules / 3.6e6 * 700 for joules in (summary.joules.client, summary.joules.core))
    cloud = summary.joules.cloud / 10_000
    expected = {"client": client, "core": core, "cloud": cloud, "total": client + core + cloud}
    assert client > 0
    assert summary.carbon_grams == pytest.approx(expected)
    assert "Carbon series: a in hourly.csv from 2020-01-01 00:00 UTC" in str(summary.assumptions)


def test_real_series(real_data):
    config = CarbonConfig(path=real_data / "carbon" / "hourly_intensity_2020.csv", column="FRA")
    series = load_intensity_series(config)
    assert series.compute_mean(0, 7200) == pytest.approx((54.4 + 46.0) / 2)
    assert "spans 2020-01-01 00:00 to 2021-01-01 00:00" in series.description
