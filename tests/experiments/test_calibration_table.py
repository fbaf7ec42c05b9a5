"""`calibrate --measurements`, on a synthetic device: 2 ms a step, 1 ns a FLOP, and 3 W."""

import pytest

import wattflower

HEADER = "model,input_shape,batch_size,seconds_per_step,watts"
ROWS = [
    f"mlp,{width},{batch_size},{0.002 + 1e-9 * batch_size * 2 * 512 * (2 * width + 30):.6f},3.5"
    for width in (64, 1000)
    for batch_size in (1, 16, 128)
]


@pytest.fixture
def fit_text(tmp_path):
    def fit_text(*lines, **options):
        (path := tmp_path / "steps.csv").write_text("\n".join(lines), encoding="utf-8")
        (out := tmp_path / "device.toml").unlink(missing_ok=True)
        return wattflower.calibrate(measurements=path, out=out, **options)

    return fit_text


def test_fitted_table_prices_a_run(fit_text, run_experiment, tmp_path):
    fit_text(HEADER, *ROWS, idle_watts=0.5)
    settings = {"device.name": "file", "device.path": tmp_path / "device.toml", "model.hidden": 512}
    ledger = run_experiment("flw", settings | {"train.steps": 10}, estimate=True).ledger
    seconds = 10 * (0.002 + 1e-9 * 16 * 2 * 512 * (2 * 64 + 30))
    row = ledger.query("activity == 'train'").iloc[0]
    assert (row.seconds, row.joules) == pytest.approx((seconds, 3 * seconds), rel=0.05)


def test_spreadsheet_export_gives_the_same_device(fit_text):
    header = "\N{BOM}Model;Input shape;Batch size;Seconds per step;Watts\r"
    rows = [row.replace(",", ";").replace(".", ",") + "\r" for row in ROWS]
    assert fit_text(header, *rows, ";;;;").dump_table() == fit_text(HEADER, *ROWS).dump_table()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["model,batch_size", "mlp,1"], "lacks the columns input-shape, seconds-per-step"),
        ([HEADER, ROWS[0]], "2 to 10,000 rows"),
        ([HEADER, ROWS[0], ROWS[0]], "two models, or two batch sizes"),
        ([HEADER, *ROWS, "mpl,64,1,1,3"], "row 8: model.name: 'mpl' is unknown"),
        ([HEADER, *ROWS, "mlp,big,1,1,3"], "row 8: input-shape is 'big'"),
        ([HEADER, *ROWS, "mlp,9999x9999,1,1,3"], "row 8: .* more than 10,000,000 values"),
        ([HEADER, *ROWS, "mlp,64,1.5,1,3"], "row 8: batch-size should be a positive integer"),
        ([HEADER, *ROWS, "mlp,64,1,0,3"], "row 8: seconds-per-step should be a positive number"),
        ([HEADER, *ROWS, "mlp,64,1,,3"], "row 8: each of .* needs a value"),
        ([f"{HEADER},mode", f"{ROWS[0]},testing", ROWS[1]], "row 2: mode is 'testing'"),
        ([f"{HEADER},hardware", f"{ROWS[0]},a", f"{ROWS[1]},b"], "hardware has several values"),
        ([HEADER, *(row.removesuffix("3.5") for row in ROWS)], "so give --watts"),
    ],
)
def test_invalid_table_is_rejected_by_its_cause(fit_text, tmp_path, lines, message):
    with pytest.raises(wattflower.InputError, match=message):
        fit_text(*lines)
    assert not (tmp_path / "device.toml").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"watts": 4}, "omit --watts"),
        ({"seconds": 5}, "nothing is timed"),
        ({"idle_watts": 4}, "less"),
    ],
)
def test_option_that_contradicts_the_table_is_rejected(fit_text, options, message):
    with pytest.raises(wattflower.InputError, match=message):
        fit_text(HEADER, *ROWS, **options)


def test_only_the_missing_column_is_named(fit_text):
    with pytest.raises(wattflower.InputError, match=r"lacks the columns model\.$"):
        fit_text(HEADER.replace("model", "network"), *ROWS)


def test_table_without_training_steps_is_labelled(fit_text):
    device = fit_text(f"{HEADER},mode", *(f"{row},inference" for row in ROWS[:2]))
    assert device.source.endswith("so the cost of training is assumed.")
