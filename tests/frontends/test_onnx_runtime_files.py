"""The files that ONNX Runtime's optimiser saves."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import edgert
from edgert_compiler.frontends import import_model
from frontends.harness import assert_each_agrees, noise, run_imported

LEVELS = onnxruntime.GraphOptimizationLevel
WEIGHTS = {"w": (16, 16, 3, 3), "b": (16,), "dense": (400, 16), "square": (16, 16), "gain": (16,)}
NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "six": 6, "root": 2**0.5, "tiny": 1e-5}
# Each ends in `y`. `tokens` is 1x25x16.
CASES = {
    "relu": "c = Conv<pads=[1,1,1,1]>(x, w, b) y = Relu(c)",
    "leaky": "c = Conv(x, w) y = LeakyRelu<alpha=0.2>(c)",
    "relu6": "c = Conv<strides=[2,2]>(x, w, b) y = Clip(c, zero, six)",
    "hard": "c = Conv<pads=[0,1,0,1]>(x, w, b) y = HardSigmoid<alpha=0.3, beta=0.4>(c)",
    "dense": "c = Flatten(x) d = Gemm(c, dense, b) y = LeakyRelu<alpha=0.3>(d)",
    "swish": "c = Sigmoid(x) y = Mul(x, c)",
    "gelu": "c = Div(x, root) d = Erf(c) e = Add(d, one) f = Mul(x, e) y = Mul(f, half)",
    "attention": "c = Transpose<perm=[0,2,1]>(tokens) d = MatMul(tokens, c) y = Div(d, six)",
    "norm": """c = ReduceMean<axes=[-1]>(tokens) d = Sub(tokens, c) e = Pow(d, two) f = ReduceMean<axes=[-1]>(e)
        g = Add(f, tiny) h = Sqrt(g) i = Div(d, h) j = Mul(i, gain) y = Add(j, b)""",
}
# Its other tools, and its highest level, write these.
FUSED = {
    "residual": 'y = com.microsoft.FusedConv<pads=[1,1,1,1], activation="Relu">(x, w, b, x)',
    "biased": "y = com.microsoft.BiasGelu(tokens, b)",
    "fast": "y = com.microsoft.FastGelu(tokens, b)",
    "skip": 'c, "", "", d = com.microsoft.SkipLayerNormalization(tokens, tokens, gain, b, b) y = Mul(c, d)',
    "rms": "y = SimplifiedLayerNormalization<axis=2>(tokens, gain)",
    "batched": "y = com.microsoft.FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, x)",
}


def network(cases, opset):
    text = f'<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]> net (float[1,16,5,5] x) => (float y) {{'
    start = "rows = Reshape(x, sizes) tokens = Transpose<perm=[0,2,1]>(rows)"
    model, shared = onnx.parser.parse_model(f"{text} {start} }}"), {"x", "tokens", "", *WEIGHTS, *NUMBERS}
    del model.graph.output[:]
    for case, nodes in cases.items():
        for node in onnx.parser.parse_model(f"{text} {nodes} }}").graph.node:
            for names in (node.input, node.output):
                names[:] = [name if name in shared else f"{case}_{name}" for name in names]
            model.graph.node.append(node)
        model.graph.output.append(onnx.helper.make_tensor_value_info(f"{case}_y", onnx.TensorProto.FLOAT, None))
    values = {name: noise(*shape, seed=len(name)) / 4 for name, shape in WEIGHTS.items()}
    values |= {name: np.array(value, np.float32) for name, value in NUMBERS.items()} | {"sizes": np.array([1, 16, 25])}
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in values.items())
    return model


def optimise(model, path, level=LEVELS.ORT_ENABLE_EXTENDED):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath, options.log_severity_level = level, str(path), 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize("opset", [13, 17])
def test_fused_operators(opset, tmp_path):
    path, x = tmp_path / "optimised.onnx", noise(1, 16, 5, 5)
    expected = optimise(network(CASES | FUSED, opset), path).run(None, {"x": x})
    written = {node.op_type for node in onnx.load(path).graph.node}
    assert written >= {"FusedConv", "FusedGemm", "FusedMatMul", "Gelu", "QuickGelu", "LayerNormalization"}
    model = import_model(path)
    assert_each_agrees(run_imported(model, [x]), expected, model.output_names)


def test_weights_rearranged_for_one_processor_are_named(tmp_path):
    optimise(network({"relu": CASES["relu"]}, 13), path := tmp_path / "optimised.onnx", LEVELS.ORT_ENABLE_ALL)
    if not any(node.domain.endswith("nchwc") for node in onnx.load(path).graph.node):
        pytest.skip("ONNX Runtime has no such layout for this processor")
    with pytest.raises(edgert.Error, match="ORT_ENABLE_EXTENDED"):
        import_model(path)


def test_other_engines_files_are_named(tmp_path):
    optimise(network({"swish": CASES["swish"]}, 13), tmp_path / "net.ort")
    (tmp_path / "net.ort").rename(tmp_path / "renamed.onnx")
    (tmp_path / "net.param").write_text("7767517\n1 1\nInput data 0 1 data\n")
    (tmp_path / "net.bin").write_bytes(b"\x08" + bytes(15))
    (tmp_path / "deploy.prototxt").write_text('name: "net"\nlayer { name: "data" type: "Input" }\n')
    (tmp_path / "net.caffemodel").write_bytes(b"\n\3net")
    kinds = {"renamed.onnx": r"\.ort format", "net.param": "ncnn", "net.bin": "ncnn"}
    for name, kind in (kinds | dict.fromkeys(["deploy.prototxt", "net.caffemodel"], "Caffe")).items():
        with pytest.raises(edgert.Error, match=f"{kind}.*(ONNX|onnx)"):
            import_model(tmp_path / name)
