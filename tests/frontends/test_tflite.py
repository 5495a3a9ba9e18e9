"""TFLite files, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import edgert
from edgert_compiler.compile import compile_model
from edgert_compiler.frontends import import_model
from edgert_compiler.graph.from_relax import lower_graph
from edgert_compiler.graph.nodes import Generic
from frontends.harness import assert_agree, noise, run_imported
from frontends.tflite_files import SHAPE, Writer, ints, litert


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_an_operator_code_in_either_field(unset, tmp_path):
    net, x = Writer(), noise(*SHAPE)
    result = net.add("RELU", 0)
    setattr(net.model.operatorCodes[0], unset, 0)
    assert_agree(run_imported(import_model(net.save(tmp_path, result)), [x]), [x.clip(0)])


def test_shape_arithmetic_follows_the_batch(tmp_path):
    net = Writer()
    shape = net.add("SHAPE", 0, options="Shape", outType=schema.TensorType.INT32, dtype="int32")
    batch = net.add("SLICE", shape, ints(0), ints(1), dtype="int32")
    rows = net.add("RESHAPE", 0, net.add("CONCATENATION", batch, ints(-1), options="Concatenation", dtype="int32"))
    path = net.save(tmp_path, net.add("FULLY_CONNECTED", rows, noise(5, 280), noise(5), options="FullyConnected"))
    x = noise(3, *SHAPE[1:])
    assert import_model(path).outputs[0].shape == (1, 5)
    assert_agree(run_imported(import_model(path, shapes=x.shape), [x]), litert(path, x))


def test_custom_operators_are_named_and_can_be_cut_off(tmp_path):
    net = Writer()
    path = net.save(tmp_path, net.add("CUSTOM", net.add("RELU", 0), custom="Private_PostProcess"))
    with pytest.raises(edgert.Error, match="Private_PostProcess: custom1"):
        import_model(path)
    x = noise(*SHAPE)
    assert_agree(run_imported(import_model(path, outputs=["relu0"]), [x]), [x.clip(0)])


def test_float_mobilenet(shared_data, tmp_path):
    source, labels = (
        shared_data / "models" / x for x in ("mobilenet_v1_0.25_224_float.tflite", "imagenet_labels_1001.txt")
    )
    description = compile_model(source, tmp_path / "bundle.tar", labels=labels, mean=127.5, std=127.5)
    assert description.oracle.startswith("LiteRT")
    assert description.probabilities
    model, x = edgert.load(tmp_path / "bundle.tar"), np.tanh(noise(1, 224, 224, 3))
    assert_agree(model.run(x), litert(source, x))
    assert model.classify(shared_data / "imagenet/000.jpg")[0].label.startswith("tench")


def test_dynamic_range_weights_are_used_as_floats(tmp_path):
    """LiteRT rounds such a layer's input, so the float file with the same weights is the measure."""
    x, results = noise(*SHAPE), []
    for quantised in (False, True):
        net = Writer()

        def weights(shape, axis, bits=8, net=net, quantised=quantised):
            whole = np.random.default_rng(0).integers(1 - 2 ** (bits - 1), 2 ** (bits - 1), shape, np.int8)
            scales = np.linspace(0.01, 0.02, shape[axis], dtype=np.float32)
            if not quantised:
                return whole * scales.reshape(-1, *[1] * (len(shape) - 1 - axis))
            index = net.tensor("weights", f"int{bits}", whole, (scales, 0), axis)
            if bits == 4:
                net.graph.tensors[index].buffer = net.buffer((whole.flat[::2] & 15 | whole.flat[1::2] << 4).tobytes())
            return index

        steps = {"strideH": 1, "strideW": 1}
        y = net.add("CONV_2D", 0, weights((6, 3, 3, 4), 0), noise(6), options="Conv2D", **steps)
        y = net.add("DEPTHWISE_CONV_2D", y, weights((1, 3, 3, 6), 3), noise(6), options="DepthwiseConv2D", **steps)
        y = net.add("FULLY_CONNECTED", y, weights((5, 420), 0, bits=4), -1, options="FullyConnected")
        path = net.save(tmp_path, y)
        results.append(run_imported(import_model(path), [x]) if quantised else litert(path, x))
    assert_agree(*results)


def test_a_dilated_convolution_is_one_layer_again(shared_data):
    path, x = shared_data / "models/dilated_conv.tflite", noise(1, 37, 50, 3)
    model = import_model(path, shapes=x.shape)
    assert not any(isinstance(node.operation, Generic) for node in lower_graph(model.module).nodes)
    assert_agree(run_imported(model, [x]), litert(path, x))


@pytest.mark.parametrize("name", ["mtcnn_onet", "ultraface_rfb_320"])
def test_public_files(name, shared_data):
    model = import_model(path := shared_data / f"models/{name}.tflite")
    x = np.tanh(noise(*model.inputs[0].shape))
    assert_agree(run_imported(model, [x]), litert(path, x))


def test_what_cannot_be_compiled_is_named(tmp_path):
    net = Writer()
    places = net.add("WHERE", net.add("GREATER", 0, np.float32([5]), dtype="bool"), dtype="int64")
    with pytest.raises(edgert.Error, match="WHERE: where1"):
        import_model(net.save(tmp_path, places))
    chance = net.add("RANDOM_UNIFORM", ints(4), options="Random", seed=1)
    with pytest.raises(edgert.Error, match="RANDOM_UNIFORM: random_uniform2"):
        import_model(net.save(tmp_path, net.add("ADD", 0, chance, options="Add")))


def test_an_edge_tpu_file_is_named(tmp_path):
    net = Writer()
    with pytest.raises(edgert.Error, match="Coral Edge TPU.*without _edgetpu"):
        import_model(net.save(tmp_path, net.add("CUSTOM", 0, custom="edgetpu-custom-op")))
