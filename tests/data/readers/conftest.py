import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image


@pytest.fixture
def encode_png():
    """Encode a PIL image, an array of (channels, height, width), or one grey level."""

    def encode_png(image):
        if isinstance(image, int):
            image = Image.new("L", (2, 2), image)
        elif not isinstance(image, Image.Image):
            image = Image.fromarray(image.transpose(1, 2, 0))
        image.save(buffer := io.BytesIO(), "PNG")
        return buffer.getvalue()

    return encode_png


@pytest.fixture
def get_split_values():
    """Return the sorted first input values of the train, validation and test splits."""

    def get_split_values(dataset):
        splits = dataset, dataset.validation, dataset.test
        return [sorted(s.x.reshape(len(s.x), -1)[:, 0].tolist()) if s else [] for s in splits]

    return get_split_values


@pytest.fixture(params=["csv", "parquet"])
def save_table(request, tmp_path):
    def save_table(columns):
        path = tmp_path / f"table.{request.param}"
        getattr(pd.DataFrame(columns), f"to_{request.param}")(path, index=False)
        return path

    return save_table


@pytest.fixture
def rgb_images():
    """Three images of height 5 and width 6, with no value repeated within an image."""
    return (np.arange(270) % 251).astype(np.uint8).reshape(3, 3, 5, 6)
