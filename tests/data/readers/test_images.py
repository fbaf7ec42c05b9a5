import numpy as np
from PIL import Image

from wattflower.data.readers import images


def test_image_modes_are_unified(encode_png):
    modes = [("L", 7), ("RGB", (1, 2, 3)), ("RGBA", (0, 0, 0, 0)), ("I;16", 0x8000), ("1", 1)]
    x = images.decode_images(
        [encode_png(Image.new(mode, (1, 1), colour)) for mode, colour in modes], None
    )
    expected = [[1799] * 3, [257, 514, 771], [65535] * 3, [0x8000] * 3, [65535] * 3]
    assert x[:, :, 0, 0].tolist() == expected


def test_different_image_sizes_require_shape(write_files, load_dataset, get_load_error, encode_png):
    small, large = (encode_png(Image.new("RGB", (side, side), "white")) for side in (5, 9))
    path = write_files({"a/small.png": small, "b/large.png": large})
    assert "large.png has height and width (9, 9)" in get_load_error(path=path)
    np.testing.assert_array_equal(load_dataset(path, shape=[1, 6, 7]).x, np.full((2, 1, 6, 7), 255))


def test_parallel_decoding_preserves_order(monkeypatch, encode_png, rgb_images):
    monkeypatch.setattr(images, "IMAGES_PER_CHUNK", 1)
    monkeypatch.setattr(images, "MIN_IMAGES_PER_PROCESS", 1)
    np.testing.assert_array_equal(
        images.decode_images([encode_png(pixels) for pixels in rgb_images], None), rgb_images
    )
