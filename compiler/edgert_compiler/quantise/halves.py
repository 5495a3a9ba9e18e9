"""`--precision fp16` on the CPU: dense weights are stored as halves, and a core that can multiplies in halves too."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..checking.comparing import loaded_probe
from ..codegen.cpu.neon.by_lane import HALF_RUN
from ..codegen.cpu.winograd import suits_winograd
from ..graph.nodes import RESULT, Apply, Array, Conv, Export, GlobalPool, Graph, Import, Map, Node, Value, substitute
from ..graph.passes import drop_unused
from ..targets.cpus import Target, host_target

# The range that suits a tensor's largest magnitude. It leaves room for inputs unlike the sample, and Winograd's sums.
_LEAST, _MOST = 64 * float(np.finfo(np.float16).smallest_normal), float(np.finfo(np.float16).max) / 16
_MAGNITUDE = Apply("maximum", (RESULT, Apply("multiply", (RESULT, np.array(-1, np.float32)))))


def use_halves(graph: Graph, target: Target, sample: Sequence[Array] = ()) -> None:
    """With `sample`, an image stays float where its values for those inputs do not suit halves."""
    readers, images = graph.readers(), []
    for node in graph.nodes if target.half_arithmetic else ():
        convolving = [reader for reader in readers[node.output] if node.output in reader.sources]
        # Winograd in floats beats direct convolution in halves, and a picture's few channels gain nothing.
        direct = all((conv := _dense(reader)) and not suits_winograd(conv) for reader in convolving)
        if convolving and direct and node.output.image and not isinstance(node.operation, Import):
            images.append(node.output)
    for image in fitting_halves(graph, images, sample) if sample else images:
        image.dtype = "float16"
    for node in graph.nodes:
        conv = _dense(node)
        if conv and node.sources[0].dtype == "float16":
            # With weights this small, no run of products can overflow, whatever the activations.
            largest = np.maximum(np.abs(conv.weights).max((1, 2, 3)), 1e-20)
            scale = (2 * HALF_RUN * largest).astype(np.float32)
            weights = (conv.weights / scale[:, None, None, None]).astype(np.float16)
            node.operation = replace(conv, weights=weights, bias=conv.bias / scale)
            node.epilogue = substitute(node.epilogue, RESULT, Apply("multiply", (RESULT, scale)))
        elif conv and suits_halves(np.abs(conv.weights).max()):
            node.operation = replace(conv, weights=conv.weights.astype(np.float16))


def _dense(node: Node) -> Conv | None:
    """Weights that the source quantised are left for the integer kernels."""
    conv = node.operation
    return conv if isinstance(conv, Conv) and not conv.depthwise and conv.weight_scales is None else None


def suits_halves(peak: float) -> bool:
    return bool(_LEAST < peak < _MOST)


def fitting_halves(graph: Graph, images: list[Value], sample: Sequence[Array]) -> list[Value]:
    """Those of the images, given in the graph's order, that halves can hold."""
    peaks = _peaks(graph, images, sample) if images else []
    return [image for image, peak in zip(images, peaks, strict=True) if suits_halves(peak)]


def _peaks(graph: Graph, images: list[Value], sample: Sequence[Array]) -> list[float]:
    """Each image's largest magnitude on the sample, as this machine's CPU computes it."""
    probe = Graph(graph.inputs)
    for node in graph.nodes:
        probe.nodes.append(node)
        if node.output in images:
            batch, _, _, channels = node.output.shape
            magnitudes, peaks = Value(node.output.shape, image=True), Value((batch, 1, 1, channels), image=True)
            probe.outputs.append(Value((batch, channels)))
            probe.nodes += [
                Node(Map(), [node.output], [magnitudes], _MAGNITUDE),
                Node(GlobalPool(maximum=True), [magnitudes], [peaks]),
                Node(Export((channels, 1, 1, 1)), [peaks], [probe.outputs[-1]]),
            ]
    drop_unused(probe)
    with loaded_probe(probe, host_target()) as model:
        return [float(output.max()) for output in model.run(*sample)]
