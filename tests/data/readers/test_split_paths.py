import numpy as np
import pytest

from wattflower.data.readers.split_names import detect_splits


@pytest.fixture
def create_directory(write_files, encode_png):
    """Write a file for each of `names`, with one sample whose value is the file's index."""

    def create_directory(names):
        return write_files(
            {
                name: encode_png(index) if name.endswith(".png") else f"a,label\n{index},x\n"
                for index, name in enumerate(names.split())
            }
        )

    return create_directory


@pytest.mark.parametrize(
    "names",
    [
        "trainset.csv testset.csv",
        "TrainData.csv TestData.csv",
        "TRAININGSET.CSV TESTSET.CSV",
        "TrainData/a.csv TestData/a.csv",
        "HARTrain.csv HARTest.csv",
        "iristrain.csv iristest.csv",
        "datatraining.txt datatest2.txt",
        "Trainingsdaten.csv Testdaten.csv",
        "a_trn.csv a_tst.csv",
        "zip_tr.csv zip_te.csv",
        "train.csv hold-out.csv",
        "train.csv eval.csv",
        "contest_train.csv contest_test.csv",
        "training_data/train.csv training_data/test.csv",
        "train/dev1.csv test/dev1.csv",
    ],
)
def test_file_names_define_splits(names, create_directory, load_dataset, get_split_values):
    assert get_split_values(load_dataset(create_directory(names))) == [[0], [], [1]]


def test_eval_is_validation_if_test_exists(create_directory, load_dataset, get_split_values):
    assert get_split_values(load_dataset(create_directory("train.csv eval.csv test.csv"))) == [
        [0],
        [1],
        [2],
    ]


def test_ordinary_words_are_not_splits(create_directory, load_dataset, get_split_values):
    names = "contest.csv latest.csv constraint.csv interval.csv device.csv Testament.csv"
    assert detect_splits(names.split()) == {}
    assert get_split_values(load_dataset(create_directory(names))) == [[0, 1, 2, 3, 4, 5], [], []]


@pytest.mark.parametrize(
    "names",
    [
        "train.csv contest.csv",
        "learn.csv test.csv",
        "trainval.csv test.csv",
        "train.csv test.csv tuning.csv",
        "train.csv val.csv test.csv holdout.csv",
        "mytrainrows.csv finaltest.csv",
        "train/train.csv train/val.csv test/test.csv",
        "train/cat/1.png train/dog/1.png probe/cat/1.png",
        "train/freight/1.png bus/1.png",
        "train/1.png test/1.png unlabelled/1.png",
    ],
)
def test_partly_recognized_names_are_rejected(names, create_directory, get_load_error):
    assert "data.train-files" in get_load_error(path=create_directory(names))


def test_split_in_another_format_is_rejected(save_npz, create_directory, get_load_error):
    save_npz("train.npz", x=[1, 2], y=[0, 1])
    assert "test.csv names the test split" in get_load_error(path=create_directory("test.csv"))


def test_files_without_samples_are_skipped(
    create_directory, write_files, load_dataset, get_split_values
):
    write_files({"classes.csv": "name\ncat\n", "submission.csv": "id,label\n1,x\n"})
    assert get_split_values(load_dataset(create_directory("train.csv test.csv"))) == [[0], [], [1]]


def test_patterns_override_names(create_directory, load_dataset, get_load_error, get_split_values):
    path = create_directory("blood_test.csv b.csv probe/c.csv")
    assert get_split_values(load_dataset(path, test_files="probe/")) == [[0, 1], [], [2]]
    assert get_split_values(load_dataset(path, train_files="bl*", validation_files="b.csv")) == [
        [0],
        [1],
        [],
    ]
    assert "data.test-files is 'd*'" in get_load_error(path=path, test_files="d*")
    assert "is a file" in get_load_error(path=path / "b.csv", test_files="b.csv")


@pytest.mark.parametrize(
    "template",
    [
        "{split}set/{label}/1.png",
        "training_data/{split}/{label}/1.png",
        "seg_{split}/seg_{split}/{label}/1.png",
        "{split}/images/{label}/1.png",
        "{split}/{label}/images/1.png",
        "{label}/{split}/1.png",
        "{label}/{split}_1.png",
    ],
)
def test_image_paths_define_splits_and_classes(
    template, create_directory, load_dataset, get_split_values
):
    pairs = [(split, label) for split in ("train", "test") for label in ("cat", "dog")]
    names = " ".join(template.format(split=split, label=label) for split, label in pairs)
    dataset = load_dataset(create_directory(names))
    assert get_split_values(dataset) == [[0, 1], [], [2, 3]]
    assert dataset.y.tolist() == dataset.test.y.tolist() == ["cat", "dog"]


@pytest.mark.parametrize("parent", ["", "objects/", "trainset/"])
def test_classes_may_contain_split_words(parent, create_directory, load_dataset):
    classes = ["bus", "test_tube", "train"]
    dataset = load_dataset(create_directory(" ".join(f"{parent}{name}/1.png" for name in classes)))
    assert (dataset.y.tolist(), dataset.test) == (classes, None)


def test_reader_version_1_pools_unrecognized_names(
    create_directory, load_dataset, get_split_values
):
    path = create_directory("trainset.csv testset.csv")
    assert get_split_values(load_dataset(path, reader_version=1)) == [[0, 1], [], []]
    assert np.array_equal(load_dataset(path).x, [[0]])
