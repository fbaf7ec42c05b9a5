"""Downloads the published data sets, and stores them in the cache."""

import json
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
from rich.console import Console
from rich.progress import wrap_file

from wattflower.data.cache import Downloader, load_entry
from wattflower.data.dataset import Dataset
from wattflower.data.text import Text
from wattflower.errors import InputError, prefix_errors

#: Applies to connecting and to each read, not to the whole transfer.
TIMEOUT_SECONDS = 30
_FLOWER_DATASETS_URL = "https://huggingface.co/datasets/flwrlabs"
FEMNIST_URL = f"{_FLOWER_DATASETS_URL}/femnist/resolve/main/data/train-00000-of-00001.parquet"
SHAKESPEARE_URL = f"{_FLOWER_DATASETS_URL}/shakespeare/resolve/main/shakespeare.csv"
#: The binary version. torchvision downloads the pickled one.
CIFAR_10_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CIFAR_10_MD5 = "c32a1d4ab5d03f1284b67883e8d87530"


def load_cached_dataset(name: str, download: Downloader[Dataset]) -> Dataset:
    return load_entry(name, download, _save_dataset, _load_dataset)


def load_cached_text(name: str, download: Downloader[Mapping[str, str]]) -> Mapping[str, str]:
    def save_texts(texts: Mapping[str, str], path: Path) -> None:
        path.write_text(json.dumps(texts), "utf-8")

    return load_entry(name, download, save_texts, lambda path: json.loads(path.read_bytes()))


def download_femnist(directory: Path) -> Dataset:
    # No checksum is confirmed. The parquet footer and each PNG's CRC detect corruption.
    return _read_file(_download_file(FEMNIST_URL, None, directory), Dataset)


def download_shakespeare(directory: Path) -> Mapping[str, str]:
    # No checksum is published. Consecutive rows overlap, which lets the reader detect corruption.
    return _read_file(_download_file(SHAKESPEARE_URL, None, directory), Text).texts


def download_cifar_10(directory: Path) -> Dataset:
    with tarfile.open(_download_file(CIFAR_10_URL, CIFAR_10_MD5, directory)) as tar:
        files = {Path(info.name).name: f.read() for info in tar if (f := tar.extractfile(info))}

    def decode_split(prefix: str) -> Dataset:
        content = b"".join(files[name] for name in sorted(files) if name.startswith(prefix))
        rows = np.frombuffer(content, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
        class_names = files["batches.meta.txt"].decode().split()
        return Dataset(rows[:, 1:].reshape(-1, 3, 32, 32), rows[:, 0], class_names=class_names)

    return decode_split("data_batch").with_splits({"test": decode_split("test_batch")})


def download_svhn(split_name: str, directory: Path) -> Dataset:
    from torchvision.datasets import SVHN

    # Instantiating SVHN would copy the images again, so only its URLs and checksums are used.
    url, _, md5 = SVHN.split_list[split_name]
    return _read_file(_download_file(url, md5, directory), Dataset)


def download_from_torchvision(class_name: str, directory: Path) -> Dataset:
    from torchvision import datasets

    dataset_class = getattr(datasets, class_name)
    (raw_directory := directory / class_name / "raw").mkdir(parents=True, exist_ok=True)
    # torchvision's downloader has no timeout, and retries over HTTP when HTTPS fails.
    for filename, md5 in dataset_class.resources:
        urls = [mirror + filename for mirror in dataset_class.mirrors]
        datasets.utils.extract_archive(_download_from_mirrors(urls, md5, directory), raw_directory)
    train, test = dataset_class(directory), dataset_class(directory, train=False)
    test_split = Dataset(test.data, test.targets)
    return Dataset(train.data, train.targets, test=test_split, class_names=train.classes)


def _download_from_mirrors(urls: list[str], md5: str, directory: Path) -> Path:
    for url in urls[:-1]:
        with suppress(InputError):
            return _download_file(url, md5, directory)
    return _download_file(urls[-1], md5, directory)


def _download_file(url: str, md5: str | None, directory: Path) -> Path:
    from torchvision.datasets.utils import check_integrity

    path = directory / Path(url).name
    request = Request(url, headers={"User-Agent": "wattflower"})
    with prefix_errors(url), urlopen(request, timeout=TIMEOUT_SECONDS) as response:
        expected_bytes = response.length
        # http.client itself raises IncompleteRead for a truncated chunked response.
        if expected_bytes is None and not response.chunked and not md5:
            raise InputError("the response has no Content-Length, so truncation is undetectable.")
        console = Console(stderr=True)
        is_hidden = not (expected_bytes and console.is_terminal)
        progress = wrap_file(
            response, expected_bytes or 0, description=path.name, console=console, disable=is_hidden
        )
        with progress as source, path.open("wb") as destination:
            shutil.copyfileobj(source, destination)
        if expected_bytes not in (None, received_bytes := path.stat().st_size):
            raise InputError(f"received {received_bytes:,} of {expected_bytes:,} bytes.")
        if not check_integrity(path, md5):
            raise InputError(f"the file is corrupted: its MD5 checksum is not {md5}.")
    return path


def _read_file[T: (Dataset, Text)](path: Path, expected_type: type[T]) -> T:
    from wattflower.data.readers import dispatch
    from wattflower.data.readers.options import ReaderOptions

    if not isinstance(content := dispatch.read_dataset(path, ReaderOptions()), expected_type):
        raise InputError(f"{path.name} does not have its documented format.")
    return content


def _save_dataset(dataset: Dataset, directory: Path) -> None:
    directory.mkdir()
    for field in ("x", "y", "writers", "class_names"):
        if (array := getattr(dataset, field)) is not None:
            np.save(directory / f"{field}.npy", np.ascontiguousarray(array), allow_pickle=False)
    for name, split in dataset.own_splits.items():
        _save_dataset(split, directory / name)


def _load_dataset(directory: Path) -> Dataset:
    arrays = {path.stem: np.load(path, mmap_mode="r") for path in directory.glob("*.npy")}
    splits = {path.name: _load_dataset(path) for path in directory.glob("*/")}
    return Dataset(**arrays).with_splits(splits)
