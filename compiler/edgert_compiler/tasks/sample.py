"""The input that a bundle carries, with the source model's outputs for it."""

from dataclasses import dataclass

import numpy as np

from edgert.errors import Error
from edgert.manifest import Preprocessing, Tensor
from edgert.pictures.drawing import picture

from ..frontends import ImportedModel
from ..frontends.input_range import normalises_pixels


@dataclass(frozen=True)
class Sample:
    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    pixels: np.ndarray | None = None  # the picture that the input was made from, if the model has preprocessing


def picture_layout(tensor: Tensor) -> str | None:
    """Whether a tensor has the shape of pictures with their channels first or last."""
    if len(tensor.shape) == 4:
        for channels in (3, 1):
            for layout, axis in (("nchw", 1), ("nhwc", 3)):
                if tensor.shape[axis] == channels:
                    return layout
    return None


def preprocess(pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """What the bundle's first kernel does to RGB pixels."""
    values = (pixels - np.array(preprocessing.mean)) / preprocessing.std
    if preprocessing.color == "grey":  # whose three means are equal
        values = values @ [[0.299], [0.587], [0.114]]
    elif preprocessing.color == "bgr":
        values = values[..., ::-1]
    return (values.transpose(2, 0, 1) if preprocessing.layout == "nchw" else values)[None]


def _guess(tensor: Tensor, seed: int, raw: bool, positive: bool) -> np.ndarray:
    """Values for an input whose range nobody has stated."""
    generator, layout = np.random.RandomState(seed), picture_layout(tensor)
    if np.dtype(tensor.dtype).kind != "f" and tensor.dtype not in ("int8", "uint8"):
        return generator.randint(0, 2, tensor.shape)  # safe as indices and as masks
    if layout is None:
        levels = generator.randint(0, 256, tensor.shape)
    else:
        batch, height, width, channels = np.array(tensor.shape)[[0, 2, 3, 1] if layout == "nchw" else slice(None)]
        levels = np.stack([picture(height, width, seed + number)[..., :channels] for number in range(batch)])
        levels = levels.transpose(0, 3, 1, 2) if layout == "nchw" else levels
    if tensor.dtype == "int8":
        return levels.astype(int) - 128
    if raw or tensor.dtype == "uint8":
        return levels
    return (levels + 0.5) / 256 if positive else (levels - 127.5) / 64


def _typed(values: np.ndarray, dtype: str) -> np.ndarray:
    if dtype in ("int8", "uint8"):
        values = np.rint(values).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.array(values, dtype, order="C")


def make_sample(model: ImportedModel, preprocessing: Preprocessing | None) -> Sample:
    pixels = None
    if preprocessing:
        pixels = picture(preprocessing.height, preprocessing.width)
        candidates = [[preprocess(pixels, preprocessing).repeat(model.inputs[0].shape[0], axis=0)]]
    else:
        raw = normalises_pixels(model.module)
        # A model that takes a logarithm or a root of its input needs the second range.
        candidates = [
            [_guess(x, 100 * n, raw, positive) for n, x in enumerate(model.inputs)] for positive in (False, True)
        ]
    for candidate in candidates:
        inputs = [_typed(x, tensor.dtype) for x, tensor in zip(candidate, model.inputs, strict=True)]
        outputs = model.oracle.run(inputs)
        if all(np.isfinite(output).all() for output in outputs):
            return Sample(inputs, outputs, pixels)
    raise Error(
        f"In {model.oracle.name}, the source model gives NaN or infinity for a sample input, so nothing can be "
        "checked. Check its weights, and --mean and --std."
    )
