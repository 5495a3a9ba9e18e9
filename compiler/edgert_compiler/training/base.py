"""A trained network without its last layer, and then with a new one."""

import functools
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from onnx import helper, numpy_helper

from edgert.errors import Error
from edgert_models import MODELS, recognise
from edgert_models.downloads import fetch

from ..frontends import ImportedModel
from ..frontends.formats import model_format
from ..frontends.imported import Stated, spell
from ..frontends.onnx_model import import_onnx, read_onnx
from ..frontends.sources import Source
from ..tasks.describing import Usage, choose_preprocessing
from ..tasks.sample import preprocess

_LAYERS = ("Gemm", "MatMul", "Conv")
_AFTER_THE_LAST_LAYER = ("Add", "Flatten", "Identity", "LogSoftmax", "Reshape", "Sigmoid", "Softmax", "Squeeze")


class Base:
    """Features come from ONNX Runtime, so the network is compiled only once it has its new layer."""

    def __init__(self, source: str | os.PathLike[str], usage: Usage, weights: Path | None, cut: str | None) -> None:
        path = Path(source)
        if source in MODELS and not path.is_file():
            named = MODELS[str(source)]
            graph = named.graph(fetch(named.download, weights))
        elif path.is_file() and model_format(path) == "onnx":
            named, graph = recognise(path), onnx.inliner.inline_local_functions(read_onnx(path))  # type: ignore[assignment]
        else:
            suitable = ", ".join(name for name, each in MODELS.items() if each.task in ("classify", "embed"))
            raise Error(f"--base is an ONNX file or one of {suitable}, and {path} is neither.")
        task = named.task if named else "classify"
        if cut is None:
            cut = graph.graph.output[0].name if task == "embed" else _before_the_last_layer(graph.graph)
        model = import_onnx(graph, named.shape if named else None, [cut])
        stated = Stated(preprocessing=named.preprocessing, licence=named.licence) if named else model.stated
        preprocessing = choose_preprocessing(replace(model, stated=stated), task, usage)
        (picture,), (features,) = model.inputs, model.outputs
        if picture.shape[0] != 1 or (picture.dtype, features.dtype) != ("float32", "float32"):
            raise Error(f"{path} must take one float picture and give float features. Export it so, in fp32.")
        if np.prod(features.shape) != max(features.shape):
            raise Error(
                f"The features of {path} must be one vector, and {cut!r} is {spell(features.shape)}. Name another "
                "tensor with --cut, or use a classifier as --base."
            )
        assert preprocessing
        self.name, self.preprocessing = path.stem, preprocessing
        self._graph, self._input, self._licence = graph, picture.name, stated.licence
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4  # each photo has a thread of its own
        model.oracle.run([self._tensor(np.zeros((preprocessing.height, preprocessing.width, 3)))])  # settles the opset
        self._session = onnxruntime.InferenceSession(graph.SerializeToString(), options, ["CPUExecutionProvider"])

    def features(self, pixels: np.ndarray) -> np.ndarray:
        return np.ravel(self._session.run(None, {self._input: self._tensor(pixels)})[0])

    def with_layer(self, weights: np.ndarray, bias: np.ndarray, labels: Sequence[str], name: str) -> Source:
        """The classifier whose logits are `weights @ features + bias`."""
        whole = onnx.ModelProto()
        whole.CopyFrom(self._graph)
        graph = whole.graph
        for key, values in ("weights", weights), ("bias", bias):
            graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), f"trained.{key}"))
        graph.node.append(helper.make_node("Flatten", [graph.output.pop().name], ["trained.features"], axis=0))
        operands = ["trained.features", "trained.weights", "trained.bias"]
        graph.node.append(helper.make_node("Gemm", operands, ["trained.logits"], transB=1))
        # Two logits are one number, and its cosine, by which int8 and fp16 are judged, could only be 1 or -1.
        if len(labels) == 2:
            graph.node.append(helper.make_node("Softmax", ["trained.logits"], ["trained.probabilities"], axis=1))
        graph.output.append(onnx.ValueInfoProto(name=graph.node[-1].output[0]))
        stated = Stated("classify", self.preprocessing, tuple(labels), licence=self._licence)
        return Source(name, functools.partial(_import, whole.SerializeToString(), stated))

    def _tensor(self, pixels: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(preprocess(pixels, self.preprocessing), np.float32)


def _import(serialised: bytes, stated: Stated, outputs: Sequence[str] | None) -> ImportedModel:
    return replace(import_onnx(onnx.load_from_string(serialised), None, outputs), stated=stated)


def _before_the_last_layer(graph: onnx.GraphProto) -> str:
    writers = {name: node for node in graph.node for name in node.output if node.op_type != "Constant"}
    name = graph.output[0].name
    while (node := writers.get(name)) and node.op_type in (*_LAYERS, *_AFTER_THE_LAST_LAYER):
        name = next((each for each in node.input if each in writers), "")
        if name and node.op_type in _LAYERS:
            return name
    raise Error("The base does not end in a dense layer. Name the tensor that holds its features with --cut.")
