"""Takes apart the operators that ONNX Runtime's optimiser writes. The oracle runs them as they are."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgert.errors import Error

from .onnx_graph import node_label, reads, standard_opset

_FIRST_LAYER_NORMALIZATION = 17  # ONNX Runtime writes it into older opsets too


class _Parts:
    """The standard nodes that stand for one fused node. They are valid in any opset that it can occur in."""

    def __init__(self, model: onnx.ModelProto, node: onnx.NodeProto) -> None:
        self._model, self._node, self.nodes = model, node, list[onnx.NodeProto]()
        self.inputs = [*node.input, *[""] * 4]
        self.attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}

    def add(self, operator: str, *inputs: str | float, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.add("Constant", value=_scalar(x)) for x in inputs if x != ""]
        output = f"{self._node.output[0]}:part{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], node_label(self._node), **attributes))
        return output

    def plus(self, x: str, *terms: str) -> str:
        for term in filter(None, terms):
            x = self.add("Add", x, term)
        return x

    def rank(self, name: str) -> int:
        """The nodes before this one are standard by now, so ONNX can follow them."""
        graph = onnx.shape_inference.infer_shapes(self._model, data_prop=True).graph
        types = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
        ranks = {name: len(kind.shape.dim) for name, kind in types.items() if kind.HasField("shape")}
        return (ranks | {tensor.name: len(tensor.dims) for tensor in graph.initializer})[name]

    def own_attributes(self) -> dict[str, Any]:
        return {name: value for name, value in self.attributes.items() if not name.startswith("activation")}

    def conv(self) -> str:
        result = self.plus(self.add("Conv", *self.inputs[:3], **self.own_attributes()), self.inputs[3])
        parameters = self.attributes.get("activation_params", [])
        match self.attributes.get("activation", b"Identity").decode():
            case "Clip":
                return self.add("Min", self.add("Max", result, parameters[0]), parameters[1])
            case kind:
                return self.add(kind, result, **dict(zip(("alpha", "beta"), parameters, strict=False)))

    def gemm(self) -> str:
        given = {name.removeprefix("activation_"): x for name, x in self.attributes.items() if "activation_" in name}
        result = self.add("Gemm", *self.inputs[:3], **self.own_attributes())
        return self.add(self.attributes["activation"].decode(), result, **given)

    def matmul(self) -> str:
        operands = self.inputs[:2]
        for number, side in enumerate("AB"):
            swapped, batched = (self.attributes.get(f"trans{kind}{side}") for kind in ("", "Batch"))
            if swapped or batched:
                order = list(range(self.rank(operands[number])))
                order = [*order[1:-1], 0, order[-1]] if batched else order
                order[-2:] = order[-2:][:: -1 if swapped else 1]
                operands[number] = self.add("Transpose", operands[number], perm=order)
        return self.add("Mul", self.add("MatMul", *operands), self.attributes.get("alpha", 1.0))

    def gelu(self) -> str:
        x = self.plus(*self.inputs[:2])
        return self.add(
            "Mul", self.add("Mul", x, 0.5), self.add("Add", self.add("Erf", self.add("Mul", x, 0.5**0.5)), 1)
        )

    def gelu_by_tanh(self) -> str:
        x = self.plus(*self.inputs[:2])
        cubic = self.add("Mul", x, self.add("Add", self.add("Mul", self.add("Mul", x, x), 0.044715), 1))
        return self.add("Mul", x, self.add("Sigmoid", self.add("Mul", cubic, math.sqrt(8 / math.pi))))

    def swish(self) -> str:
        x, alpha = self.inputs[0], self.attributes.get("alpha", 1.702)
        return self.add("Mul", x, self.add("Sigmoid", x if alpha == 1 else self.add("Mul", x, alpha)))

    def normalised(self, x: str, scale: str, bias: str, epsilon: float, centred: bool = True) -> str:
        axis, epsilon = self.attributes.get("axis", -1), self.attributes.get("epsilon", epsilon)
        if centred and standard_opset(self._model) >= _FIRST_LAYER_NORMALIZATION:
            return self.add("LayerNormalization", x, scale, bias, axis=axis, epsilon=epsilon)
        axes = list(range(axis, 0 if axis < 0 else self.rank(self.inputs[0])))

        def mean(x: str) -> str:
            if standard_opset(self._model) < 18:
                return self.add("ReduceMean", x, axes=axes)
            return self.add("ReduceMean", x, self.add("Constant", value_ints=axes))

        x = self.add("Sub", x, mean(x)) if centred else x
        spread = self.add("Sqrt", self.add("Add", mean(self.add("Mul", x, x)), epsilon))
        return self.plus(self.add("Mul", self.add("Div", x, spread), scale), bias)

    def skip_normalised(self) -> str:
        x, skip, scale, shift, bias = self.inputs[:5]
        total = self.plus(x, skip, bias)
        if self._node.output[3:] and self._node.output[3]:
            self.nodes.append(helper.make_node("Identity", [total], [self._node.output[3]]))
        return self.normalised(total, scale, shift, 1e-12)


def _scalar(value: float) -> onnx.TensorProto:
    return numpy_helper.from_array(np.array(value, np.float32))


_CONTRIBUTED: dict[str, Callable[[_Parts], str]] = {
    "FusedConv": _Parts.conv,
    "FusedGemm": _Parts.gemm,
    "FusedMatMul": _Parts.matmul,
    "Gelu": _Parts.gelu,
    "BiasGelu": _Parts.gelu,
    "FastGelu": _Parts.gelu_by_tanh,
    "QuickGelu": _Parts.swish,
    "SkipLayerNormalization": _Parts.skip_normalised,
}


def _recipe(node: onnx.NodeProto, opset: int) -> Callable[[_Parts], str] | None:
    if node.domain == "com.microsoft":
        return _CONTRIBUTED.get(node.op_type)
    if node.op_type == "SimplifiedLayerNormalization":
        return lambda parts: parts.normalised(parts.inputs[0], parts.inputs[1], "", 1e-5, centred=False)
    if node.op_type == "LayerNormalization" and opset < _FIRST_LAYER_NORMALIZATION:
        return lambda parts: parts.normalised(parts.inputs[0], parts.inputs[1], parts.inputs[2], 1e-5)
    return None


def unfuse(model: onnx.ModelProto) -> None:
    """A node that cannot be taken apart is left, to be named with the others that are unsupported."""
    graph, opset = model.graph, standard_opset(model)
    if any(node.domain == "com.microsoft.nchwc" for node in graph.node):
        raise Error(
            "ONNX Runtime has rearranged this model's weights for one kind of processor. Compile the original, or "
            "save it again at the level ORT_ENABLE_EXTENDED."
        )
    used = {name for node in graph.node for name in reads(node)} | {value.name for value in graph.output}
    place = 0
    while place < len(graph.node):
        node, place = graph.node[place], place + 1
        if not (recipe := _recipe(node, opset)) or not used.isdisjoint(node.output[1:3]):  # means and variances
            continue
        parts = _Parts(model, node)
        try:
            recipe(parts)
        except LookupError:  # an attribute is missing, or a rank is unknown
            continue
        parts.nodes[-1].output[0] = node.output[0]
        del graph.node[place - 1]
        for part in reversed(parts.nodes):
            graph.node.insert(place - 1, part)
