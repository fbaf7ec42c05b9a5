import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from wattflower.data.readers.images import decode_images
from wattflower.errors import InputError


def encode_image(values, dtype, file_format="PNG"):
    Image.fromarray(np.array(values, dtype)).save(buffer := io.BytesIO(), file_format)
    return buffer.getvalue()


def encode_colour_png(pixel):
    """Return one 16-bit RGB or RGBA pixel, which Pillow cannot write."""
    header = struct.pack(">2I5B", 1, 1, 16, {3: 2, 4: 6}[len(pixel)], 0, 0, 0)
    row = zlib.compress(b"\0" + np.array(pixel, ">u2").tobytes())
    chunks = (b"IHDR" + header, b"IDAT" + row, b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


@pytest.mark.parametrize(
    ("values", "dtype", "file_format"),
    [
        ([1, 200], "u2", "PNG"),
        ([4094, 4095], "u2", "PNG"),
        ([1, 65535], ">u2", "TIFF"),
        ([1, 4095], "u2", "PPM"),
        ([-5, 2**24 + 1], "i4", "TIFF"),
        ([0.125, -300.5], "f4", "TIFF"),
    ],
)
def test_values_are_exact(values, dtype, file_format):
    source = encode_image([values], dtype, file_format)
    assert decode_images([source], None).tolist() == [[[values]]]
    assert decode_images([source], (3, 1, 2)).tolist() == [[[values]] * 3]


@pytest.mark.parametrize("alpha", [[], [65535]])
def test_colour_keeps_16_bits(alpha):
    source = encode_colour_png([100, 4095, 65000, *alpha])
    assert decode_images([source], None).ravel().tolist() == [100, 4095, 65000]
    # 0.299 * 100 + 0.587 * 4095 + 0.114 * 65000 = 9843.7
    assert decode_images([source], (1, 2, 1)).ravel().tolist() == [9844, 9844]


def test_resizing_does_not_wrap_around():
    row = decode_images([encode_image([[0, 0, 65535, 65535]], "u2")], (1, 1, 16)).ravel().tolist()
    assert (row[0], row[-1], row) == (0, 65535, sorted(row))


@pytest.mark.parametrize(
    "deep_image", [encode_image([[4095]], "u2"), encode_image([[0.5]], "f4", "TIFF")], ids=len
)
def test_depths_of_unknown_scale_are_rejected(deep_image):
    with pytest.raises(
        InputError, match=r"row 1 is 8-bit and the image in row 2 is (16-bit|float)"
    ):
        decode_images([encode_image([[200]], "u1"), deep_image], None)


def test_splits_share_one_scale(write_files, load_dataset):
    path = write_files(
        {
            "train/a/1.png": encode_image([[255]], "u1"),
            "test/a/1.png": encode_image([[65535]], "u2"),
        }
    )
    dataset = load_dataset(path)
    assert dataset.x.item() == dataset.test.x.item() == 65535
    assert load_dataset(path, reader_version=1).test.x.item() == 255


def test_files_of_different_depths_are_rejected(save_npz, get_load_error):
    save_npz("train.npz", x=np.full((1, 5, 5), 200, np.uint8), y=[0])
    path = save_npz("test.npz", x=np.full((1, 5, 5), 4000, np.uint16), y=[0])
    assert "one bit depth" in get_load_error(path=path.parent)
