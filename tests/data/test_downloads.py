"""Downloads from a server that the tests start on the loopback address."""

import gzip
import hashlib
import io
import struct
import tarfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet
from scipy.io import savemat
from torchvision import datasets

from wattflower.config.data import DataConfig
from wattflower.data import downloads
from wattflower.data.federation import federate_placeholders

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), np.uint8)


class FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        content = self.server.files[self.path[1:]]
        self.send_response(200)
        if self.server.framing == "length":
            self.send_header("Content-Length", str(len(content)))
        elif self.server.framing == "chunked":
            self.send_header("Transfer-Encoding", "chunked")
            content = b"%x\r\n%b\r\n0\r\n\r\n" % (len(content), content)
        self.end_headers()
        self.wfile.write(content[: self.server.truncate_at])
        if self.server.is_stalled:
            self.connection.settimeout(10)
            self.connection.recv(1)  # Blocks until the client disconnects.

    def log_message(self, *arguments):
        pass


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("WATTFLOWER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(cache_directory, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), FileHandler) as server:
        server.files, server.truncate_at = {}, None
        server.framing, server.is_stalled = "length", False
        server.url = f"http://127.0.0.1:{server.server_port}/"
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def compute_md5(content):
    return hashlib.md5(content).hexdigest()


def capture_bytes(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture
def femnist_files(server, monkeypatch):
    image = {"bytes": capture_bytes(lambda file: Image.fromarray(PIXELS[0, 0]).save(file, "PNG"))}
    table = pa.table({"image": [image] * 2, "writer_id": ["f1", "f2"], "character": [10, 61]})
    server.files["train.parquet"] = capture_bytes(lambda file: parquet.write_table(table, file))
    monkeypatch.setattr(downloads, "FEMNIST_URL", server.url + "train.parquet")


@pytest.fixture
def svhn_files(server, monkeypatch):
    split_list = {}
    for split, label in ("train", 1), ("extra", 2), ("test", 10):
        arrays = {"X": PIXELS.transpose(2, 3, 1, 0), "y": np.full((4, 1), label)}
        content = server.files[f"{split}.mat"] = capture_bytes(
            lambda file, arrays=arrays: savemat(file, arrays)
        )
        split_list[split] = [f"{server.url}{split}.mat", f"{split}.mat", compute_md5(content)]
    monkeypatch.setattr(datasets.SVHN, "split_list", split_list)


def load_dataset(name, **options):
    return DataConfig(name=name, **options).build(0)


def test_femnist_is_downloaded_once(server, femnist_files):
    load_dataset("femnist")
    server.files.clear()
    dataset = load_dataset("femnist")
    np.testing.assert_array_equal(dataset.x[1, 0], PIXELS[0, 0])
    assert [dataset.class_names[label] for label in dataset.y] == ["A", "z"]
    assert dataset.writers.tolist() == ["f1", "f2"]


@pytest.mark.parametrize(("extra", "label"), [(False, 1), (True, 2)])
def test_svhn_downloads_only_the_required_splits(extra, label, svhn_files, cache_directory):
    dataset = load_dataset("svhn", extra=extra)
    np.testing.assert_array_equal(dataset.x, PIXELS)
    assert (dataset.y[0], dataset.test.y[0], len(list(cache_directory.iterdir()))) == (
        label,
        0,
        2 + extra,
    )
    assert dataset.validation.y[0] == 1 if extra else dataset.validation is None


@pytest.mark.parametrize(
    ("name", "dataset_class", "last_class_name"),
    [("mnist", datasets.MNIST, "9 - nine"), ("fashion-mnist", datasets.FashionMNIST, "Ankle boot")],
)
def test_idx_datasets_fall_back_to_the_next_mirror(
    name, dataset_class, last_class_name, server, monkeypatch
):
    for split, count in ("train", 4), ("t10k", 2):
        images = struct.pack(">4i", 0x803, count, 32, 32) + PIXELS[:count, 0].tobytes()
        labels = struct.pack(">2i", 0x801, count) + bytes(range(count))
        server.files[f"{split}-images-idx3-ubyte.gz"] = gzip.compress(images)
        server.files[f"{split}-labels-idx1-ubyte.gz"] = gzip.compress(labels)
    monkeypatch.setattr(dataset_class, "mirrors", [server.url + "corrupt/", server.url])
    monkeypatch.setattr(
        dataset_class, "resources", [(f, compute_md5(c)) for f, c in server.files.items()]
    )
    server.files |= {f"corrupt/{filename}": b"?" for filename in server.files}
    dataset = load_dataset(name)
    np.testing.assert_array_equal(dataset.x, PIXELS[:, :1])
    assert (dataset.test.y.tolist(), dataset.class_names[-1]) == ([0, 1], last_class_name)


def test_cifar_is_read_from_the_binary_version(server, monkeypatch):
    rows = np.c_[np.uint8([0, 1, 1, 0]), PIXELS.reshape(4, -1)]
    files = {
        "data_batch_2.bin": rows[1:3].tobytes(),
        "test_batch.bin": rows[3].tobytes(),
        "data_batch_1.bin": rows[0].tobytes(),
        "batches.meta.txt": b"airplane\nautomobile\n\n",
    }

    def write_archive(file):
        with tarfile.open(fileobj=file, mode="w:gz") as archive:
            for name, content in files.items():
                member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))

    server.files["cifar"] = capture_bytes(write_archive)
    monkeypatch.setattr(downloads, "CIFAR_10_URL", server.url + "cifar")
    monkeypatch.setattr(downloads, "CIFAR_10_MD5", compute_md5(server.files["cifar"]))
    dataset = load_dataset("cifar-10")
    np.testing.assert_array_equal(np.r_[dataset.x, dataset.test.x], PIXELS)
    assert [dataset.class_names[label] for label in dataset.y[:2]] == ["airplane", "automobile"]


def test_shakespeare_is_cached_as_text_and_estimated_without_downloading(
    server, monkeypatch, get_load_error
):
    monkeypatch.setattr(downloads, "SHAKESPEARE_URL", server.url + "shakespeare.csv")
    placeholders = federate_placeholders(DataConfig(name="shakespeare", stride=100), 0, 32)
    assert placeholders.sizes.tolist() == [38] * 20
    assert "assumed" in placeholders.assumptions[0]

    server.files["shakespeare.csv"] = b'character_id,x,y\nLEAR,"O, r",e\nLEAR,", re",a\n'
    server.truncate_at = 43
    assert "cannot download shakespeare" in get_load_error(name="shakespeare")
    server.truncate_at = None
    load_dataset("shakespeare")
    server.files.clear()
    text = load_dataset("shakespeare", window=3)
    assert (text.texts, text.window) == ({"LEAR": "O, rea"}, 3)


@pytest.mark.parametrize("name", ["femnist", "svhn"])
def test_truncated_download_leaves_no_cache_entry(
    name, server, femnist_files, svhn_files, cache_directory, get_load_error
):
    server.truncate_at = 500
    assert f"cannot download {name}" in get_load_error(name=name)
    assert not list(cache_directory.iterdir())
    server.truncate_at = None
    assert load_dataset(name).x.shape[2:] == (32, 32)


@pytest.mark.parametrize(
    ("framing", "expected"),
    [("length", "received 24 of 31 bytes"), ("chunked", "IncompleteRead"), (None, "no Content-L")],
)
def test_truncation_at_a_row_boundary_is_detected(
    framing, expected, server, cache_directory, monkeypatch, get_load_error
):
    monkeypatch.setattr(downloads, "SHAKESPEARE_URL", server.url + "plays.csv")
    server.files["plays.csv"] = b"character_id,x,y\nA,ab,c\nA,bc,d\n"
    server.framing, server.truncate_at = framing, 24
    assert expected in get_load_error(name="shakespeare")
    assert not list(cache_directory.iterdir())
    server.framing, server.truncate_at = framing or "length", None
    assert load_dataset("shakespeare").texts == {"A": "abcd"}


@pytest.mark.parametrize("name", ["femnist", "svhn", "mnist"])
def test_stalled_response_times_out(
    name, server, femnist_files, svhn_files, cache_directory, monkeypatch, get_load_error
):
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.05)
    monkeypatch.setattr(datasets.MNIST, "mirrors", [server.url])
    server.files["train-images-idx3-ubyte.gz"] = bytes(100)
    server.truncate_at, server.is_stalled = 10, True
    assert "timed out" in get_load_error(name=name)
    assert not list(cache_directory.iterdir())


def test_connection_failure_is_a_single_line_error(server, femnist_files, get_load_error):
    server.shutdown()
    server.server_close()
    assert "Check the network, or set data.path to a local copy" in get_load_error(name="femnist")


def test_damaged_or_unwritable_cache_is_reported(
    femnist_files, cache_directory, get_load_error, monkeypatch
):
    load_dataset("femnist")
    (cache_directory / "femnist/x.npy").write_bytes(b"")
    assert f"{cache_directory / 'femnist'} is damaged. Delete it" in get_load_error(name="femnist")
    monkeypatch.setenv("WATTFLOWER_CACHE", str(cache_directory / "femnist/x.npy"))
    assert "Set WATTFLOWER_CACHE" in get_load_error(name="femnist")
