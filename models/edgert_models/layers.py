"""The layers of convolutional networks, over weights that are named as in PyTorch."""

from collections.abc import Callable

import numpy as np

from .onnx_builder import OnnxBuilder

Weights = Callable[[str, tuple[int, ...]], np.ndarray]  # from a parameter's name and shape to its values

_EPSILON = 1e-5


class Layers(OnnxBuilder):
    """Writes each layer as PyTorch's ONNX exporter does, with batch norm folded into the convolution before it."""

    def __init__(self, name: str, weights: Weights) -> None:
        super().__init__(name)
        self.weights = weights

    def channels(self, x: str) -> int:
        return self.shape(x)[1]

    def statistics(self, name: str, channels: int) -> list[np.ndarray]:
        parts = ("weight", "bias", "running_mean", "running_var")
        return [self.weights(f"{name}.{part}", (channels,)) for part in parts]

    def conv(
        self,
        x: str,
        name: str,
        channels: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        norm: str | None = None,
        depthwise: bool = False,
        dilation: int = 1,
        padded: bool = True,
    ) -> str:
        """A convolution with a bias, or followed by the batch norm that `norm` names."""
        groups = channels if depthwise else 1
        weights = self.weights(f"{name}.weight", (channels, self.channels(x) // groups, kernel, kernel))
        if norm:
            gamma, beta, mean, variance = (values.astype(np.float64) for values in self.statistics(norm, channels))
            scale = gamma / np.sqrt(variance + _EPSILON)
            weights, bias = weights * scale.reshape(-1, 1, 1, 1), beta - mean * scale
        else:
            bias = self.weights(f"{name}.bias", (channels,))
        window = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "dilations": [dilation] * 2}
        pads = [kernel // 2 * dilation * padded] * 4
        return self.node("Conv", x, weights, bias, name=name, group=groups, pads=pads, **window)

    def activate(self, x: str, kind: str) -> str:
        match kind:
            case "Relu6":
                return self.node("Clip", x, 0.0, 6.0)
            case "Silu":
                return self.node("Mul", x, self.node("Sigmoid", x))
            case "HardSigmoid":
                return self.node("HardSigmoid", x, alpha=1 / 6)
            case "PRelu":
                return self.node("PRelu", x, self.weights(f"{x}.slope", (self.channels(x), 1, 1)))
        return self.node(kind, x)

    def max_pool(self, x: str) -> str:
        return self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def dense(self, x: str, name: str, features: int) -> str:
        x = self.node("Flatten", x)
        weights = self.weights(f"{name}.weight", (features, self.channels(x)))
        return self.node("Gemm", x, weights, self.weights(f"{name}.bias", (features,)), name=name, transB=1)
