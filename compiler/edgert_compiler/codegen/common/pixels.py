"""From a picture's levels to the model's input."""

from edgert.manifest import Preprocessing

from . import tir
from .tir import Expr

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as Pillow and OpenCV use


def normalised(planes: list[Expr], picture: Preprocessing) -> list[Expr]:
    """The model's channels, from red, green and blue."""
    lanes = tir.lanes_of(planes[0])
    if picture.color == "grey":
        red, green, blue = (plane * tir.splat(w, lanes) for plane, w in zip(planes, _LUMA, strict=True))
        planes = [red + green + blue]
    scaled = [
        tir.bind((plane - tir.splat(mean, lanes)) * tir.splat(1 / std, lanes))
        for plane, mean, std in zip(planes, picture.mean, picture.std, strict=False)
    ]
    return scaled[::-1] if picture.color == "bgr" else scaled
