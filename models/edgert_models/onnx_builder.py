"""Writes ONNX graphs node by node, for the sources that are not ONNX files. Tensors are known by their names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 18
_IR_VERSION = 8


class OnnxBuilder:
    def __init__(self, name: str) -> None:
        self._model = helper.make_model(
            onnx.GraphProto(name=name), ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)]
        )
        self._types: dict[str, onnx.TypeProto] = {}

    def input(self, name: str, shape: Sequence[int]) -> str:
        self._types[name] = helper.make_tensor_type_proto(TensorProto.FLOAT, shape)
        self._model.graph.input.append(helper.make_value_info(name, self._types[name]))
        return name

    def shape(self, value: str | np.ndarray) -> tuple[int, ...]:
        if not isinstance(value, str):
            return value.shape
        return tuple(size.dim_value for size in self._types[value].tensor_type.shape.dim)

    def count(self) -> int:
        return len(self._model.graph.node)

    def node(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Adds a node and returns its output. An input is a name, None for an absent one, or a constant's value."""
        name = self._unused(name or f"{operator}_{self.count()}")
        constants = {}
        names = []
        for number, value in enumerate(inputs):
            if value is not None and not isinstance(value, str):
                array = np.asarray(value)
                array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
                value = self._unused(f"{name}.{number}")
                constants[value] = tensor = numpy_helper.from_array(array, value)
                self._types[value] = helper.make_tensor_type_proto(tensor.data_type, array.shape)
            names.append(value or "")
        node = helper.make_node(operator, names, [name], name=name, **attributes)
        types = {name: self._types[name] for name in names if name}
        shapes = {name: tensor for name, tensor in constants.items() if len(tensor.dims) < 2}
        # The newest rules, because older pools count a window that starts in the padding, and no engine computes it.
        schema = onnx.defs.get_schema(operator, 22 if operator.endswith("Pool") else OPSET)
        self._types |= onnx.shape_inference.infer_node_outputs(schema, node, types, shapes)
        if min(self.shape(name), default=1) < 1:
            raise ValueError("its input is too small for it")
        self._model.graph.initializer.extend(constants.values())
        self._model.graph.node.append(node)
        return name

    def rename(self, last: str, name: str) -> str:
        """Gives the newest node's output the name that it has in the source."""
        node = self._model.graph.node[-1]
        assert node.output[0] == last
        kind = self._types.pop(last)
        node.name = node.output[0] = name = self._unused(name)
        self._types[name] = kind
        return name

    def finish(self, *outputs: str) -> onnx.ModelProto:
        self._model.graph.output.extend(helper.make_value_info(name, self._types[name]) for name in outputs)
        return self._model

    def _unused(self, name: str) -> str:
        while name in self._types:
            name += "_"
        return name
