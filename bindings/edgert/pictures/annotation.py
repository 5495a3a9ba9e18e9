"""Draws boxes and names on a picture."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image, ImageDraw, ImageFont

from ..errors import Error
from .picture import Picture

_KNOWN, _UNKNOWN, _TEXT = (61, 220, 151), (255, 184, 77), (16, 20, 24)
_SIGNATURE = "edgert annotation"  # in the EXIF tag Software


class Mark(NamedTuple):
    box: tuple[float, float, float, float] | None  # None labels the whole picture
    text: str
    known: bool


def annotate(picture: Picture, marks: Iterable[Mark], longest_side: int | None = None) -> Image.Image:
    """A copy of the upright picture with the marks on it, reduced if it is larger than `longest_side`."""
    scale = min(longest_side / max(picture.width, picture.height), 1) if longest_side else 1
    size = max(round(picture.width * scale), 1), max(round(picture.height * scale), 1)
    image = Image.fromarray(picture.resize(size))
    draw = ImageDraw.Draw(image)
    line = max(max(size) // 400, 2)
    for box, text, known in marks:
        color = _KNOWN if known else _UNKNOWN
        x, y, width, height = (value * scale for value in box or (0, 0, 0, 0))
        if box:
            draw.rectangle((x, y, x + width, y + height), outline=color, width=line)
        # A label follows its box's size, so that in a crowd it does not hide the neighbours.
        font = _font(round(min(max(width / 5, 4 * line), 9 * line)) if box else 9 * line)
        text_width, text_height = font.getmask(f"{text}|").size
        label_width, label_height = text_width + 2 * line, text_height + 3 * line
        x, y = max(min(x, size[0] - label_width), 0), max(y - label_height, 0)
        draw.rectangle((x, y, x + label_width, y + label_height), fill=color)
        draw.text((x + 2 * line, y + line // 2), text, fill=_TEXT, font=font)
    return image


def check_replaceable(path: Path) -> None:
    """Refuses a file with anything in it but a picture that `save` wrote."""
    if not path.is_file() or not path.stat().st_size:
        return
    try:
        with Image.open(path) as image:
            signed = image.getexif().get(ExifTags.Base.Software) == _SIGNATURE
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        signed = False
    if not signed:
        raise Error(f"will not overwrite {path}, which is not marked as edgert's own; give a new .jpg or .png name")


def save(image: Image.Image, path: Path) -> None:
    """Writes an annotated picture, marked as one that may be replaced."""
    check_replaceable(path)
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _SIGNATURE
    try:
        image.save(path, quality=90, exif=exif)
    except (OSError, ValueError) as error:
        raise Error(f"cannot write {path}: {error}") from None


@lru_cache(maxsize=32)
def _font(size: int) -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)  # it has most alphabets, where Pillow's own has only Latin
    except OSError:
        try:
            return ImageFont.load_default(size)
        except TypeError:
            raise Error("drawing names needs a font: sudo apt install fonts-dejavu-core") from None
