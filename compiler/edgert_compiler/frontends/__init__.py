"""Importers: from a model file to a Relax module and an oracle."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path

from edgert.errors import Error

from .failures import import_at
from .formats import model_format
from .imported import ImportedModel, Shapes

__all__ = ["ImportedModel", "import_model"]


def import_model(
    path: str | os.PathLike[str],
    *,
    shapes: Shapes | None = None,
    outputs: Sequence[str] | None = None,
    epoch: int | None = None,
) -> ImportedModel:
    """Imports a model at fixed input `shapes`, cut at the tensors named in `outputs`. `epoch` is MXNet's."""
    try:
        return import_at(shapes, lambda shapes: _import(Path(path), shapes, outputs, epoch))
    except OSError as error:
        raise Error(f"Cannot read {error.filename or path}: {error.strerror}.") from error


def _import(path: Path, shapes: Shapes | None, outputs: Sequence[str] | None, epoch: int | None) -> ImportedModel:
    kind = model_format(path)
    if epoch is not None and kind != "mxnet":
        raise Error(f"--epoch is for MXNet checkpoints, and {path} is not one.")
    # Each importer brings large packages, so only the one that is needed is loaded.
    match kind:
        case "mxnet":
            from .mxnet_model import import_mxnet

            return import_mxnet(path, shapes, outputs, epoch)
        case "coreml":
            from .coreml_model import import_coreml

            return import_coreml(path, shapes, outputs)
        case "tflite":
            from .tflite_model import import_tflite

            return import_tflite(path, shapes, outputs)
        case "torch":
            if importlib.util.find_spec("torch") is None:
                raise Error(f"{path} is a PyTorch export, which needs PyTorch to read. Install it: pip install torch")
            from .torch_model import import_torch

            return import_torch(path, shapes, outputs)
    from .onnx_model import import_onnx_file

    return import_onnx_file(path, shapes, outputs)
