"""Imports a torch.export program through TVM's importer, with PyTorch as its oracle."""

import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from tvm import relax
from tvm.relax.frontend.torch.exported_program_translator import ExportedProgramImporter

from edgert.errors import Error

from .failures import converting
from .folding import fold_constants, shape_of
from .guards import checked_divisor, checked_indices
from .imported import (
    ImportedModel,
    Layer,
    Oracle,
    Shapes,
    check_output_names,
    choose_shapes,
    file_digest,
    unsupported,
)
from .normalising import moments, normalise, over, over_groups, per_channel
from .onnx_resize import resize
from .onnx_windows import average_pool, max_pool

# Decomposed, these would lose their fast kernels, or the check on their indices.
_KEPT_WHOLE = ("linear", "prelu", "hardswish", "hardsigmoid", "silu", "one_hot")
_DIVISIONS = {  # and what each gives, unless its rounding_mode says
    **dict.fromkeys(("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")),
    **dict.fromkeys(("fmod.Tensor", "fmod.Scalar"), "fmod"),
    **dict.fromkeys(("remainder.Tensor", "remainder.Scalar"), "remainder"),
    "floor_divide.default": "floor",
}


def _example(node: torch.fx.Node) -> Any:
    return node.meta.get("val")


def _arguments(node: Any) -> dict[str, Any]:
    """All of an operator's arguments by name, defaults included."""
    parameters = node.target._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), node.args, strict=False)) | dict(node.kwargs)
    return {parameter.name: parameter.default_value for parameter in parameters} | given


def _label(node: Any) -> str:
    return f"{node.target} node {node.name!r}"


def _pair(values: Sequence[int]) -> list[int]:
    return list(values) * (2 // len(values))


class _Importer(ExportedProgramImporter):
    """Replaces the converters that TVM gets wrong in places."""

    def create_convert_map(self) -> dict[str, Callable[[Any], Any]]:
        mended = {
            "upsample_nearest2d.vec": self.upsample,
            "upsample_bilinear2d.vec": self.upsample,
            "avg_pool2d.default": self.pool,
            "max_pool2d.default": self.pool,
            "native_layer_norm.default": self.layer_norm,
            "native_group_norm.default": self.channel_norm,
            "_native_batch_norm_legit.no_stats": self.channel_norm,
            "embedding.default": lambda node: self.take(node, "weight", "indices", 0),
            "index_select.default": lambda node: self.take(node, "self", "index", _arguments(node)["dim"]),
            "select.int": self.select,
            "gather.default": self.gather,
            "index.Tensor": self.index,
            "one_hot.default": self.one_hot,
            **dict.fromkeys(_DIVISIONS, self.divide),
            "var.correction": self.variance,
            "std.correction": lambda node: self.block_builder.emit(relax.op.sqrt(self.variance(node))),
        }
        return {name: self.reporting(convert) for name, convert in (super().create_convert_map() | mended).items()}

    def reporting(self, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def converted(node: Any) -> Any:
            shapes = (getattr(_example(source), "shape", ()) for source in node.all_input_nodes)
            with converting(str(node.target), node.name, shapes):
                return convert(node)

        return converted

    def operands(self, node: Any) -> dict[str, Any]:
        return {name: self._retrieve_args(value) for name, value in _arguments(node).items()}

    def indices(self, node: Any, indices: relax.Expr, size: int, from_end: bool = False) -> relax.Expr:
        return checked_indices(self.block_builder, _label(node), indices, [size], from_end)

    def take(self, node: Any, data: str, indices: str, axis: int) -> relax.Expr:
        given = self.operands(node)
        safe = self.indices(node, given[indices], shape_of(given[data])[axis])
        return self.block_builder.emit(relax.op.take(given[data], safe, axis))

    def select(self, node: Any) -> relax.Expr:
        x, axis, index = self.operands(node).values()
        return self.block_builder.emit(relax.op.take(x, relax.const(index % shape_of(x)[axis], "int64"), axis))

    def gather(self, node: Any) -> relax.Expr:
        x, axis, indices, _ = self.operands(node).values()
        safe = self.indices(node, indices, shape_of(x)[axis])
        return self.block_builder.emit(relax.op.gather_elements(x, safe, axis % x.ty.ndim))

    def index(self, node: Any) -> relax.Expr:
        x, indices = self.operands(node).values()
        pairs = zip(indices, shape_of(x), strict=False)
        safe = [None if each is None else self.indices(node, each, size, from_end=True) for each, size in pairs]
        return self._index_tensor(SimpleNamespace(args=(x, safe), kwargs={}))

    def one_hot(self, node: Any) -> relax.Expr:
        x, classes = self.operands(node).values()
        on, off = relax.prim_value(1), relax.prim_value(0)
        return self.block_builder.emit(relax.op.one_hot(self.indices(node, x, classes), on, off, classes))

    def divide(self, node: Any) -> relax.Expr:
        """In the result's type, so that a true division of integers is one of floats."""
        builder, op, dtype = self.block_builder, relax.op, str(_example(node).dtype).removeprefix("torch.")
        given = self.operands(node)
        pair = (x if isinstance(x, relax.Expr) else relax.const(x, dtype) for x in (given["self"], given["other"]))
        a, b = (x if str(x.ty.dtype) == dtype else builder.emit(op.astype(x, dtype)) for x in pair)
        b = checked_divisor(builder, _label(node), a, b)
        wanted = given.get("rounding_mode", _DIVISIONS[node.target.__name__])
        if wanted is None or (wanted == "trunc" and "int" in dtype):
            return builder.emit(op.divide(a, b))
        if wanted == "trunc":
            return builder.emit(op.trunc(op.divide(a, b)))
        # From the exact remainder, as PyTorch does: the quotient 1 / 0.1 rounds up to 10, but its floor is 9.
        rest, zero = builder.emit(op.mod(a, b)), relax.const(0, dtype)
        past = op.logical_and(op.not_equal(rest, zero), op.logical_xor(op.less(rest, zero), op.less(b, zero)))
        if wanted != "floor":
            return rest if wanted == "fmod" else builder.emit(op.where(past, op.add(rest, b), rest))
        whole = op.subtract(op.divide(op.subtract(a, rest), b), op.astype(past, dtype))
        return builder.emit(whole if "int" in dtype else op.round(whole))

    def layer_norm(self, node: Any) -> relax.Expr:
        given = self.operands(node)
        axes = over(range(-len(given["normalized_shape"]), 0))
        return normalise(self.block_builder, given["input"], axes, given["eps"], given["weight"], given["bias"])

    def channel_norm(self, node: Any) -> relax.Expr:
        """An instance norm arrives as a batch norm of one picture."""
        given = self.operands(node)
        x, shape = given["input"], shape_of(given["input"])
        if "group" in given or shape[0] == 1:
            reduction = over_groups(shape, given.get("group", shape[1]))
        else:
            reduction = over([0, *range(2, len(shape))])
        vectors = per_channel(x, given["weight"], given["bias"])
        return normalise(self.block_builder, x, reduction, given["eps"], *vectors)

    def variance(self, node: Any) -> relax.Expr:
        given = self.operands(node)
        x, shape = given["self"], shape_of(given["self"])
        axes, correction = given["dim"] or range(len(shape)), 1 if given["correction"] is None else given["correction"]
        count = math.prod(shape[axis] for axis in axes)
        share = relax.const(count / (count - correction) if count > correction else math.nan, str(x.ty.dtype))
        variance = relax.op.multiply(moments(self.block_builder, x, over(axes))[2], share)
        return self.block_builder.emit(relax.op.reshape(variance, list(_example(node).shape)))

    def upsample(self, node: Any) -> relax.Expr:
        given, x = _arguments(node), self.env[node.args[0]]
        attributes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        if "align_corners" in given:
            grid = "align_corners" if given["align_corners"] else "half_pixel"
            attributes = {"mode": "linear", "coordinate_transformation_mode": grid}
        if given["scale_factors"] and not given.get("align_corners"):
            inputs = [x, None, relax.const([1, 1, *given["scale_factors"]], "float32")]
        else:
            inputs = [x, None, None, relax.const([*shape_of(x)[:2], *_example(node).shape[2:]], "int64")]
        return self.block_builder.emit(resize(self.block_builder, inputs, attributes))

    def pool(self, node: Any) -> relax.Expr:
        given = _arguments(node)
        if given.get("divisor_override"):
            raise ValueError("it overrides its divisor")
        attributes = {
            "kernel_shape": _pair(given["kernel_size"]),
            "strides": _pair(given["stride"] or given["kernel_size"]),
            "dilations": _pair(given.get("dilation", [1])),
            "pads": _pair(given["padding"]) * 2,
            "ceil_mode": given["ceil_mode"],
            "count_include_pad": given.get("count_include_pad"),
        }
        convert = average_pool if "count_include_pad" in given else max_pool
        return self.block_builder.emit(convert(self.block_builder, [self.env[node.args[0]]], attributes))


def _user_inputs(program: Any) -> dict[str, Any]:
    wanted = program.graph_signature.user_inputs
    inputs = {node.name: _example(node) for node in program.graph.nodes if node.name in wanted}
    if len(inputs) != len(wanted) or not all(isinstance(x, torch.Tensor) for x in inputs.values()):
        raise Error("The exported program has an input that is not a tensor. Export it with tensors only.")
    return inputs


def _at_shapes(program: Any, shapes: Shapes | None) -> Any:
    inputs = _user_inputs(program)
    declared = {name: [size if isinstance(size, int) else None for size in x.shape] for name, x in inputs.items()}
    chosen = choose_shapes(declared, shapes)
    if all(list(chosen[name]) == declared[name] for name in inputs):
        return program
    examples = [torch.zeros(chosen[name], dtype=x.dtype) for name, x in inputs.items()]
    try:
        return torch.export.export(program.module(), *program.call_spec.in_spec.unflatten(examples))
    except Exception as error:  # guards fail with errors of several types
        raise Error(
            f"The program was not exported for this shape ({str(error).strip().splitlines()[0]}). Export it at the "
            "shape that you want, or with dynamic_shapes."
        ) from error


def _cut(program: Any, outputs: Sequence[str] | None) -> tuple[str, ...]:
    """Ends the graph at the given nodes or at the user's outputs, and returns their names."""
    graph, specs = program.graph, program.graph_signature.output_specs
    if any(spec.kind != OutputKind.USER_OUTPUT for spec in specs) or any(
        "dropout" in str(node.target) and _arguments(node).get("train") for node in graph.nodes
    ):
        raise Error("The program was exported in training mode, or changes its state. Call eval() before exporting it.")
    tensors = {node.name: node for node in graph.nodes if isinstance(_example(node), torch.Tensor)}
    if outputs:
        check_output_names(outputs, list(tensors))
    names = tuple(outputs or (spec.arg.name for spec in specs if spec.arg.name in tensors))
    graph.output_node().args = (tuple(tensors[name] for name in names),)
    graph.eliminate_dead_code(lambda node: node.op != "call_function")
    program.graph_module.recompile()
    for node in graph.nodes:
        if not all(isinstance(size, int) for size in getattr(_example(node), "shape", ())):
            raise Error(
                f"From the node {node.name!r} on, the model's shapes depend on the data, and a bundle's shapes are "
                f"fixed. Cut the model before it, and do the rest in your program: --cut {node.all_input_nodes[0]}"
            )
    return names


def _oracle(program: Any) -> Oracle:
    def run(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        stored, given = {**program.state_dict, **program.constants}, map(torch.tensor, inputs)
        specs = program.graph_signature.input_specs
        arguments = [next(given) if spec.kind == InputKind.USER_INPUT else stored[spec.target] for spec in specs]
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # for the same bits on any workstation of a kind
        try:
            with torch.no_grad():
                return [y.contiguous().numpy() for y in program.graph_module(*arguments)]
        finally:
            torch.set_num_threads(threads)

    return Oracle(f"PyTorch {torch.__version__}", run)


def import_torch(path: Path, shapes: Shapes | None, outputs: Sequence[str] | None) -> ImportedModel:
    with warnings.catch_warnings(action="ignore"), path.open("rb") as file:  # they are about PyTorch's own internals
        try:
            program = torch.export.load(file)
        except Exception as error:  # its reader raises errors of every type
            raise Error(f"PyTorch {torch.__version__} cannot read {path}: {error} Export it again.") from error
        decompositions = torch.export.default_decompositions()
        for name in (*_KEPT_WHOLE, "max_pool2d"):
            decompositions.pop(getattr(torch.ops.aten, name).default, None)
        program = _at_shapes(program, shapes).run_decompositions(decompositions)
    output_names = _cut(program, outputs)
    importer = _Importer()
    calls = [node for node in program.graph.nodes if node.op == "call_function"]
    if refused := [(str(node.target), node.name) for node in calls if node.target.__name__ not in importer.convert_map]:
        raise unsupported(refused)
    return ImportedModel(
        fold_constants(importer.from_exported_program(program, False, True, False, None)),
        input_names=tuple(_user_inputs(program)),
        output_names=output_names,
        oracle=_oracle(program),
        layers=tuple(Layer(node.name, str(node.target)) for node in calls if isinstance(_example(node), torch.Tensor)),
        digest=file_digest(path),
    )
