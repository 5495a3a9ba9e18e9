"""Exporters let NonMaxSuppression keep every box, and then take the first few. It can stop at those."""

import numpy as np
import onnx
from onnx import numpy_helper

from .onnx_graph import constants_of, reads


def limit_suppression(graph: onnx.GraphProto) -> None:
    constants = constants_of(graph)
    for node in graph.node:
        if node.op_type == "Slice" and len(node.input) >= 4 and all(name in constants for name in node.input[1:]):
            start, end, axes, *step = (numpy_helper.to_array(constants[name]).tolist() for name in node.input[1:])
            if start == axes == [0] and step in ([], [[1]]) and end[0] >= 0:
                _limit(graph, node.input[0], end[0], constants)


def _keeps_rows(node: onnx.NodeProto, given: list[np.ndarray | None]) -> bool:
    if node.op_type == "Gather":
        return any(each.name == "axis" and each.i > 0 for each in node.attribute)
    return node.op_type == "Squeeze" and len(given) > 1 and given[1] is not None and bool((given[1] > 0).all())


def _limit(graph: onnx.GraphProto, name: str, rows: int, constants: dict[str, onnx.TensorProto]) -> None:
    """Its one reader needs only the first `rows` of the tensor `name`."""
    uses = sum(name in reads(node) for node in graph.node) + sum(output.name == name for output in graph.output)
    node = next((node for node in graph.node if name in node.output), None)
    if node is None or uses != 1:
        return
    given = [numpy_helper.to_array(constants[each]) if each in constants else None for each in node.input]
    if node.op_type == "If":
        for branch in (attribute.g for attribute in node.attribute):
            _limit(branch, branch.output[list(node.output).index(name)].name, rows, constants | constants_of(branch))
    elif _keeps_rows(node, given):
        _limit(graph, node.input[0], rows, constants)
    elif node.op_type == "NonMaxSuppression" and given[2:] and given[2] is not None:
        node.input[2] = f"{name}:limit"
        graph.initializer.append(numpy_helper.from_array(np.minimum(given[2], [rows]), node.input[2]))
