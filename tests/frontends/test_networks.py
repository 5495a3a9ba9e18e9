"""Whole networks with seeded weights, against ONNX Runtime on an input that is not the bundle's sample."""

import onnx
import onnxruntime
import pytest

import edgert
from benchmarks import zoo
from edgert_compiler.compile import compile_model
from frontends.harness import assert_agree, noise
from support import relative_difference


@pytest.mark.parametrize(
    "name",
    [
        "mobilefacenet",
        "mobilenet_v2",
        "mobilenet_v3_small",
        "efficientnet_b0",
        "shufflenet_v2",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("arcface_resnet50", "deeplab_v3", "resnet50_fpn")),
    ],
)
def test_agrees_on_any_number_of_threads_with_no_generic_step(name, tmp_path):
    onnx.save(zoo.seeded_model(name), tmp_path / "model.onnx")
    compile_model(tmp_path / "model.onnx", tmp_path / "bundle.tar")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    x = noise(*session.get_inputs()[0].shape)
    expected = session.run(None, {"input": x})
    # Seeded weights can wash the input out, and then any first layers would agree.
    assert relative_difference(session.run(None, {"input": -x}), expected) > 0.01
    for threads in (1, 2, 4):
        with edgert.load(tmp_path / "bundle.tar", threads=threads, check=False) as model:
            assert_agree(model.run(x), expected)
            steps = model.profile(runs=1) if threads == 1 else []
        assert [step.name for step in steps if step.generic] == []
