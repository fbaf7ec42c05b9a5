import numpy as np
from data_helpers import federate_file, get_writers


def test_spare_writers_falls_back_to_holding_out_samples(writers_path):
    dataset = federate_file(writers_path, clients=8, split="spare-writers")
    training_writers = get_writers(*dataset.shards)
    assert get_writers(dataset.test, dataset.validation) <= training_writers
    assert "includes the training writers" in dataset.description


def test_small_writers_keep_two_training_samples(save_npz):
    writer = np.repeat(range(6), [2, 2, 2, 2, 1, 11])
    path = save_npz(x=np.arange(20), y=np.arange(20) % 2, writer=writer)
    sizes = federate_file(path, clients=5, split="spare-writers").sizes
    assert sorted(sizes) == [2, 2, 2, 2, 5]
    assert sorted(federate_file(path, split="random").sizes) == [1, 2, 2, 2, 2, 5]


def test_random_split_does_not_depend_on_the_client_count(writers_path):
    three_clients, ten_clients = (
        federate_file(writers_path, split="random", clients=count) for count in (3, 10)
    )
    np.testing.assert_array_equal(three_clients.test.x, ten_clients.test.x)
    assert len(get_writers(*ten_clients.shards)) == 10


def test_writer_split_prevents_leakage_between_sessions(run_experiment, save_npz):
    rng = np.random.default_rng(0)
    sessions = np.repeat(np.arange(160), 20)
    x = rng.normal(size=(160, 128))[sessions] + rng.normal(0, 0.1, (len(sessions), 128))
    path = save_npz(x=x, y=rng.integers(0, 2, 160)[sessions], writer=sessions // 16)
    settings = {"data.path": path, "data.clients": 10, "rounds": 5, "model.hidden": 64}
    assert run_experiment("cl", settings).summary.accuracy < 0.75
    assert run_experiment("cl", settings | {"data.split": "random"}).summary.accuracy > 0.85
