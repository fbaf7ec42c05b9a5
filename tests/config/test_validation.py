import pytest

from wattflower import InputError, load
from wattflower.config.overrides import parse_settings


def load_with(*assignments, config="demo"):
    return load(config, parse_settings(assignments))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("round=3", "round is not a key. Did you mean 'rounds'?"),
        ("trian.epochs=3", "trian is not a key. Did you mean 'train'?"),
        ("epochs=3", "epochs is not a key. Did you mean 'train.epochs'?"),
        ("train.lr=3", "train.lr is not a key. Choose from: epochs, steps, batch-size"),
        ("strategy.top=3", "strategy.top is not a key of flw. It applies to skiptrain-pl."),
        ("model.hiden=3", "Did you mean 'model.hidden'?"),
        ("core.edge-router.joule-per-bit=1", "Did you mean 'core.edge-router.joules-per-bit'?"),
        ("strategy.name=dpsdg", "'dpsdg' is unknown. Did you mean 'dpsgd'?"),
        ("model.name=resnet-18", "Did you mean 'resnet18'?"),
        ("model.name=net.py", "as in 'net.py:NAME'"),
        ("model.name=nowhere:net", "cannot import nowhere"),
        ("model.name=torch.nn:Lineer", "Did you mean 'Linear'?"),
        ("data.partition=dirichelt", "Did you mean 'dirichlet'?"),
        ("rounds=0", "rounds: 0 should be greater than 0."),
        ("rounds=many", "rounds: 'many' should be a valid integer"),
        ("rounds=true", "rounds: True should be a number."),
        ("model.hidden=-1", "model.hidden: -1 should be greater than 0."),
        ("train.learning-rate=nan", "should be a finite number"),
        ("evaluate.target=90", "evaluate.target: 90 should be less than or equal to 1."),
        (
            "strategy=cl",
            "strategy is a table, not a value. Set one of its keys, such as strategy.name",
        ),
        ("rounds.x=1", "rounds is a value, not a table"),
        ("rounds", "Write KEY=VALUE"),
        ("data.name=file", "data.path is required."),
    ],
)
def test_invalid_setting_gives_one_line_error(text, message):
    with pytest.raises(InputError) as raised:
        load_with(text)
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)
