"""Pictures as people save them, read as upright RGB at no more detail than the job needs."""

from __future__ import annotations

import io
import math
import os
import warnings
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..errors import Error

MAX_PIXELS = 150_000_000
ImageLike: TypeAlias = "str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Picture"
Box = tuple[float, float, float, float]  # left, top, right, bottom

_PILLOW: Any = Image  # its constants have these names in every version, but its type hints list only newer ones
_FILTERS = {"bilinear": _PILLOW.BILINEAR, "bicubic": _PILLOW.BICUBIC}
_TRANSPOSITIONS = {  # by EXIF orientation
    2: _PILLOW.FLIP_LEFT_RIGHT,
    3: _PILLOW.ROTATE_180,
    4: _PILLOW.FLIP_TOP_BOTTOM,
    5: _PILLOW.TRANSPOSE,
    6: _PILLOW.ROTATE_270,
    7: _PILLOW.TRANSVERSE,
    8: _PILLOW.ROTATE_90,
}
_ORIENTATION_TAG = 0x0112

# A JPEG decoder's own scaling is a crude filter, so the last part of a reduction is left to the model's filter.
_DRAFT_MARGIN = 1.4
# Averaging whole blocks of pixels is several times faster than a filter, and leaves it at least this reduction.
_REDUCING_GAP = 2.0


class Picture:
    """A path, encoded bytes, a Pillow image or an array. Coordinates are those of the upright, full-size picture."""

    def __init__(self, image: ImageLike, color: str = "rgb") -> None:
        if color not in ("rgb", "bgr"):
            raise Error(f'color is {color!r}; it must be "rgb" or "bgr"')
        self._channel_order = color.upper()
        self._array: np.ndarray | None = None
        self._decoded: Image.Image | None = None
        if isinstance(image, np.ndarray):
            self.name = "the array"
            self._array = _checked_array(image)
            self.height, self.width = image.shape[:2]
        elif isinstance(image, Image.Image):
            self.name = "the image"
            self._check_size(*image.size)
            self._decoded = self._upright_rgb(image)
            self.width, self.height = self._decoded.size
        elif isinstance(image, (str, os.PathLike, bytes, bytearray, memoryview)):
            self._source = os.fspath(image) if isinstance(image, (str, os.PathLike)) else bytes(image)
            self.name = self._source if isinstance(self._source, str) else "the encoded picture"
            with self._open() as file:
                if file.format in ("JPEG", "MPO"):  # decoded later, when the scale that is needed is known
                    self.width, self.height = file.size[::-1] if _orientation(file) >= 5 else file.size
                else:
                    self._decoded = self._upright_rgb(file)
                    self.width, self.height = self._decoded.size
        else:
            raise Error(
                f"a picture is a path, encoded bytes, a Pillow image or a uint8 array, not {type(image).__name__}"
            )
        self._check_size(self.width, self.height)

    @classmethod
    def of(cls, image: ImageLike, color: str = "rgb") -> Picture:
        return image if isinstance(image, Picture) else cls(image, color)

    def resize(self, size: tuple[int, int], box: Box | None = None, interpolation: str | None = None) -> np.ndarray:
        """The part inside `box`, resampled to `size` with antialiasing, as height x width x 3 bytes of RGB.

        With an `interpolation` the result stays close to that filter's. Without one, the quickest way is taken.
        """
        if self._array is not None and box is None and size == (self.width, self.height):
            if self._channel_order == "RGB":
                return self._array
            return _reversed_channels(self._array)
        left, top, right, bottom = box or (0, 0, self.width, self.height)
        step = ((right - left) / size[0], (bottom - top) / size[1])
        detail, gap = 1 / min(step), _REDUCING_GAP if interpolation else 1
        if interpolation and detail > 1 / 8:  # an eighth, which a JPEG stores directly, is too cheap to pass over
            detail *= _DRAFT_MARGIN
        reach = 2 * max(*step, 1) + 1  # of the bicubic filter
        image, (x, y), (scale_x, scale_y) = self._window(
            (left - reach, top - reach, right + reach, bottom + reach), detail
        )
        inner = (
            max((left - x) * scale_x, 0),
            max((top - y) * scale_y, 0),
            min((right - x) * scale_x, image.width),
            min((bottom - y) * scale_y, image.height),
        )
        return np.asarray(image.resize(size, _FILTERS[interpolation or "bilinear"], inner, gap))

    def warp(self, size: tuple[int, int], origin: complex, step: complex) -> np.ndarray:
        """The bilinear samples at `origin + step * (column + row * 1j)`, black outside the picture.

        Points are complex numbers x + yj, with pixel centres at whole numbers, so `step` both scales and rotates.
        """
        origin += (0.5 + 0.5j) * (1 - step)  # Pillow has pixel centres at halves
        corners = [origin + step * complex(column, row) for column in (0, size[0]) for row in (0, size[1])]
        xs, ys = [corner.real for corner in corners], [corner.imag for corner in corners]
        reach = abs(step) + 2
        box = (min(xs) - reach, min(ys) - reach, max(xs) + reach, max(ys) + reach)
        image, (x, y), (scale_x, scale_y) = self._window(box, _DRAFT_MARGIN / abs(step))
        block = int(abs(step) * scale_x)
        if block > 1:  # bilinear sampling alone would alias
            image, scale_x, scale_y = image.reduce(block), scale_x / block, scale_y / block
        matrix = (
            *(scale_x * value for value in (step.real, -step.imag, origin.real - x)),
            *(scale_y * value for value in (step.imag, step.real, origin.imag - y)),
        )
        return np.asarray(image.transform(size, _PILLOW.AFFINE, matrix, _FILTERS["bilinear"]))

    def _window(self, box: Box, detail: float) -> tuple[Image.Image, tuple[float, float], tuple[float, float]]:
        """Pixels that cover `box` at a scale of at least `detail`, with their corner's position and their scale."""
        if self._array is not None:
            left, top, right, bottom = _whole_pixels(box, self.width, self.height)
            stride = self.width * 3
            rows: Any = self._array.reshape(-1)[top * stride + left * 3 :]  # older Pillows refuse a memoryview
            # One pass crops, reorders the channels and converts to Pillow's layout.
            image = Image.frombytes("RGB", (right - left, bottom - top), rows, "raw", self._channel_order, stride)
            return image, (left, top), (1, 1)
        whole = self._decode(min(detail, 1))
        scale_x, scale_y = whole.width / self.width, whole.height / self.height
        bounds = _whole_pixels((box[0] * scale_x, box[1] * scale_y, box[2] * scale_x, box[3] * scale_y), *whole.size)
        if 2 * (bounds[2] - bounds[0]) * (bounds[3] - bounds[1]) > whole.width * whole.height:
            return whole, (0, 0), (scale_x, scale_y)  # a copy would cost more than it saves
        return whole.crop(bounds), (bounds[0] / scale_x, bounds[1] / scale_y), (scale_x, scale_y)

    def _decode(self, detail: float) -> Image.Image:
        if self._decoded is None or self._decoded.width < int(self.width * detail):
            with self._open() as file:
                file.draft(None, (math.ceil(file.width * detail), math.ceil(file.height * detail)))
                self._decoded = self._upright_rgb(file)
        return self._decoded

    def _open(self) -> Image.Image:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is the limit here
                file = Image.open(self._source if isinstance(self._source, str) else io.BytesIO(self._source))
        except Image.DecompressionBombError:
            raise self._too_large() from None
        except UnidentifiedImageError:
            raise Error(
                f"{self.name} is not a picture in a format that Pillow reads; save it as JPEG or PNG (HEIC photos too)"
            ) from None
        except Exception as error:  # Pillow's readers raise many kinds
            raise Error(f"cannot read {self.name}: {getattr(error, 'strerror', None) or error}") from None
        if file.width * file.height > MAX_PIXELS:
            file.close()
            raise self._too_large()
        return file

    def _upright_rgb(self, image: Image.Image) -> Image.Image:
        if image.mode == "F":
            raise Error(f"{self.name} has floating-point pixels, whose range is unknown; save it with 8 or 16 bits")
        try:
            image.load()
            # Pillow turns a TIFF upright as it loads it, and older versions leave the tag in place.
            transposition = None if image.format == "TIFF" else _TRANSPOSITIONS.get(_orientation(image))
            image = _as_rgb(image)
        except Exception as error:
            raise Error(f"cannot decode {self.name}: {error}; copy or save the picture again") from None
        return image if transposition is None else image.transpose(transposition)

    def _check_size(self, width: int, height: int) -> None:
        if width * height > MAX_PIXELS:
            raise self._too_large()
        if width * height == 0:
            raise Error(f"{self.name} is empty: it is {width}x{height} pixels")

    def _too_large(self) -> Error:
        return Error(f"{self.name} has more than {MAX_PIXELS // 10**6} megapixels; reduce it first")


def _checked_array(array: np.ndarray) -> np.ndarray:
    if array.dtype != np.uint8 or not (array.ndim == 2 or array.shape[2:] == (3,)):
        raise Error(
            f"a picture array must be uint8 of shape (height, width, 3) or (height, width), not {array.dtype} of shape "
            f"{array.shape}; pass a tensor that is already preprocessed to run()"
        )
    return np.ascontiguousarray(array) if array.ndim == 3 else np.stack([array] * 3, axis=-1)


def _reversed_channels(array: np.ndarray) -> np.ndarray:
    result = array.copy()  # NumPy copies a reversed last axis three bytes at a time, which is several times slower
    result[..., 0] = array[..., 2]
    result[..., 2] = array[..., 0]
    return result


def _whole_pixels(box: Box, width: int, height: int) -> tuple[int, int, int, int]:
    """The pixels that `box` touches, or the nearest one if it lies outside."""
    left, top = min(max(math.floor(box[0]), 0), width - 1), min(max(math.floor(box[1]), 0), height - 1)
    return left, top, min(max(math.ceil(box[2]), left + 1), width), min(max(math.ceil(box[3]), top + 1), height)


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
    return image if image.mode == "RGB" else image.convert("RGB")
