"""Runs an ONNX model in engines that share no code with TVM: ONNX Runtime, and NumPy for float64."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_conv, op_max_pool
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

from edgert.errors import Error

from .imported import Oracle
from .onnx_graph import COMMON_OPSET


@functools.cache
def newest_opset_of_onnx_runtime(at_most: int) -> int:
    for opset in range(at_most, COMMON_OPSET, -1):
        probe = f'<ir_version: 8, opset_import: ["": {opset}]> probe (float[1] x) => (y) {{ y = Relu(x) }}'
        with contextlib.suppress(Fail):
            onnxruntime.InferenceSession(onnx.parser.parse_model(probe).SerializeToString())
            return opset
    return min(at_most, COMMON_OPSET)


def _session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # One thread and the graph as written give the same bits in every run, and so the same bundle.
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnx_oracle(file: bytes | None, edited: onnx.ModelProto) -> Oracle:
    """Runs the user's `file`, so that a wrong edit cannot agree with itself. `edited` serves where that cannot run."""
    wanted, chosen = [value.name for value in edited.graph.output], dict[str, Any]()

    def of_file(file: bytes) -> Any:
        model = onnx.load_model_from_string(file)
        inner = [name for name in wanted if name not in {value.name for value in model.graph.output}]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
        return _session(model.SerializeToString() if inner else file)

    def of_edited() -> Any:
        # ONNX Runtime trails the onnx package. A node that needs the newer opset fails there or in the comparison.
        for entry in edited.opset_import:
            if entry.domain in ("", "ai.onnx"):
                entry.version = newest_opset_of_onnx_runtime(entry.version)
        edited.ir_version = max(onnx.helper.find_min_ir_version_for(edited.opset_import, ignore_unknown=True), 4)
        return _session(edited.SerializeToString())

    def feed(inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return {value.name: x for value, x in zip(edited.graph.input, inputs, strict=True)}

    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        if file and not chosen:
            with contextlib.suppress(Exception):  # ONNX Runtime's errors share no base class
                outputs = (session := of_file(file)).run(wanted, feed(inputs))
                chosen.update(session=session, edited=False)
                return outputs
        try:
            session = chosen.get("session") or of_edited()
            outputs = session.run(wanted, feed(inputs))
        except Exception as error:
            raise Error(f"ONNX Runtime cannot run the model, so no result could be checked: {error}") from error
        chosen.update(session=session, edited=chosen.get("edited", True))
        return outputs

    @functools.cache
    def evaluator() -> ReferenceEvaluator:
        model = _in_float64(onnx.load_model_from_string(file) if file and not chosen["edited"] else edited)
        return ReferenceEvaluator(model, new_ops=[Conv, MaxPool])

    def run_float64(inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        wide = [x.astype(float) if x.dtype == np.float32 else x for x in inputs]
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # the evaluator lacks some operators' forms
            return list(map(np.asarray, evaluator().run(wanted, feed(wide))))
        return None

    return Oracle(f"ONNX Runtime {onnxruntime.__version__}", run, run_float64, lambda: chosen.get("edited", False))


def _in_float64(source: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(source)
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in (*model.graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))):
        if tensor.data_type == TensorProto.FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(float), tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
    return model


def _taps(x: np.ndarray, kernel: Sequence[int], fill: float, given: dict[str, Any]) -> Iterator[np.ndarray]:
    """For each place in a window, what lies there in every window."""
    rank = len(kernel)
    pads = given["pads"] or [0] * 2 * rank
    strides, dilations = given["strides"] or [1] * rank, given["dilations"] or [1] * rank
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)], constant_values=fill)
    for place in itertools.product(*map(range, kernel)):
        axes = zip(place, kernel, x.shape[2:], strides, dilations, strict=True)
        cuts = [slice(at * gap, size - (side - 1 - at) * gap, step) for at, side, size, step, gap in axes]
        yield x[tuple([slice(None)] * 2 + cuts)]


# The evaluator's own take minutes over a real network. It finds these by their names.
class Conv(op_conv.Conv):
    op_domain = ""

    def _run(self, x: Any, weights: Any, bias: Any = None, **given: Any) -> Any:  # type: ignore[override]
        if given["auto_pad"] not in ("NOTSET", "VALID"):
            return super()._run(x, weights, bias, **given)
        groups, total = given["group"], np.zeros(())
        by_place = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1).transpose(3, 0, 1, 2).copy()
        for matrix, tap in zip(by_place, _taps(x, weights.shape[2:], 0, given), strict=True):
            product = matrix @ tap.reshape(len(x), groups, weights.shape[1], -1)
            total = total + product.reshape(len(x), -1, *tap.shape[2:])
        return (total if bias is None else total + bias.reshape(-1, *[1] * (x.ndim - 2)),)


class MaxPool(op_max_pool.MaxPool):
    op_domain = ""

    def _run(self, x: Any, **given: Any) -> Any:  # type: ignore[override]
        if given["auto_pad"] not in ("NOTSET", "VALID") or given["ceil_mode"] or len(self.output) > 1:
            return super()._run(x, **given)
        return (functools.reduce(np.maximum, _taps(x, given["kernel_shape"], -np.inf, given)),)
