"""Decodes image files, in parallel processes if there are many."""

import io
from collections.abc import Sequence
from functools import partial
from itertools import groupby
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor
from numpy.typing import NDArray
from PIL import Image, ImageOps
from PIL.ImageFile import ImageFile
from psutil import virtual_memory

from wattflower.data.readers.pixel_depths import read_deep_pixels, resize_deep_pixels, unify_depths
from wattflower.errors import InputError, format_error

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
IMAGES_PER_CHUNK = 2_000
#: Decoding fewer images takes less time than starting a process.
MIN_IMAGES_PER_PROCESS = 8_000

type Source = Path | bytes | None
type Shape = tuple[int, ...]
type Pixels = NDArray[Any]


def decode_images(sources: Sequence[Source], shape: Shape | None, truncate: bool = False) -> Pixels:
    """Decode paths or file contents into an array of (images, channels, height, width).

    Images are converted to `shape`. If it is None, they must be of equal size, and all are RGB if
    any is. `truncate` keeps only the high byte of 16-bit images.
    """
    if shape and (len(shape) != 3 or shape[0] not in (1, 3)):
        raise InputError(f"data.shape is {list(shape)}; images need [1 or 3, height, width].")
    if not sources:
        raise InputError("there are no images.")
    if shape and len(sources) * prod(shape) > virtual_memory().total:
        raise InputError(f"{len(sources):,} images of data.shape {list(shape)} exceed the memory.")
    size = _decode_image(sources[0], 0, shape, truncate).shape[1:]
    starts = range(0, len(sources), IMAGES_PER_CHUNK)
    chunks = (sources[start : start + IMAGES_PER_CHUNK] for start in starts)
    decode_chunk = partial(_decode_chunk, shape=shape, size=size, truncate=truncate)
    process_count = min(cpu_count(), len(sources) // MIN_IMAGES_PER_PROCESS)
    if process_count < 2:
        return _concatenate_chunks(list(map(decode_chunk, chunks, starts)), truncate)
    # Decoding small images holds the GIL, so threads would not help. Unlike the standard
    # library's pool, loky neither forks nor re-executes the user's script.
    with ProcessPoolExecutor(process_count) as pool:
        return _concatenate_chunks(list(pool.map(decode_chunk, chunks, starts)), truncate)


def _decode_chunk(
    sources: Sequence[Source], start: int, shape: Shape | None, size: Shape, truncate: bool
) -> dict[str, Pixels]:
    """Return batches of one dtype and channel count, by the name of their first image."""
    images = {}
    for index, source in enumerate(sources, start):
        name = _format_source(source, index)
        images[name] = _decode_image(source, index, shape, truncate)
        if images[name].shape[1:] != size:
            raise InputError(
                f"{name} has height and width {images[name].shape[1:]}, but the first image has "
                f"{size}. To resize all images, set data.shape, for example to [3, 32, 32]."
            )
    groups = groupby(images, key=lambda name: (images[name].dtype, len(images[name])))
    batches = (list(names) for _, names in groups)
    return {names[0]: np.stack([images[name] for name in names]) for names in batches}


def _concatenate_chunks(chunks: list[dict[str, Pixels]], truncate: bool) -> Pixels:
    by_name = {name: batch for chunk in chunks for name, batch in chunk.items()}
    batches = list(by_name.values()) if truncate else unify_depths(by_name)
    if len({batch.shape[1] for batch in batches}) > 1:
        batches = [batch.repeat(3 // batch.shape[1], axis=1) for batch in batches]
    return np.concatenate(batches)


def _decode_image(source: Source, index: int, shape: Shape | None, truncate: bool) -> Pixels:
    if not source:
        raise InputError(f"{_format_source(source, index)} is missing.")

    def open_image() -> ImageFile:
        return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)

    try:
        with open_image() as image:
            pixels = None if truncate else read_deep_pixels(image, open_image)
            if pixels is None:
                pixels = np.asarray(_convert_image(image, shape))
            elif shape:
                pixels = resize_deep_pixels(pixels, shape)
    except Exception as error:
        name = _format_source(source, index)
        raise InputError(f"{name} cannot be decoded. {format_error(error)}") from error
    return pixels[None] if pixels.ndim == 2 else pixels.transpose(2, 0, 1)


def _convert_image(image: Image.Image, shape: Shape | None) -> Image.Image:
    if image.format == "JPEG":
        # Cameras store unrotated pixels, with an EXIF orientation tag.
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        # Pillow's conversion clips at 255, which saturates nearly every pixel.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    is_greyscale = shape[0] == 1 if shape else Image.getmodebase(image.mode) == "L"
    if image.has_transparency_data:
        # A drawing is often black in every pixel, and visible only in its alpha channel.
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    # Converting Pillow's 32-bit modes, I and F, to 8 bits would clip their values.
    if image.mode not in (mode := "L" if is_greyscale else "RGB", "I", "F"):
        image = image.convert(mode)
    return image.resize((shape[2], shape[1])) if shape else image


def _format_source(source: Source, index: int) -> str:
    return str(source) if isinstance(source, Path) else f"the image in row {index + 1}"
