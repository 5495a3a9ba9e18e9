"""Pictures as people save them, read upright and at no more detail than the job needs."""

import io
import math
import os
import warnings

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..errors import Error
from .frames import MAX_PIXELS, check_size, too_large

_TRANSPOSITIONS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ORIENTATION_TAG = 0x0112


class Decoder:
    """Of a path, encoded bytes or a Pillow image. `width` and `height` are those of the upright, full-size picture."""

    def __init__(self, image: object) -> None:
        self._pixels: np.ndarray | None = None
        if isinstance(image, Image.Image):
            self.name = "the image"
            check_size(self.name, *image.size)
            self._pixels = self._upright(image)
        elif isinstance(image, (str, os.PathLike, bytes, bytearray, memoryview)):
            self._source = os.fspath(image) if isinstance(image, (str, os.PathLike)) else bytes(image)
            self.name = self._source if isinstance(self._source, str) else "the encoded picture"
            with self._open() as file:
                if file.format in ("JPEG", "MPO"):  # decoded later, when the scale that is needed is known
                    self.width, self.height = file.size[::-1] if _orientation(file) >= 5 else file.size
                else:
                    self._pixels = self._upright(file)
        else:
            raise Error(
                f"a picture is a path, encoded bytes, a Pillow image or a uint8 array, not {type(image).__name__}"
            )
        if self._pixels is not None:
            self.height, self.width = self._pixels.shape[:2]
        check_size(self.name, self.width, self.height)

    def pixels(self, detail: float) -> np.ndarray:
        """RGB or grey, at a scale of at least `detail` or else at full size."""
        detail = min(detail, 1)
        if self._pixels is None or self._pixels.shape[1] < int(self.width * detail):
            with self._open() as file:
                file.draft(None, (math.ceil(file.width * detail), math.ceil(file.height * detail)))
                self._pixels = self._upright(file)
        return self._pixels

    def _open(self) -> Image.Image:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is the limit here
                file = Image.open(self._source if isinstance(self._source, str) else io.BytesIO(self._source))
        except Image.DecompressionBombError:
            raise too_large(self.name) from None
        except UnidentifiedImageError:
            raise Error(
                f"{self.name} is not a picture in a format that Pillow reads; save it as JPEG or PNG (HEIC photos too)"
            ) from None
        except Exception as error:  # Pillow's readers raise many kinds
            raise Error(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None
        if file.width * file.height > MAX_PIXELS:
            file.close()
            raise too_large(self.name)
        return file

    def _upright(self, image: Image.Image) -> np.ndarray:
        if image.mode == "F":
            raise Error(f"{self.name} has floating-point pixels, whose range is unknown; save it with 8 or 16 bits")
        try:
            image.load()
            # Pillow turns a TIFF upright as it loads it, and older versions leave the tag in place.
            transposition = None if image.format == "TIFF" else _TRANSPOSITIONS.get(_orientation(image))
            image = _as_rgb(image)
        except Exception as error:
            raise Error(f"cannot decode {self.name}: {error}; copy or save the picture again") from None
        return np.asarray(image if transposition is None else image.transpose(transposition))


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(_ORIENTATION_TAG)
    except Exception:  # viewers show a picture with damaged metadata as it is stored
        return 1
    return orientation if orientation in _TRANSPOSITIONS else 1


def _as_rgb(image: Image.Image) -> Image.Image:
    """The colours that a viewer shows."""
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        inks = io.BytesIO(image.info["icc_profile"])
        image = ImageCms.profileToProfile(image, inks, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    elif image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        front = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(front, mask=front)
    return image if image.mode in ("RGB", "L") else image.convert("RGB")
