"""Writes TFLite files, and runs them in LiteRT."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

SHAPE = (1, 7, 10, 4)


class Writer:
    """Writes a file whose batch is free, as Keras's converter does. Tensor 0 is the input."""

    def __init__(self, shape=SHAPE):
        self.graph = schema.SubGraphT(tensors=[], operators=[], inputs=[0])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])
        self.graph.tensors.append(schema.TensorT(name="x", shape=list(shape), shapeSignature=[-1, *shape[1:]]))

    def buffer(self, content):
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def tensor(self, name, dtype, value=None, grid=None, axis=0):
        """`grid` is a scale and a zero point. Several scales run along `axis`."""
        tensor = schema.TensorT(name=name, type=getattr(schema.TensorType, dtype.upper()), shape=[])
        if value is not None:
            tensor.shape, tensor.buffer = list(value.shape), self.buffer(value.tobytes())
        if grid:
            scales = np.ravel(grid[0]).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[grid[1]] * len(scales), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add(self, kind, *inputs, options=None, dtype="float32", grid=None, outputs=1, custom=None, **fields):
        code = getattr(schema.BuiltinOperator, kind)
        version = 2 if kind == "BROADCAST_TO" else 1  # its first
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, version, code))
        inputs = [x if isinstance(x, int) else self.tensor("constant", x.dtype.name, x) for x in inputs]
        name = f"{kind.lower()}{len(self.graph.operators)}"
        dtypes = [dtype] * outputs if isinstance(dtype, str) else dtype
        results = [self.tensor(f"{name}:{n}" if n else name, each, grid=grid) for n, each in enumerate(dtypes)]
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, results)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.graph.operators.append(operator)
        return results[0] if len(results) == 1 else results

    def save(self, folder, *outputs):
        self.graph.outputs = list(outputs)
        (folder / "net.tflite").write_bytes(flatbuffer_utils.convert_object_to_bytearray(self.model))
        return folder / "net.tflite"


def litert(path, x, **options):
    interpreter = Interpreter(str(path), **options)
    source = interpreter.get_input_details()[0]["index"]
    interpreter.resize_tensor_input(source, x.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(source, x)
    interpreter.invoke()
    return [interpreter.get_tensor(output["index"]) for output in interpreter.get_output_details()]


def ints(*values):
    return np.array(values, np.int32)
