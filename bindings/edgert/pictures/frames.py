"""Arrays of pixels, as OpenCV and picamera2 give them, described to libedgert where they lie."""

from typing import Any

import numpy as np

from ..binding.native import ffi, lib
from ..errors import Error

MAX_PIXELS = 150_000_000
_PLANAR_SHAPE = "(height * 3 / 2, width), with even sides"
# Each `color`: its format, and its array's shape in words.
_COLORS = {
    "rgb": (lib.EDGERT_RGB, "(height, width, 3) or (height, width)"),
    "bgr": (lib.EDGERT_BGR, "(height, width, 3) or (height, width)"),
    "yuv420": (lib.EDGERT_YUV420, _PLANAR_SHAPE),
    "yuvj420": (lib.EDGERT_YUV420, _PLANAR_SHAPE),
    "nv12": (lib.EDGERT_NV12, _PLANAR_SHAPE),
    "yuyv": (lib.EDGERT_YUYV, "(height, width, 2), with an even width"),
}


class Frame:
    """An `edgert_frame`, and the arrays that it points into. `width` and `height` are the upright picture's."""

    def __init__(self, array: np.ndarray, color: str = "rgb", rotation: int = 0) -> None:
        kind, shape_in_words = _COLORS[color]
        height, width = array.shape[:2] if array.ndim >= 2 else (0, 0)
        if kind in (lib.EDGERT_YUV420, lib.EDGERT_NV12):
            suits, height = array.ndim == 2 and height % 3 == width % 2 == 0, height * 2 // 3
        elif kind == lib.EDGERT_YUYV:
            suits = array.shape[2:] == (2,) and width % 2 == 0
        else:
            suits, kind = array.ndim == 2 or array.shape[2:] == (3,), lib.EDGERT_GREY if array.ndim == 2 else kind
        if array.dtype != np.uint8 or not suits:
            raise Error(
                f'with color="{color}", a picture array must be uint8 of shape {shape_in_words}, not {array.dtype} of '
                f"shape {array.shape}; pass a tensor that is already preprocessed to run()"
            )
        check_size("the array", width, height)
        self._arrays = [array if _has_dense_rows(array) else array.copy()]
        if kind == lib.EDGERT_YUV420:  # two rows of U or V share one of the array's, so they have no single stride
            self._arrays.append(np.ascontiguousarray(array[height:]).reshape(height, -1))
        self.pointer = ffi.new(
            "edgert_frame *", (kind, width, height, rotation, color == "yuvj420", list(map(_plane, self._arrays)))
        )
        self.width, self.height = (height, width) if rotation % 180 else (width, height)


def check_color(color: str) -> None:
    if not isinstance(color, str) or color not in _COLORS:
        raise Error(f"color is {color!r}; it must be one of {', '.join(_COLORS)}")


def check_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise too_large(name)
    if width * height == 0:
        raise Error(f"{name} is empty: it is {width}x{height} pixels")


def too_large(name: str) -> Error:
    return Error(f"{name} has more than {MAX_PIXELS // 10**6} megapixels; reduce it first")


def _has_dense_rows(array: np.ndarray) -> bool:
    row = array[0]
    return row.flags.c_contiguous and array.strides[0] >= row.size


def _plane(array: np.ndarray) -> tuple[Any, int, int]:
    stride, row_size = array.strides[0], array.size // len(array)
    return ffi.cast("void *", array.__array_interface__["data"][0]), stride, stride * (len(array) - 1) + row_size
