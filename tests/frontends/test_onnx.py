"""ONNX files as they occur, against ONNX Runtime on the untouched file wherever it can run that."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import edgert
from edgert_compiler.frontends import import_model
from edgert_models.onnx_builder import OnnxBuilder
from frontends.harness import assert_agree, assert_each_agrees, noise, run_imported

X, FILTERS = noise(1, 3, 8, 10), noise(4, 3, 3, 3)


def parse(graph, opset=13, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "private": 1]> {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


@pytest.fixture
def load(tmp_path):
    def imported(model, **options):
        onnx.save(model, tmp_path / "model.onnx")
        return import_model(tmp_path / "model.onnx", **options)

    return imported


def reference(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {given.name: x for given, x in zip(session.get_inputs(), inputs)})


def operators_in(model):
    values = (binding.value for block in model.module["main"].body.blocks for binding in block.bindings)
    return [value.op.name.removeprefix("relax.") for value in values if hasattr(value, "op")]


@pytest.mark.parametrize("opset", [7, 8, 9, 10, 11, 12, 13, 17, 18, 21, 23, onnx.defs.onnx_opset_version()])
def test_each_opsets_own_forms(opset, load):
    def doubled(mode):
        if opset < 9:
            return f'Upsample<mode="{mode}", scales=[1.0, 1.0, 2.0, 3.0]>(c)'
        operands = "c, scales" if opset < 11 else "c, nothing, scales" if opset < 13 else "c, , scales"
        return f'{"Upsample" if opset == 9 else "Resize"}<mode="{mode}">({operands})'

    text = f"""g (float[1,3,8,10] x) => (nearest, linear, soft, mean, cut, a, b) {{
        padded = {"Pad<pads=[0,0,1,0,0,0,2,1], value=1.0>(x)" if opset < 11 else "Pad(x, pads, one)"}
        convolved = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(padded, filters)
        kept = Dropout(convolved)
        c = {"Clip<min=-1.0, max=1.0>(kept)" if opset < 11 else "Clip(kept, minus, one)"}
        nearest = {doubled("nearest")}
        linear = {doubled("linear")}
        soft = Softmax<axis=1>(c)
        pooled = {"ReduceMean<axes=[2]>(c)" if opset < 18 else "ReduceMean(c, two)"}
        mean = {"Squeeze<axes=[2]>(pooled)" if opset < 13 else "Squeeze(pooled, two)"}
        cut = {"Slice<starts=[2], ends=[99], axes=[2]>(c)" if opset < 10 else "Slice(c, two, many, two)"}
        a, b = Split<axis=1{", num_outputs=2" * (opset >= 18)}>(c)
    }}"""
    floats = {"scales": [1, 1, 2, 3], "nothing": [], "one": 1, "minus": -1, "filters": FILTERS / 4}
    whole = {"pads": [0, 0, 1, 0, 0, 0, 2, 1], "two": [2], "many": [99]}
    model = parse(text, opset, **{name: np.float32(x) for name, x in floats.items()}, **whole)
    imported = load(model)
    model.opset_import[0].version = min(opset, 23)  # ONNX Runtime may not know the newest yet
    assert_each_agrees(run_imported(imported, [X]), reference(model, X), imported.output_names)
    assert_agree(imported.oracle.run([X]), reference(model, X))


def test_resize_in_every_mode_at_awkward_ratios(load):
    graph = OnnxBuilder("resizes")
    x, outputs = graph.input("x", X.shape), []
    grids = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    modes = [("linear", None), *(("nearest", r) for r in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"))]
    sizes = [(None, [1, 3, 16, 40]), (None, [1, 3, 4, 1]), (None, [1, 3, 11, 7])]
    for grid, (mode, rounding), size in itertools.product(grids, modes, [*sizes, ([1, 1, 1.7, 0.45],)]):
        if grid == "align_corners" and size not in sizes:
            continue  # refused
        options = {"mode": mode, "nearest_mode": rounding, "coordinate_transformation_mode": grid}
        outputs.append(graph.node("Resize", x, None, *size, name=f"{grid} {mode} {rounding} {size}", **options))
    model = graph.finish(*outputs)
    assert_each_agrees(run_imported(load(model), [X]), reference(model, X), outputs)


def test_shape_arithmetic_and_constant_branches_leave_only_tensor_work(load):
    text = """g (float[N,3,H,W] x) => (y) {
        shape = Shape(x)
        batch = Gather(shape, zero)
        wanted = Concat<axis=0>(batch, rest)
        alone = Equal(batch, one)
        flat = If(alone) <
            then_branch = a () => (r) { r = Reshape(x, wanted) },
            else_branch = b () => (s) { s = Flatten(x) }>
        turned = Transpose(matrix)
        y = MatMul(flat, turned)
    }"""
    model = parse(text, zero=[0], one=[1], rest=[-1], matrix=noise(5, 240))
    imported = load(model, shapes=X.shape)
    assert operators_in(imported) == ["reshape", "matmul"]
    assert_agree(run_imported(imported, [X]), reference(model, X))


def test_a_free_batch_is_one_and_a_free_size_is_asked_for(load):
    assert load(parse("g (float[N,3,8,10] x) => (y) { y = Relu(x) }")).inputs[0].shape == (1, 3, 8, 10)
    free = parse("g (float[N,3,H,W] x) => (y) { y = Relu(x) }")
    for shapes, message in [
        (None, r"no fixed size \(\?x3x\?x\?\).*--shape 1x3x320x320"),
        ((8, 10), r"8x10 does not suit.*\?x3x\?x\?"),
        ((1, 3, 0, 5), "above zero"),
        ({"z": X.shape}, "names 'z'.*inputs are: x"),
    ]:
        with pytest.raises(edgert.Error, match=message):
            load(free, shapes=shapes)


def traced(batch, height, width):
    """A network as a trace at one size leaves it, with that size in its constants and its annotations."""
    text = f"""g (float[{batch},3,{height},{width}] x) => (large, vector) {{
        c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, filters)
        pairs = Reshape(c, split)
        swapped = Transpose<perm=[0,2,1,3,4]>(pairs)
        shuffled = Reshape(swapped, joined)
        large = Resize<mode="linear">(shuffled, , , sizes)
        pooled = GlobalAveragePool(large)
        vector = Reshape(pooled, flat)
    }}"""
    half = [height // 2, width // 2]
    shapes = {"split": [batch, 2, 2, *half], "joined": [batch, -1, *half], "sizes": [batch, 4, height, width]}
    return onnx.shape_inference.infer_shapes(parse(text, filters=FILTERS, flat=[batch, -1], **shapes))


@pytest.mark.parametrize("shape", [(3, 3, 8, 10), (1, 3, 12, 6), (2, 3, 10, 8), (1, 3, 16, 20)])
def test_a_size_and_batch_other_than_the_declared_ones(shape, load):
    x = noise(*shape)
    assert_agree(run_imported(load(traced(1, 8, 10), shapes=shape), [x]), reference(traced(shape[0], *shape[2:]), x))


def test_a_size_that_a_dense_layer_cannot_take_names_the_node(load):
    model = parse("g (float[1,3,8,10] x) => (y) { f = Flatten(x) y = MatMul(f, w) }", w=noise(240, 2))
    with pytest.raises(edgert.Error, match="MatMul node 'y', with inputs of 1x243, 240x2.*--shape"):
        load(model, shapes=(1, 3, 9, 9))


def test_several_inputs_and_outputs_with_channels_last(load):
    text = """g (float[2,8,10,3] x, float[2,1,1,4] gain) => (y, best, c) {
        planes = Transpose<perm=[0,3,1,2]>(x)
        c = Conv(planes, filters)
        back = Transpose<perm=[0,2,3,1]>(c)
        y = Mul(back, gain)
        best = ArgMax<axis=3>(y)
    }"""
    model, inputs = parse(text, filters=FILTERS), [noise(2, 8, 10, 3), noise(2, 1, 1, 4)]
    assert_each_agrees(run_imported(load(model), inputs), reference(model, *inputs), ["y", "best", "c"])
    with pytest.raises(edgert.Error, match="x, gain.*NAME="):
        load(model, shapes=(1, 8, 10, 3))


def test_external_data(tmp_path):
    model = parse("g (float[1,3,8,10] x) => (y) { y = Conv(x, filters) }", filters=FILTERS)
    expected = reference(model, X)
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    assert_agree(run_imported(import_model(tmp_path / "m.onnx"), [X]), expected)
    for damage in (lambda path: path.write_bytes(b"short"), lambda path: path.unlink()):
        damage(tmp_path / "m.data")
        with pytest.raises(edgert.Error, match="weights in another file"):
            import_model(tmp_path / "m.onnx")


def test_half_precision_files_run_in_single_precision(load):
    text = "g (float16[1,3,8,10] x) => (y) { y = Conv(x, filters) }"
    halves = FILTERS.astype(np.float16)
    expected = reference(parse(text.replace("float16", "float"), filters=halves.astype(np.float32)), X)
    assert_agree(run_imported(load(parse(text, filters=halves)), [X]), expected)


def test_mxnets_old_exports(load):
    """The second PRelu's map is as wide as it is deep, so that the standard's reading would run, and be wrong."""
    text = """g (float[1,3,8,10] x, float[4,3,3,3] filters) => (y) {{
        centred = Sub(x, half)
        c = Conv(centred, filters)
        n = BatchNormalization{spatial}(c, slope, slope, slope, variance)
        p = PRelu(n, {slope})
        small = MaxPool<kernel_shape=[2,2], strides=[2,2]>(p)
        y = PRelu(small, {slope})
    }}"""
    constants = {"filters": FILTERS, "slope": noise(4), "column": noise(4, 1, 1), "variance": np.ones(4, np.float32)}
    old = parse(text.format(spatial="<spatial=0>", slope="slope"), 8, half=np.float64([0.5]), **constants)
    old.ir_version = 3
    valid = parse(text.format(spatial="", slope="column"), 8, half=np.float32([0.5]), **constants)
    imported = load(old)
    assert_agree(run_imported(imported, [X]), reference(valid, X))
    assert_agree(imported.oracle.run([X]), reference(valid, X))


@pytest.mark.parametrize("name", ["g", "ported_from_mxnet"])
def test_a_valid_flat_slope_stays_on_the_last_axis_whatever_the_graph_is_called(name, load):
    model, x = parse(f"{name} (float[1,4,2,4] x) => (y) {{ y = PRelu(x, slope) }}", slope=noise(4)), noise(1, 4, 2, 4)
    assert_agree(run_imported(load(model), [x]), reference(model, x))


@pytest.mark.parametrize("mark", ["BatchNormalization<spatial=0, epsilon=0.0>(x, one, nil, nil, one)", "Mul(x, wide)"])
def test_a_flat_slope_that_fits_either_axis_is_the_channels_in_a_file_with_mxnets_marks(mark, load):
    x, slope, one = noise(1, 4, 2, 4), noise(4), np.ones(4, np.float32)
    text = f"g (float[1,4,2,4] x) => (y) {{ same = {mark} y = PRelu(same, slope) }}"
    model = parse(text, 8, slope=slope, one=one, nil=0 * one, wide=[1.0])
    assert_agree(run_imported(load(model), [x]), [np.where(x < 0, x * slope[:, None, None], x)])


def test_one_message_lists_every_unsupported_node(load):
    text = """g (float[4,4] x) => (y) {
        [first] a = Det(x)
        [folded] b = Det(w)
        [mine] c = private.Magic(a, b)
        [last] y = Det(c)
    }"""
    with pytest.raises(edgert.Error, match="\n  Det: first, last\n  private.Magic: mine\n"):
        load(parse(text, w=noise(2, 2)))
