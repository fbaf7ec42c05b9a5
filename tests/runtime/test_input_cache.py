import wattflower
from wattflower.runtime.input_cache import InputCache


def test_warning_about_the_data_is_not_repeated_for_each_seed(tmp_path, caplog):
    path = tmp_path / "table.csv"
    path.write_text("x,empty,label\n" + "".join(f"{i % 7}.5,,{i % 2}\n" for i in range(40)))
    settings = {"data.path": path, "data.label-column": "label", "data.clients": 2}
    cache = InputCache()
    for seed in range(3):
        cache.get_dataset(wattflower.load({}, settings | {"seed": seed}))
    assert sum("empty" in message for message in caplog.messages) == 1
