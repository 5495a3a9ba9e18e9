"""Measures what each layer's integers alone do to the result, and so which layers are best kept in float."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..graph.nodes import RESULT, Apply, Array, Conv, Graph, Import, Map, Node, Shuffle, Value, substitute
from ..targets.cpus import host_target
from .calibration import Calibration
from .formats import Prober, choose_numbers

Outputs = list[Array]


def harm_of_each_layer(
    graph: Graph,
    calibration: Calibration,
    inputs: list[Array],
    loss: Callable[[Outputs, Outputs], float],
    prober: Prober,
) -> dict[int, float]:
    """Each layer's mean loss, by its place in the float graph. The layer with the most for its work comes first."""
    probe = _switched(graph, calibration)
    target = choose_numbers(probe, host_target(integers=True), None)
    switches, harm = np.eye(len(calibration.layers), dtype=np.float32), dict.fromkeys(calibration.layers, 0.0)
    with prober(probe, target) as model:
        for x in inputs:
            expected = model.run(x, 0 * switches[0])
            for number, setting in zip(harm, switches, strict=True):
                harm[number] += max(loss(model.run(x, setting), expected), 0) / len(inputs)
    work = {number: _multiply_adds(graph.nodes[number]) for number in harm}
    overhead = 0.01 * sum(work.values())  # a float layer between integer ones costs something, however small it is
    return dict(sorted(harm.items(), key=lambda item: -item[1] / (work[item[0]] + overhead)))


def _multiply_adds(node: Node) -> int:
    assert isinstance(node.operation, Conv)
    return node.output.size * node.operation.weights[0].size


def _switched(graph: Graph, calibration: Calibration) -> Graph:
    """Computes each layer both ways. A second input says which to take, so one compilation serves every trial."""
    count = len(calibration.layers)
    given, switches = Value((count,)), Value((1, 1, 1, count), image=True)
    probe = Graph([*graph.inputs, given], graph.outputs, [Node(Import((count, count, count, 1)), [given], [switches])])
    for number, original in enumerate(graph.nodes):
        node = replace(original)
        if layer := calibration.layers.get(number):
            channels, place = node.output.shape[3], list(calibration.layers).index(number)
            shapes = node.sources[0].shape, node.output.shape, (1, 1, 1, channels)
            snapped, integer, switch = (Value(shape, image=True) for shape in shapes)
            probe.nodes += [
                Node(Shuffle([(0, place)] * channels), [switches], [switch]),
                Node(Map(), [node.sources[0]], [snapped], layer.snapped(RESULT)),
                Node(layer.quantised(node), [snapped], [integer]),
            ]
            chosen = Apply("affine", (Apply("subtract", (integer, RESULT)), switch, RESULT))
            node.epilogue = substitute(node.epilogue, RESULT, chosen)
        if isinstance(node.operation, Import):
            node.operation = replace(node.operation, picture=None)
        probe.nodes.append(node)
    return probe
