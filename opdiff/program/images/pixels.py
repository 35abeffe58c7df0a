"""Read a photograph, or paint a stand-in for one. Both give rows of RGB bytes."""

import warnings
from pathlib import Path

import numpy as np

from opdiff.errors import OpdiffError
from opdiff.program.weights import Array

# These count as images so that they are refused by name, and never passed over in a folder.
_UNREADABLE = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".nef", ".arw")
SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".avif", ".tif", ".tiff", ".gif",
    ".ppm", ".pgm", *_UNREADABLE,
)  # fmt: skip
# Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "AVIF", "TIFF", "GIF", "PPM")
_WORDS = ("Paddle", "ONNX 2048", "Total 31.50", "opdiff")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_image(path: Path) -> Array:
    """Upright, as its EXIF data says, and with anything transparent laid on white."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    if path.suffix.lower() in _UNREADABLE:
        raise OpdiffError(f"Cannot read the image {path}: its format is not read. Save it as JPEG.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I") or image.mode == "F":
                # Pillow's own conversion would clip 16-bit values at 255.
                levels = np.nan_to_num(np.asarray(image, np.float32))
                image = Image.fromarray(np.uint8(levels.clip(0) * 255 / max(levels.max(), 1e-6)))
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            return np.asarray(image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        cause = "it is not an image" if unknown else getattr(error, "strerror", None) or error
        raise OpdiffError(f"Cannot read the image {path}: {cause}. Replace or remove it.") from None


def paint(rng: np.random.Generator, height: int, width: int) -> Array:
    """Soft colours, solid shapes and lines of text, with the grain that keeps pixels apart.

    Edges and contrast are softened, as by a lens: a drawing's drive some networks to overflow.
    The levels are not rounded to whole numbers.
    """
    from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont

    tones = Image.fromarray(rng.integers(40, 230, (4, 4, 3), np.uint8))
    image = tones.resize((width, height), Image.Resampling.BICUBIC)
    pen, size = ImageDraw.Draw(image), np.array([width, height])
    for shape in (pen.ellipse, pen.rectangle) * 4:
        corner = rng.uniform(0, 0.8, 2) * size
        far = corner + rng.uniform(0.1, 0.4, 2) * size
        shape([*corner, *far], fill=tuple(map(int, rng.integers(8, 248, 3))))
    line = max(8, min(height * 2 // 3, max(24, height // 12)))
    font = ImageFont.load_default(line)
    for word in _WORDS[: max(1, height // (4 * line))]:
        place = rng.uniform(0, 0.3) * width, rng.uniform(0, max(height - 1.3 * line, 0))
        pen.rectangle(pen.textbbox(place, f" {word} ", font), fill=(238, 238, 232))
        pen.text(place, f" {word} ", (20, 20, 28), font)
    image = ImageEnhance.Contrast(image.filter(ImageFilter.GaussianBlur(1))).enhance(0.7)
    grain = rng.standard_normal((height, width, 3), np.float32) * 4
    return np.asarray(np.asarray(image) + grain, np.float32)
