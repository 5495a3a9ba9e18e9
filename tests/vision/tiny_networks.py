"""Seeded networks of a few weights, with the outputs of each task. formats/v1 has their bundles from edgert 213cce7."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

HEIGHT, WIDTH = 64, 96
PIXELS = {"mean": 127.5, "std": 64}
OPTIONS = {
    "classify": {**PIXELS, "labels": ["ant", "bee", "cicada", 'ü"'], "interpolation": "bicubic"},
    "embed": PIXELS,
    "yunet": PIXELS,
    "scrfd": PIXELS,
    "retinaface": PIXELS,
}


class Network:
    def __init__(self):
        self.nodes, self.weights, self.outputs, self.dice = [], [], [], np.random.RandomState(0)

    def node(self, operator, *inputs, **attributes):
        names = []
        for each in inputs:
            if isinstance(each, np.ndarray):
                self.weights.append(numpy_helper.from_array(each, f"w{len(self.weights)}"))
            names.append(each if isinstance(each, str) else self.weights[-1].name)
        self.nodes.append(helper.make_node(operator, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def random(self, *shape, gain=1.0):
        return (self.dice.randn(*shape) * gain).astype(np.float32)

    def cells(self, stride, channels, gain=0.3, bias=0.0):
        pooled = self.node("AveragePool", "x", kernel_shape=[stride] * 2, strides=[stride] * 2)
        return self.node("Conv", pooled, self.random(channels, 3, 1, 1, gain=gain), np.full(channels, bias, "f"))

    def rows(self, cells, values):
        return self.node("Reshape", self.node("Transpose", cells, perm=[0, 2, 3, 1]), np.array([0, -1, values]))

    def vector(self, size):
        return self.node("MatMul", self.node("Flatten", self.cells(8, 2)), self.random(192, size, gain=0.2))

    def output(self, name, tensor):
        self.nodes.append(helper.make_node("Identity", [tensor], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None))

    def save(self, path):
        picture = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 3, HEIGHT, WIDTH])
        graph = helper.make_graph(self.nodes, "tiny", [picture], self.outputs, self.weights)
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
        return path


def network(task):
    """Its outputs are in the order of the family's own exports."""
    net, strides = Network(), (8, 16, 32)
    if task in ("classify", "embed"):
        net.output("y", net.vector(4 if task == "classify" else 32))
    elif task == "retinaface":
        for stride in reversed(strides):
            net.output(f"prob_{stride}", net.node("Sigmoid", net.cells(stride, 4, gain=1.5)))
            net.output(f"box_{stride}", net.cells(stride, 8, gain=0.1, bias=-0.1))
            net.output(f"landmark_{stride}", net.cells(stride, 20))
    else:
        anchors = 2 if task == "scrfd" else 1
        for name in ("score",) if task == "scrfd" else ("cls", "obj"):
            for stride in strides:
                scores = net.node("Sigmoid", net.cells(stride, anchors, gain=1.5, bias=0.5))
                net.output(f"{name}_{stride}", net.rows(scores, 1))
        for name, values in ("box", 4), ("kps", 10):
            for stride in strides:
                net.output(f"{name}_{stride}", net.rows(net.cells(stride, anchors * values, bias=0.8), values))
    return net


def answers(model, task, picture):
    """What the task's method says of a picture, as one array."""
    if task == "classify":
        return np.array([[each.index, each.score] for each in model.classify(picture)])
    if task == "embed":
        return model.embed(picture)
    return np.array([[each.score, *each.box, *each.landmarks.ravel()] for each in model.detect(picture)])
