import numpy as np
import pytest
from data_helpers import ALPHABET, decode_samples

from wattflower.config.data import DataConfig, TextShape
from wattflower.data.client_metadata import (
    ClientMetadata,
    DataSchema,
    encode_local_samples,
    federate_metadata,
)
from wattflower.data.dataset import Dataset
from wattflower.data.text import Text
from wattflower.errors import InputError


def test_deployment_keeps_precision_and_counts_float_upload_bytes():
    clients = [
        ClientMetadata.from_dataset(Dataset(1.7e9 + np.array([t, t + 2]), [0, 1]), "symmetric")
        for t in (1, 5)
    ]
    dataset = federate_metadata(clients, DataConfig(scale="symmetric"), 0)
    scaling = DataSchema.model_validate_json(
        DataSchema.from_federated_dataset(dataset).model_dump_json()
    ).get_scaling()
    assert (scaling.offset.item(), scaling.scale.item()) == (1.7e9 + 4, 3)
    assert dataset.bytes_per_sample == 5


def test_clients_share_one_alphabet(write_file):
    texts = [Text({"first": "ab a\nb"}, window=2), Text({"second": "bcb"}, window=2)]
    data = DataConfig(path=write_file({"server": ALPHABET}), window=2)
    clients = [ClientMetadata.from_dataset(text, "standard") for text in texts]
    dataset = federate_metadata(clients, data, 0)
    schema = DataSchema.model_validate_json(
        DataSchema.from_federated_dataset(dataset).model_dump_json()
    )
    assert isinstance(schema.input_shape, TextShape)
    assert decode_samples(dataset, encode_local_samples(texts[0], schema))[1:3] == [
        "b a",
        " a\n",
    ]
    assert dataset.bytes_per_sample == (6 + 3) / (4 + 1)
    validation, test = (decode_samples(dataset, p) for p in (dataset.validation, dataset.test))
    assert set("".join(validation)).isdisjoint("".join(test))
    with pytest.raises(InputError, match=r"Only some .* contain text"):
        federate_metadata([clients[0].model_copy(update={"text_bytes": 0})], data, 0)


def test_clients_share_imputation_and_target_scaling():
    datasets = [
        Dataset(x, y, feature_names=["a", "b"])
        for x, y in [([[1, np.nan], [3, np.nan]], [0.5, 2.5]), ([[np.nan, 7], [5, 9]], [0.5, 2.5])]
    ]
    for method, expected_scale in ("standard", (8 / 3) ** 0.5), ("symmetric", 2):
        clients = [ClientMetadata.from_dataset(data, method, "regression") for data in datasets]
        dataset = federate_metadata(clients, DataConfig(scale=method), 0, "regression")
        np.testing.assert_allclose(dataset.scaling.scale, [expected_scale, 1])
        schema = DataSchema.from_federated_dataset(dataset)
        samples = encode_local_samples(datasets[0], schema, "regression")
        assert (samples.x.tolist(), samples.y.tolist()) == ([[1, 8], [3, 8]], [[-1], [1]])


def test_categorical_column_on_a_supernode_is_rejected(save_frame, load_dataset):
    dataset = load_dataset(save_frame({"site": ["north", "south"], "label": [0, 1]}))
    with pytest.raises(InputError, match=r"share no encoding .*: site"):
        ClientMetadata.from_dataset(dataset, "standard")
