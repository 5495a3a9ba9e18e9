"""Decides what `--precision fp16` stores as halves. Arithmetic, and so every sum, stays float32."""

from collections.abc import Sequence

import numpy as np

from ...graph.nodes import Array, Conv, Export, Graph, Import
from ...quantise.halves import fitting_halves, suits_halves


def store_images_as_halves(graph: Graph, sample: Sequence[Array]) -> None:
    """The caller's own values, and vectors, stay floats: they are few, and long sums end in them."""
    exported = {node.sources[0] for node in graph.nodes if isinstance(node.operation, Export)}
    inner = [node.output for node in graph.nodes if node.output.image and not isinstance(node.operation, Import)]
    images = [image for image in inner if image.shape[1:3] != (1, 1) and image not in exported]
    for image in fitting_halves(graph, images, sample):
        image.dtype = "float16"


def weight_type(conv: Conv) -> str:
    return "float16" if suits_halves(np.abs(conv.weights).max()) else "float32"
