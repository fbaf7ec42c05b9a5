"""Decodes images with more than 8 bits per channel, which Pillow's conversions would truncate."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ImageFile import ImageFile

from wattflower.errors import InputError

#: ITU-R BT.601, as in Pillow's conversion to mode L.
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
#: Sensors of 10, 12 and 14 bits store smaller values in 16-bit files.
_MIN_FULL_RANGE_VALUE = 2**14


def read_deep_pixels(image: ImageFile, reopen: Callable[[], ImageFile]) -> NDArray[Any] | None:
    """Return (height, width, channels), or None if the file has at most 8 bits per channel."""
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)[..., None]
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    arguments: Any = image.tile[0].args if image.tile else ""
    if image.format == "PPM" and isinstance(arguments, tuple) and arguments[-1] > 255:
        raise InputError("16-bit colour PPM is unsupported. Save it as PNG.")
    raw_mode = str(arguments[0] if isinstance(arguments, tuple) else arguments)
    if not raw_mode.endswith((";16B", ";16L", ";16N")):
        return None
    # Pillow keeps the high byte of 16-bit colour. In the opposite byte order, that is the low one.
    swapped_mode = raw_mode[:-1] + ("L" if raw_mode.endswith("B") else "B")
    swapped = (swapped_mode, *arguments[1:]) if isinstance(arguments, tuple) else swapped_mode
    with reopen() as low_bytes:
        low_bytes.tile = [tile._replace(args=swapped) for tile in low_bytes.tile]
        pixels = np.asarray(image, np.uint16) << 8 | np.asarray(low_bytes)
    if image.mode not in ("RGB", "RGBA") or (pixels[..., 3:] < 2**16 - 1).any():
        raise InputError("16-bit images must be opaque, and grey or RGB.")
    return pixels[..., :3]


def resize_deep_pixels(pixels: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """Convert to `shape`, which is (channels, height, width), and keep the dtype."""
    channel_count, height, width = shape
    planes = (pixels @ _LUMA_WEIGHTS)[..., None] if pixels.shape[2] > channel_count else pixels
    if planes.shape[:2] != (height, width):
        images = map(Image.fromarray, planes.astype(np.float32).transpose(2, 0, 1))
        planes = np.stack([np.asarray(image.resize((width, height))) for image in images], axis=2)
    if pixels.dtype.kind != "f":
        # Bicubic interpolation overshoots, which would wrap around or change the bit depth.
        planes = planes.round().clip(pixels.min(), pixels.max())
    return planes.astype(pixels.dtype).repeat(channel_count // planes.shape[2], axis=2)


def unify_depths(batches: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    """Convert `batches`, keyed by the name of their first image, to one bit depth."""
    names = {
        "8-bit" if x.dtype == np.uint8 else "float" if x.dtype.kind == "f" else "16-bit": name
        for name, x in batches.items()
    }
    if len(names) == 1:
        return list(batches.values())
    maximum = max(x.max() for x in batches.values())
    if "float" in names or not _MIN_FULL_RANGE_VALUE <= maximum < 2**16:
        depths = " and ".join(f"{name} is {depth}" for depth, name in names.items())
        raise InputError(f"{depths}, so their scales may differ. Save all images at one bit depth.")
    return [x * np.uint16(257) if x.dtype == np.uint8 else x for x in batches.values()]
