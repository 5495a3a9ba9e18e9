"""Random runs of reshapes, transposes, slices and arithmetic, which the graph tracks as views, against ONNX Runtime."""

import math

import numpy as np
import onnx
import pytest

import edgert
from edgert_models.onnx_builder import OnnxBuilder
from frontends.harness import loaded
from kernels.harness import SEEDS, imported
from kernels.layers import Cases
from support import relative_difference


class Moves(Cases):
    def __init__(self, graph, seed):
        super().__init__(graph, seed)
        self.gathers = {}  # by the input of indices: the node, and the size of its axis

    def axis(self, x):
        return int(self.random.integers(len(self.graph.shape(x))))

    def transpose(self, x):
        return self.graph.node("Transpose", x, perm=self.random.permutation(len(self.graph.shape(x))).tolist())

    def reshape(self, x):
        shape, axis = list(self.graph.shape(x)), self.axis(x)
        if len(shape) == 5 or (len(shape) > 1 and self.pick(True, False)):
            axis = min(axis, len(shape) - 2)
            shape[axis : axis + 2] = [math.prod(shape[axis : axis + 2])]
        else:
            part = self.pick(*(n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0))
            shape[axis : axis + 1] = [part, shape[axis] // part]
        return self.graph.node("Reshape", x, shape)

    def slice(self, x):
        axis = self.axis(x)
        start = int(self.random.integers(self.graph.shape(x)[axis])) // 2
        return self.graph.node("Slice", x, [start], [999], [axis], [self.pick(1, 1, 2)])

    def concat(self, x):
        return self.graph.node("Concat", x, self.graph.node("Tanh", x), axis=self.axis(x))

    def broadcast(self, x):
        shape = [self.pick(1, size) for size in self.graph.shape(x)][self.axis(x) :]
        return self.graph.node(self.pick("Add", "Mul"), x, self.random.uniform(0.5, 1.5, shape))

    def reduce(self, x):
        keep = len(self.graph.shape(x)) == 1 or self.pick(0, 1)
        name = self.pick("ReduceMean", "ReduceMax", "ReduceSum")
        reduced = self.graph.node(name, x, [self.pick(self.axis(x), -1)], keepdims=int(keep))
        return self.graph.node("Add", x, reduced) if keep else reduced

    def softmax(self, x):
        return self.graph.node("Softmax", x, axis=self.pick(self.axis(x), -1))

    def linear(self, x):
        return self.graph.node("MatMul", x, self.weights(self.pick(1, 6, 18), self.graph.shape(x)[-1]).T)

    def gram(self, x):
        shape = self.graph.shape(x)
        if len(shape) == 1 or shape[-2] > 60:
            return x
        *outer, rows, columns = range(len(shape))
        other = self.graph.node("Transpose", self.graph.node("Tanh", x), perm=[*outer, columns, rows])
        return self.graph.node("MatMul", self.graph.node("Sigmoid", x), other)

    def convolve(self, x):
        return self.conv(x, 9) if len(self.graph.shape(x)) == 4 else self.graph.node("Abs", x)

    def gather(self, x):
        """By indices that are an input of the model."""
        axis, name = self.axis(x), f"indices{self.graph.count()}"
        indices = self.graph.node("Cast", self.graph.input(name, (self.pick(1, 3),)), to=onnx.TensorProto.INT64)
        result = self.graph.node("Gather", x, indices, axis=axis)
        self.gathers[name] = result, self.graph.shape(x)[axis]
        return result

    def chain(self):
        sizes = (self.pick(1, 1, 2), *(self.pick(1, 2, 4, 6, 9) for _ in range(3)))
        x = self.conv(self.graph.input(f"x{self.graph.count()}", sizes), self.pick(1, 4, 12, 18))
        moves = (self.transpose, self.reshape, self.slice, self.concat, self.gather)
        work = (self.broadcast, self.reduce, self.softmax, self.linear, self.gram, self.convolve)
        for _ in range(6):
            x = self.pick(*moves, *moves[:2], *work)(x)
        return self.graph.node("Neg", x)


@pytest.mark.parametrize("seed", range(2 * SEEDS))
def test_any_arrangement_agrees(seed, tmp_path):
    graph = OnnxBuilder("moves")
    moves = Moves(graph, seed)
    source = imported(graph.finish(*(moves.chain() for _ in range(16))), tmp_path)

    def drawn(values):
        sizes = {name: size for name, (_, size) in moves.gathers.items()}
        return {
            name: np.float32(
                moves.random.integers(-sizes[name], sizes[name], shape) if name in sizes else values(shape)
            )
            for name, shape, _ in source.inputs
        }

    normal = moves.random.standard_normal
    kinds = {"usual": normal, "flat": lambda shape: np.full(shape, -2.1179), "huge": lambda shape: 1e10 * normal(shape)}
    with loaded(source) as model:
        for name, (node, size) in moves.gathers.items():
            inputs = drawn(normal)
            inputs[name][-1] = moves.pick(size, -size - 1, 2**40)
            with pytest.raises(edgert.Error, match=f"Gather node '{node}' was given an index outside"):
                model.run(*inputs.values())
        for kind, values in kinds.items():
            inputs = list(drawn(values).values())
            for number, (got, wanted) in enumerate(zip(model.run(*inputs), source.oracle.run(inputs), strict=True)):
                assert np.array_equal(got, wanted) or relative_difference([got], [wanted]) < 2e-5, (kind, number)
    assert moves.gathers
