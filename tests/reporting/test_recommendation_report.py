import pytest

import wattflower
from wattflower.reporting.recommendation_report import savings, sensitivity, statements

FEDAVG = "federated averaging (FedAvg)"


def test_verdict_names_the_winner_its_savings_and_where_data_go(write_recommendation):
    assert write_recommendation({"cl": 4, "flw": 10}).verdict == (
        "Use the cl algorithm: it reaches 90% accuracy with the least modelled energy, 4.00 J. "
        f"Against untuned {FEDAVG}, it saves 96% in energy. Against tuned FedAvg, it saves 60%. "
        "Raw data leave the devices: they are uploaded to the cloud."
    )


@pytest.mark.parametrize(
    ("costs", "fields", "expected_phrases"),
    [
        (
            {"relay": 9, "flw": 10, "cl": 11},
            {"ties": ["flw", "cl"]},
            [
                f"Use the relay algorithm, {FEDAVG} or the cl algorithm: they tie",
                "saves 10%, which is not significant.",
                "with no server. With the cl algorithm, they are uploaded.",
            ],
        ),
        (
            {"flw": 10, "relay": 90},
            {"ties": ["relay"], "seeds": [1]},
            ["Provisionally, use federated", "With one seed, it counts as a tie with the relay"],
        ),
        (
            {"relay": 25, "dpsgd": None},
            {"constraints": {"allow-server": False}, "is_untuned_reached": False},
            [
                "the only candidate that reaches 90% accuracy within the constraints",
                "it saves at least 75% in energy",
                "Against tuned FedAvg, it costs 2.5 times as much.",
            ],
        ),
        ({"flw": None}, {"untuned": None}, ["No recommendation: no candidate reached 90%"]),
    ],
)
def test_verdict_is_qualified(write_recommendation, costs, fields, expected_phrases):
    verdict = write_recommendation(costs, **fields).verdict
    assert [phrase for phrase in expected_phrases if phrase not in verdict] == []


def test_verdict_discloses_the_work_limit(write_recommendation):
    record = write_recommendation({"cl": 4, "relay": None}).record
    record.candidates[1].work_limited_trials = record.tuned_fedavg.work_limited_trials = 1
    headline, *_, remark = statements.build_conclusion(record)
    assert "only candidate" not in headline
    assert remark.startswith(f"Tuning was limited for the relay algorithm and {FEDAVG}: ")


@pytest.mark.parametrize(
    ("cost", "is_reached", "expected_text"),
    [
        (0.001, True, "100 J (saves 99.9%)"),
        (100.2, True, "100 J (costs the same)"),
        (112, True, "100 J (costs 12% more)"),
        (12.9, False, "≥ 100 J (saves at least 87%)"),
        (12.1, False, "≥ 100 J (saves at least 87%)"),
        (112, False, "≥ 100 J"),
    ],
)
def test_cost_against_a_baseline(write_recommendation, cost, is_reached, expected_text):
    record = write_recommendation({"flw": cost}, is_untuned_reached=is_reached).record
    cells = savings.build_saving_rows(record)["Energy"]
    assert list(cells) == ["This choice", "Untuned FedAvg"]
    assert str(cells["Untuned FedAvg"]) == expected_text


def test_best_by_requirement_is_listed_only_without_constraints(write_recommendation):
    costs, best_local = {"cl": 1, "flw": 2, "x": 3}, {"strategy": "flw", "ties": ["x"]}
    assert statements.build_choices(write_recommendation(costs, best_local=best_local).record) == {
        "Best overall": "the cl algorithm, 1.00 J.",
        "Best that keeps data local": f"{FEDAVG}, 2.00 J, in a tie with the x algorithm.",
        "Best with no server": "No such candidate reached the target.",
    }
    record = write_recommendation(costs, constraints={"max-seconds": 9}).record
    assert statements.build_choices(record) == {}


def test_conditions_list_flips_before_the_scenarios_that_hold(write_recommendation):
    held = {"settings": {}, "joules": {"relay": 1, "flw": 2}, "winner": "relay"}
    flip = {"settings": {}, "joules": {"flw": 3, "relay": 4}, "winner": "flw"}
    idle = {"name": "idle power", "key": "", "unit": "W", "current": 0, "limit": 5}
    tail = {"name": "the tail", "key": "", "unit": "s", "current": 10, "limit": 0}
    analysis = {
        "winner": "relay",
        "scenarios": [
            held | {"name": "5G"},
            held | {"name": "a Pi", "ties": ["flw"]},
            flip | {"name": "LTE", "ties": ["relay"], "approximate": ["relay"]},
        ],
        "break_evens": [
            idle | {"value": 0.3, "challenger": "flw"},
            tail,
            tail | {"value": 2, "challenger": "flw"},
        ],
        "omitted": ["x"],
    }
    record = write_recommendation({"relay": 1, "flw": 2, "x": 3}, sensitivity=analysis).record
    assert sensitivity.list_conditions(record) == [
        f"With LTE, {FEDAVG} needs less: 3.00 J against 4.00 J, a tie, plans held fixed.",
        f"If idle power exceeds 300 mW (now 0 W), {FEDAVG} needs less.",
        f"If the tail falls below 2.00 s (now 10.0 s), {FEDAVG} needs less.",
        "It still needs the least energy with 5G.",
        "It needs the least on average, but in a tie, with a Pi.",
        "No break-even was found for the tail down to 0 s.",
        "These results omit the x algorithm, which could not be repriced.",
    ]


def test_conditions_name_the_local_alternative_and_what_was_not_checked(write_recommendation):
    record = write_recommendation({"cl": 1, "flw": 2}, best_local={"strategy": "flw"}).record
    assert sensitivity.list_conditions(record) == [
        f"If raw data must stay on the devices, use {FEDAVG}.",
        "Other networks and devices were not analysed, because the runs were not repriced.",
    ]
    analysis = {"winner": "flw", "scenarios": [], "break_evens": []}
    record = write_recommendation(
        {"flw": 1}, sensitivity=analysis, constraints={"max-seconds": 9}
    ).record
    assert sensitivity.list_conditions(record) == [
        "These scenarios were not checked against max-seconds."
    ]


def test_terminal_output_is_escaped_and_quotes_its_command(write_recommendation, write_run, capsys):
    run = write_run("a", assumptions=["World: device phone, and idle power is excluded."])
    recommendation = write_recommendation({"\x1b[31m": 1, "flw": 2, "x": None}, run=run)
    moved = recommendation.folder.rename(recommendation.folder.with_name("a b"))
    type(recommendation)(moved).print_summary()
    output = capsys.readouterr().out
    assert "\x1b" not in output
    assert "Modelled, not measured" in output
    assert "with device phone, and idle power is excluded." in output
    assert "Rejected: the x algorithm. No trial reached the target." in output
    assert f"wattflower run '{moved}/best.toml'" in output


def test_report_without_a_winner_or_runs_is_rebuilt(write_recommendation, write_run, tmp_path):
    directory = write_recommendation({"flw": None}, untuned=None).folder
    page = wattflower.report(directory, out=tmp_path / "out").report
    assert page == tmp_path / "out" / "report.html"
    assert "<h1>No recommendation" in page.read_text(encoding="utf-8")
    assert "flw,missed" in (tmp_path / "out" / "tables" / "candidates.csv").read_text()
    with pytest.raises(wattflower.InputError, match="cannot be combined"):
        wattflower.report(directory, write_run("a").folder)
    (directory / "recommendation.json").rename(directory / "search.json")
    with pytest.raises(wattflower.InputError, match="has not ended"):
        wattflower.report(directory)
