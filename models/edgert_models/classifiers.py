"""ResNet and the MobileNet family, with timm's names for their weights."""

from collections.abc import Sequence
from typing import NamedTuple

from .layers import Layers

CLASSES = 1000


def resnet_stages(net: Layers, x: str, depths: Sequence[int], bottleneck: bool) -> list[str]:
    x = net.max_pool(net.node("Relu", net.conv(x, "conv1", 64, 7, 2, norm="bn1")))
    stages = []
    for stage, depth in enumerate(depths):
        width = 64 << stage
        for block in range(depth):
            name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
            plan = [(width, 3, stride), (width, 3, 1)]
            if bottleneck:
                plan = [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
            y = x
            for number, shape in enumerate(plan, 1):
                y = net.conv(y, f"{name}.conv{number}", *shape, norm=f"{name}.bn{number}")
                y = net.node("Relu", y) if number < len(plan) else y
            if net.shape(x) != net.shape(y):
                x = net.conv(x, f"{name}.downsample.0", net.channels(y), 1, stride, norm=f"{name}.downsample.1")
            x = net.node("Relu", net.node("Add", y, x))
        stages.append(x)
    return stages


def resnet18(net: Layers, x: str) -> list[str]:
    x = resnet_stages(net, x, (2, 2, 2, 2), bottleneck=False)[-1]
    return [net.dense(net.node("GlobalAveragePool", x), "fc", CLASSES)]


class Block(NamedTuple):
    """An inverted bottleneck. One whose `expanded` is its input's width has no first convolution."""

    expanded: int
    channels: int
    kernel: int
    stride: int
    activation: str
    squeezed: int = 0  # the width of its squeeze-and-excite, if it has one
    dilation: int = 1


def _inverted_bottleneck(net: Layers, x: str, name: str, block: Block) -> str:
    expands = block.expanded != net.channels(x)
    norms = (f"{name}.bn{number}" for number in (1, 2, 3))
    y = x
    if expands:
        y = net.activate(net.conv(y, f"{name}.conv_pw", block.expanded, norm=next(norms)), block.activation)
    window = (block.expanded, block.kernel, block.stride)
    y = net.conv(y, f"{name}.conv_dw", *window, norm=next(norms), depthwise=True, dilation=block.dilation)
    y = net.activate(y, block.activation)
    if block.squeezed:
        inner, outer = ("Silu", "Sigmoid") if block.activation == "Silu" else ("Relu", "HardSigmoid")
        gate = net.conv(net.node("GlobalAveragePool", y), f"{name}.se.conv_reduce", block.squeezed)
        gate = net.conv(net.activate(gate, inner), f"{name}.se.conv_expand", block.expanded)
        y = net.node("Mul", net.activate(gate, outer), y)
    y = net.conv(y, f"{name}.conv_pwl" if expands else f"{name}.conv_pw", block.channels, norm=next(norms))
    return net.node("Add", y, x) if net.shape(x) == net.shape(y) else y


def mobile_body(net: Layers, x: str, stem: int, activation: str, blocks: Sequence[Block]) -> str:
    x = net.activate(net.conv(x, "conv_stem", stem, 3, 2, norm="bn1"), activation)
    stage, position = -1, 0
    for block in blocks:
        starts_stage = block.stride > 1 or block.channels != net.channels(x)
        stage, position = (stage + 1, 0) if starts_stage else (stage, position + 1)
        x = _inverted_bottleneck(net, x, f"blocks.{stage}.{position}", block)
    return x


def staged_classifier(net: Layers, x: str, stages: Sequence[Sequence[int]], activation: str, squeeze: bool) -> str:
    """MobileNetV2's form. A stage is its expansion, channels, number of blocks, first stride and kernel."""
    blocks, width = [], 32
    for expansion, channels, count, stride, kernel in stages:
        for own_stride in [stride] + [1] * (count - 1):
            blocks.append(Block(width * expansion, channels, kernel, own_stride, activation, width // 4 * squeeze))
            width = channels
    x = net.conv(mobile_body(net, x, 32, activation, blocks), "conv_head", 1280, norm="bn2")
    return net.dense(net.node("GlobalAveragePool", net.activate(x, activation)), "classifier", CLASSES)


def mobilenet_v2(net: Layers, x: str) -> list[str]:
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    return [staged_classifier(net, x, [(*stage, 3) for stage in stages], "Relu6", squeeze=False)]


def mobilenet_v3_small(net: Layers, x: str) -> list[str]:
    blocks = [
        Block(16, 16, 3, 2, "Relu", 8),
        Block(72, 24, 3, 2, "Relu"),
        Block(88, 24, 3, 1, "Relu"),
        Block(96, 40, 5, 2, "HardSwish", 24),
        *[Block(240, 40, 5, 1, "HardSwish", 64)] * 2,
        Block(120, 48, 5, 1, "HardSwish", 32),
        Block(144, 48, 5, 1, "HardSwish", 40),
        Block(288, 96, 5, 2, "HardSwish", 72),
        *[Block(576, 96, 5, 1, "HardSwish", 144)] * 2,
    ]
    x = net.conv(mobile_body(net, x, 16, "HardSwish", blocks), "blocks.5.0.conv", 576, norm="blocks.5.0.bn1")
    x = net.conv(net.node("GlobalAveragePool", net.node("HardSwish", x)), "conv_head", 1024)
    return [net.dense(net.node("HardSwish", x), "classifier", CLASSES)]
