import json


def test_leaf_shards_are_concatenated(write_files, load_dataset):
    def format_shard(writer, label):
        return json.dumps({"user_data": {writer: {"x": [[0.5] * 784], "y": [label]}}})

    shards = {"train/0.json": format_shard("a", 1), "train/1.json": format_shard("b", 2)}
    dataset = load_dataset(write_files(shards | {"test/0.json": format_shard("a", 2)}))
    assert dataset.x.shape == (2, 1, 28, 28)
    assert (dataset.writers.tolist(), dataset.test.y.tolist()) == (["a", "b"], [2])
