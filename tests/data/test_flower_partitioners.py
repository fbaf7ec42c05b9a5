import numpy as np
import pytest
import torchvision  # noqa: F401  The formats of `datasets` depend on whether it is imported.
from data_helpers import ROWS, federate_file, get_writers

from wattflower.config.data import DataConfig
from wattflower.data.federation import federate
from wattflower.data.samples import Samples

DISTRIBUTION = {
    "distribution-array": [[1, 2], [2, 1], [1, 1], [3, 1]],
    "num-unique-labels-per-partition": 2,
    "preassigned-num-samples-per-label": 2,
}
#: Seven training writers have 140 samples, 35 of each class.
CASES = [
    ("Continuous", {"strictness": 0.5}, None),
    ("Dirichlet", {"alpha": 5, "min_partition_size": 2}, None),
    ("Distribution", DISTRIBUTION, None),
    ("Exponential", {}, None),
    ("GroupedNaturalId", {"group-size": 2}, [40, 40, 40, 20]),
    ("Iid", {}, [35] * 4),
    ("InnerDirichlet", {"partition-sizes": [50, 40, 30, 20]}, [50, 40, 30, 20]),
    ("Linear", {}, [14, 28, 42, 56]),
    ("Pathological", {"class-assignment-mode": "deterministic"}, None),
    ("Shard", {"num-shards-per-partition": 1}, [35] * 4),
    ("Size", {"partition-sizes": [100, 20, 10, 10]}, [100, 20, 10, 10]),
    ("Square", {}, None),
]


def list_rows(dataset):
    return [shard.x.ravel().tolist() for shard in dataset.shards]


@pytest.mark.parametrize(("name", "parameters", "sizes"), CASES, ids=[case[0] for case in CASES])
def test_partitioner_divides_training_rows_reproducibly(name, parameters, sizes, writers_path):
    options = {"partition": f"{name}Partitioner", "partitioner": parameters, "clients": 4}
    dataset = federate_file(writers_path, **options)
    rows = Samples.join([*dataset.shards, dataset.validation, dataset.test]).x.ravel()
    assert (len(dataset.shards), sorted(rows)) == (4, list(ROWS))
    assert sizes in (None, dataset.sizes.tolist())
    assert list_rows(federate_file(writers_path, **options)) == list_rows(dataset)


def test_label_and_writer_columns_reach_the_partitioner(writers_path):
    options = {"partition": "PathologicalPartitioner", "classes_per_client": 1, "clients": 8}
    assert {len(set(shard.y)) for shard in federate_file(writers_path, **options).shards} == {1}
    shards = federate_file(writers_path, partition="NaturalIdPartitioner").shards
    assert [len(get_writers(shard)) for shard in shards] == [1] * 7


def test_seed_reaches_the_partitioner(save_npz):
    splits = {f"{key}_{name}": ROWS % 4 for key in "xy" for name in ("train", "val", "test")}
    config = DataConfig(path=save_npz(**splits), partition="DirichletPartitioner", clients=3)
    assert len({tuple(federate(config, seed, 32).sizes) for seed in range(2)}) == 2


def test_any_column_of_a_table_may_define_clients(save_frame):
    path = save_frame({"Site": np.array(["x", "y", "z"])[ROWS % 3], "label": ROWS % 2})
    options = {"partition": "NaturalIdPartitioner", "partitioner": {"partition-by": "Site"}}
    shards = federate_file(path, **options).shards
    assert [shard.x.mean(axis=0).tolist() for shard in shards] == np.eye(3).tolist()


def test_subclass_supplies_a_function(writers_path, write_file):
    source = """
from flwr_datasets.partitioner import IdToSizeFncPartitioner

class Cubic(IdToSizeFncPartitioner):
    def __init__(self, num_partitions):
        super().__init__(num_partitions, lambda index: index**3)
"""
    name = f"{write_file(source, 'mine.py')}:Cubic"
    assert federate_file(writers_path, partition=name, clients=2).sizes.tolist() == [15, 125]


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("Shards", {}, "Did you mean 'ShardPartitioner'?"),
        ("Shard", {"shard-sise": 2}, "Did you mean 'shard-size'?"),
        ("Size", {}, "Set data.partitioner.partition-sizes"),
        ("Size", {"partition-sizes": [999]}, "greater than the size of the dataset"),
        ("Size", {"partition-sizes": [70, 70]}, "creates 2 clients. Remove data.clients"),
        ("InnerDirichlet", {"partition-sizes": [0] + [7] * 19}, "1 of 20 clients without a sample"),
        ("IdToSizeFnc", {}, "Name a subclass"),
        ("NaturalId", {"partition-by": "site"}, "no column 'site'"),
        ("VerticalEven", {}, "gives each client other columns"),
    ],
)
def test_invalid_partitioner_is_rejected(name, parameters, expected, writers_path, get_load_error):
    options = {"partition": f"{name}Partitioner", "partitioner": parameters, "clients": 20}
    assert expected in get_load_error(path=writers_path, **options)
