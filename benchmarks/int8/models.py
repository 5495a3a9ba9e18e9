"""Each runtime's int8 form of the zoo's models, all calibrated on the same generated pictures."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from PIL import Image

from edgert.pictures.drawing import picture

from .. import zoo
from ..bundles import bundle_path
from ..peers import converted
from .tflite_writer import write_tflite

MODELS = ("mobilefacenet", "mobilenet_v2", "resnet18")
_PICTURES, _MEAN, _STD = 32, 127.5, 64.0
_ONNX_FORMS = {
    "QOperator u8s8": (QuantFormat.QOperator, QuantType.QUInt8),
    "QDQ u8s8": (QuantFormat.QDQ, QuantType.QUInt8),
    "QDQ s8s8": (QuantFormat.QDQ, QuantType.QInt8),
}


def example_input(name: str, seed: int = _PICTURES) -> np.ndarray:
    """By default, one that no runtime was calibrated on."""
    pixels = picture(*zoo.input_shape(name)[2:], seed)
    return ((pixels - _MEAN) / _STD).transpose(2, 0, 1)[None].astype(np.float32, order="C")


def edgert_bundle(name: str, target: str = "host") -> Path:
    def draw(folder: Path) -> None:
        for seed in range(_PICTURES):
            Image.fromarray(picture(*zoo.input_shape(name)[2:], seed)).save(folder / f"{seed}.png")

    pictures = converted(zoo.model_path(name), "pictures", draw)
    return bundle_path(name, target, precision="int8", calibrate=pictures, mean=[_MEAN], std=[_STD])


def _quantisers_python() -> Path:
    folder = zoo.ROOT / "build" / "quantisers"
    if not (folder / "ready").exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
        install = [*uv, "pip", "install", "-p", folder, "--excludes", "-", "nncf", "openvino", "ai-edge-quantizer"]
        subprocess.run(install, input="openvino-telemetry", text=True, check=True)
        (folder / "ready").touch()
    return folder / "bin" / "python"


def peer_files(name: str) -> Path:
    """A folder of .onnx, .xml and .tflite files, each named after its setting."""

    def quantise(folder: Path) -> None:
        source, inputs = folder / "model.onnx", [example_input(name, seed) for seed in range(_PICTURES)]
        np.save(folder / "inputs.npy", inputs)
        write_tflite(source, folder / "float.flatbuffer")
        subprocess.run([_quantisers_python(), "-I", Path(__file__).with_name("quantisers.py"), folder], check=True)
        prepared = folder / "prepared.onnx"
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        for label, (form, activations) in _ONNX_FORMS.items():
            feeds = ({"input": x} for x in inputs)
            reader = SimpleNamespace(get_next=lambda feeds=feeds: next(feeds, None))
            options = {"quant_format": form, "activation_type": activations, "per_channel": True}
            quantization.quantize_static(prepared, folder / f"{label}.onnx", reader, **options)
        for path in (source, prepared, folder / "inputs.npy"):
            path.unlink()

    return converted(zoo.model_path(name), "int8", quantise)
