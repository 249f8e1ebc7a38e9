"""Image files of any usual kind, as upright 8-bit RGB."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from datasets.utils.files import reading
from datasets.utils.tasks import Layout
from utils.errors import Refusal

MAX_PIXELS = 80_000_000
# Pillow knows more formats, but hands some (EPS) to other programs.
FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
# Endings of images that cannot be decoded are here too, so that such a file is refused and not passed over.
ENDINGS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".jxl"),
}


@contextmanager
def opened(file: Path | IO[bytes], name: object) -> Iterator[Image.Image]:
    """An image of which only the header has been read. A failure to decode it in the block is refused by `name`."""
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # our own limit is lower
    Image.init()
    too_large = f"{name} has more pixels than the limit of {MAX_PIXELS:,}; shrink or remove it"
    with reading(name, "a readable image", "save it again as PNG or JPEG, or remove it"):
        try:
            image = Image.open(file, formats=[known for known in FORMATS if known in Image.OPEN])
        except Image.DecompressionBombError as error:
            raise Refusal(too_large) from error
        except UnidentifiedImageError as error:
            raise ValueError("unknown format") from error
        with image:
            if image.width * image.height > MAX_PIXELS:
                raise Refusal(too_large)
            yield image


def to_rgb(image: Image.Image, bits: int = 16) -> Image.Image:
    """The image turned as its EXIF data says, in 8 bits, with white behind whatever is transparent.

    A 16-bit image is taken to use only its lowest `bits` bits; brighter pixels become white.
    """
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode == "F" or image.mode.startswith("I"):  # Pillow's own conversion clips these at 255
        values, top = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= top):
            raise ValueError(f"it has values outside 0 to {top}")
        levels = np.rint(values * 255) if image.mode == "F" else (values >> bits - 8).clip(max=255)
        image = Image.fromarray(levels.astype(np.uint8))
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def bits_in_use(paths: Iterable[Path]) -> int:
    """How many bits, from 8 to 16, the brightest pixel of the 16-bit images needs; 16 if there are none.

    This opens every file, so that a bad one is refused before minutes of decoding.
    """
    bits = 0
    for path in paths:
        with opened(path, path) as image:
            if image.mode.startswith("I") and bits < 16:
                bits = max(bits, 8, int(np.asarray(image).max()).bit_length())
    return min(bits, 16) or 16


def largest_side(paths: Iterable[Path], limit: int) -> int:
    """The side of the largest central square among the images, up to `limit`."""
    largest = 1
    for path in paths:
        with opened(path, path) as image:
            if (largest := max(largest, min(image.size))) >= limit:
                return limit
    return largest


def read_image(path: Path, size: int, bits: int = 16) -> np.ndarray:
    """The central square of an image file, resized to (size, size, 3) of uint8."""
    with opened(path, path) as image:
        return np.array(ImageOps.fit(to_rgb(image, bits), (size, size), Image.Resampling.BICUBIC))


def as_trained(image: Image.Image, layout: Layout) -> np.ndarray:
    """An image as a model's training images were: (H, W, C) of uint8, with their size, channels and scale."""
    height, width = layout.size
    image = ImageOps.fit(to_rgb(image, layout.bits), (width, height), Image.Resampling.BICUBIC)
    return np.array(image.convert("L"))[..., None] if layout.channels == 1 else np.array(image)


def read_as_trained(path: Path, layout: Layout) -> np.ndarray:
    """`as_trained` for an image file."""
    with opened(path, path) as image:
        return as_trained(image, layout)
