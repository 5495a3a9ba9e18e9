"""Tells a model file's format, and explains the files that people bring which cannot be compiled."""

import struct
import tarfile
import zipfile
from pathlib import Path

from edgert.errors import Error

from .mxnet_files import PARAMS_MAGIC

_TVM_PARAMS_MAGIC = struct.pack("<Q", 0xF7E58D4F05049CB7)
_READABLE = "ONNX, MXNet (its -symbol.json), Core ML (.mlmodel), TFLite or torch.export (.pt2)"
_COMPILED = (
    "is the output of a compiler, such as an older TVM's deploy_lib, graph or params. Compile the source model that "
    f"it was made from: {_READABLE}."
)
_EXPORT = 'torch.export.save(torch.export.export(model.eval(), (example,)), "model.pt2")'
_CHECKPOINT = f"holds PyTorch weights, not a graph. Load them into the model, and export it with: {_EXPORT}"
_ORT = "is in ONNX Runtime's own .ort format. Compile the .onnx file that it was converted from."
_CAFFE = "is part of a Caffe model. Convert its .prototxt and .caffemodel to ONNX, as with caffe2onnx."
_NCNN = "is part of an ncnn model. Compile the ONNX file that it was converted from, or export the original to ONNX."
_NCNN_MAGIC = (b"7767517", struct.pack("<i", 7767517))  # its graph, as text and in binary
_BY_SUFFIX = {
    **dict.fromkeys([".caffemodel", ".prototxt"], _CAFFE),
    **dict.fromkeys([".pt", ".pth", ".ckpt", ".safetensors"], _CHECKPOINT),
    **dict.fromkeys([".h5", ".keras", ".pb"], "is a TensorFlow model. Convert it to a float TFLite file or to ONNX."),
    **dict.fromkeys([".so", ".o", ".dylib", ".dll", ".tar"], _COMPILED),
}


def _from_archive(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(name).name for name in archive.namelist()}
    except zipfile.BadZipFile:
        raise Error(f"{path} is damaged or cut short. Download or export it again.") from None
    if members & {"archive_format", "serialized_exported_program.json"}:
        return "torch"
    if "constants.pkl" in members:
        raise Error(f"{path} is TorchScript. Export the Python model that it was made from with: {_EXPORT}")
    if "data.pkl" in members:
        raise Error(f"{path} {_CHECKPOINT}")
    raise Error(f"{path} {_BY_SUFFIX.get(path.suffix, 'is an archive. Unpack it, and compile the model inside.')}")


def model_format(path: Path) -> str:
    """One of "onnx", "mxnet", "coreml", "tflite" and "torch"."""
    suffix = path.suffix.lower()
    if suffix in (".mlpackage", ".mlmodelc"):
        raise Error(f'{path} is not a .mlmodel file. Convert the original with convert_to="neuralnetwork", or to ONNX.')
    if path.is_dir():
        raise Error(f"{path} is a folder. Name the model's file in it: {_READABLE}.")
    with path.open("rb") as file:
        head = file.read(512)
    if not head:
        raise Error(f"{path} is empty. Download or export it again.")
    if head.startswith(b"version https://git-lfs"):
        raise Error(f"{path} is a Git LFS pointer, not the model. Run `git lfs pull` where it came from.")
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise Error(f"{path} is a web page, not the model. Download the raw file.")
    if head[4:8] == b"TFL3":
        return "tflite"
    if head[4:8] == b"ORTM":
        raise Error(f"{path} {_ORT}")
    if head.startswith(_NCNN_MAGIC) or (suffix == ".bin" and path.with_suffix(".param").is_file()):
        raise Error(f"{path} {_NCNN}")
    if head.startswith(b"PK\3\4"):
        return _from_archive(path)
    if head.startswith(b"manifest.json\0") and tarfile.is_tarfile(path):
        raise Error(f"{path} is already a bundle. To build it for another target, compile its source model.")
    if head.startswith((b"\x7fELF", _TVM_PARAMS_MAGIC)) or (suffix == ".json" and b'"tvm_op"' in path.read_bytes()):
        raise Error(f"{path} {_COMPILED}")
    if suffix in _BY_SUFFIX:
        raise Error(f"{path} {_BY_SUFFIX[suffix]}")
    if (suffix == ".json" and b'"nodes"' in path.read_bytes()) or head.startswith(PARAMS_MAGIC):
        return "mxnet"
    if suffix == ".mlmodel":
        return "coreml"
    if suffix == ".onnx" or head.startswith(b"\x08"):  # a model's first field is its IR version
        return "onnx"
    raise Error(f"{path} is not a model that edgert reads: {_READABLE}.")
