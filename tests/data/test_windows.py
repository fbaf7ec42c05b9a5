import pytest
from data_helpers import ALPHABET, decode_samples

from wattflower.config.data import DataConfig, TextShape
from wattflower.data.federation import federate, federate_placeholders


def test_label_is_the_next_character_and_no_window_spans_two_roles(write_file):
    roles = {"a": "ab\ncdef", "b": "uvwxyz", "c": "0123", "d": "ABCD", "short": "hm"}
    data = DataConfig(path=write_file(roles), window=3, stride=2, clients=2, test_fraction=0.1)
    dataset = federate(data, 0, 32)
    subsets = [*dataset.shards, dataset.validation, dataset.test]
    assert sorted(sorted(decode_samples(dataset, subset)) for subset in subsets) == [
        ["\ncde", "ab\nc"],
        ["0123"],
        ["ABCD"],
        ["uvwx", "wxyz"],
    ]
    assert isinstance(dataset.input_shape, TextShape)
    assert "Roles skipped as too short: 1." in dataset.description


def test_suffix_of_a_role_is_held_out_after_a_gap(write_file):
    data = DataConfig(
        path=write_file({"a": ALPHABET}), window=2, test_fraction=0.1, validation_fraction=0.1
    )
    dataset = federate(data, 0, 32)
    assert max(decode_samples(dataset, dataset.shards[0])) == "pqr"
    assert sorted(decode_samples(dataset, dataset.validation)) == ["stu", "tuv"]
    assert sorted(decode_samples(dataset, dataset.test)) == ["wxy", "xyz"]


@pytest.mark.parametrize(
    ("stride", "sample_bytes"),
    # Six windows cover all 10 characters; two cover 5 and 5. Each é takes two bytes.
    [(1, 12 / 6), (5, 12 / 2)],
)
def test_upload_size_counts_each_character_once(stride, sample_bytes, write_file):
    path = write_file(dict.fromkeys("abcdefgh", "été fin de"))
    data = DataConfig(path=path, window=4, stride=stride, clients=3)
    assert federate(data, 0, 32).bytes_per_sample == sample_bytes
    assert federate_placeholders(data, 0, 32).bytes_per_sample == sample_bytes


def test_upload_size_counts_shared_characters_once_per_client(write_file):
    path = write_file({"a": ALPHABET + ALPHABET.upper()})
    dataset = federate(DataConfig(path=path, window=3, clients=4, partition="iid"), 0, 32)
    character_count = sum(
        len(set("".join(decode_samples(dataset, shard)))) for shard in dataset.shards
    )
    assert dataset.bytes_per_sample * dataset.sizes.sum() == pytest.approx(character_count)
