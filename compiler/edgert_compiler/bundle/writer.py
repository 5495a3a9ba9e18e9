"""Writes bundles. docs/bundle-format.md specifies the format, and runtime/src/format.h is the reader's side of it."""

import io
import json
import math
import os
import secrets
import struct
import tarfile
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from edgert.binding import native
from edgert.errors import Error
from edgert.manifest import Description, Tensor

from ..codegen.common.program import DeviceCode, Kind, Program, Step
from ..schedule.arena import ALIGNMENT

FORMAT_VERSION = 1
MAGIC = b"edgert\r\n"
MAX_RANK = 8

INDEX_HEADER = struct.Struct("<8sII")
INDEX_ENTRY = struct.Struct("<48sQQ")
PLAN_HEADER = struct.Struct("<13If5I")
PLAN_TENSOR = struct.Struct(f"<4I{MAX_RANK}I")
PLAN_STEP = struct.Struct("<7IQ13I")
PLAN_ARGUMENT = struct.Struct("<3I")


def write_bundle(
    path: str | os.PathLike[str],
    description: Description,
    programs: Sequence[Program],
    sample_inputs: Sequence[np.ndarray],
    sample_outputs: Sequence[np.ndarray],
    *,
    tolerance: float = 1e-3,
) -> None:
    """Writes one bundle for all of `programs`. `path` holds either its old contents or the whole new bundle.

    Loading fails where a run of the sample differs from `sample_outputs` by more than `tolerance` of the largest value.
    """
    first = programs[0]
    members = _Members()
    tensors = (*first.inputs, *first.outputs)
    sample, sample_offsets = _pack_sample(tensors, (*sample_inputs, *sample_outputs))
    common_sample = members.add("sample", sample)
    targets = []
    for program in programs:
        device = program.device
        folder = f"{program.target.name}/opencl" if device else program.target.name
        library = members.add(f"{folder}/kernels.so", program.library)
        weights = members.add(f"{folder}/weights", program.weights)
        source = members.add(f"{folder}/kernels.cl", device.source.encode()) if device else 0
        device_weights = members.add(f"{folder}/device_weights", device.weights) if device else 0
        own_sample = program.expected and _pack_sample(tensors, (*sample_inputs, *program.expected))[0]
        sample_number = members.add(f"{folder}/sample", own_sample) if own_sample else common_sample
        numbers, allowed = (library, weights, sample_number, source, device_weights), program.tolerance or tolerance
        members.add(f"{folder}/plan", _pack_plan(program, numbers, sample_offsets, allowed))
        targets.append(_describe_target(program, members.names[library], members.names[weights]))
        if device:
            targets[-1] |= _describe_device(device, members.names[source], members.names[device_weights])
            targets[-1]["tolerance"] = allowed
    manifest = {
        "format_version": FORMAT_VERSION,
        "model": description.to_json(),
        "inputs": [tensor._asdict() for tensor in first.inputs],
        "outputs": [tensor._asdict() for tensor in first.outputs],
        "tolerance": tolerance,
        "targets": targets,
    }
    members.contents[0] = json.dumps(manifest, indent=1).encode() + b"\n"
    _write_atomically(Path(path), dict(zip(members.names, members.contents)))


def write_archive(file: BinaryIO, members: dict[str, bytes]) -> None:
    """Writes the members, the manifest first, with their index. Nothing in it depends on the time or the user."""
    index = INDEX_HEADER.pack(MAGIC, FORMAT_VERSION, len(members))
    for name, content in members.items():
        index += INDEX_ENTRY.pack(name.encode(), len(content), xxhash.xxh64_intdigest(content))
    index += struct.pack("<Q", xxhash.xxh64_intdigest(index))
    manifest, *others = members.items()
    for name, content in (manifest, ("index", index), *others):
        header = tarfile.TarInfo(name)
        header.size = len(content)
        file.writelines((header.tobuf(tarfile.USTAR_FORMAT), content, bytes(-len(content) % tarfile.BLOCKSIZE)))
    # `tarfile` would pad this to a tape record, and so add bytes whose loss no reader could notice.
    file.write(bytes(2 * tarfile.BLOCKSIZE))


class _Members:
    """The members in the order of the index. Equal contents are stored once, under the first name."""

    def __init__(self) -> None:
        self.names = ["manifest.json"]
        self.contents = [b"{}"]

    def add(self, name: str, content: bytes) -> int:
        if content in self.contents[1:]:
            return self.contents.index(content, 1)
        self.names.append(name)
        self.contents.append(content)
        return len(self.names) - 1


class _Strings:
    def __init__(self) -> None:
        self.table = bytearray()
        self._offsets: dict[str, int] = {}

    def __call__(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = len(self.table)
            self.table += text.encode() + b"\0"
        return self._offsets[text]


def _pack_sample(tensors: Sequence[Tensor], arrays: Sequence[np.ndarray]) -> tuple[bytes, list[int]]:
    sample, offsets = io.BytesIO(), []
    for tensor, array in zip(tensors, arrays, strict=True):
        if len(tensor.shape) > MAX_RANK:
            raise Error(f"{tensor.name!r} has {len(tensor.shape)} axes, and a bundle allows {MAX_RANK}. Reshape it.")
        if np.shape(array) != tuple(tensor.shape):
            raise Error(f"The sample for {tensor.name!r} has shape {np.shape(array)}, not {tensor.shape}.")
        sample.write(bytes(-sample.tell() % ALIGNMENT))
        offsets.append(sample.tell())
        sample.write(np.asarray(array, tensor.dtype).tobytes())
    return sample.getvalue(), offsets


def _pack_plan(program: Program, members: Sequence[int], sample_offsets: Sequence[int], tolerance: float) -> bytes:
    string = _Strings()
    target = program.target
    machine = string(target.name), string(target.architecture), string(" ".join(target.features))
    try:
        tensors = [
            PLAN_TENSOR.pack(string(name), string(dtype), offset, len(shape), *shape, *[0] * (MAX_RANK - len(shape)))
            for (name, shape, dtype), offset in zip((*program.inputs, *program.outputs), sample_offsets, strict=True)
        ]
        steps: list[bytes] = []
        arguments: list[bytes] = []
        for step in program.steps:
            names = string(step.name), string(step.symbols[0]), string(step.symbols[-1])
            span = len(arguments), len(step.arguments)
            launch, image = (step.kind, *step.size, *step.group), astuple(step.image) if step.image else (0,) * 6
            flags = step.flags | step.generic
            steps.append(PLAN_STEP.pack(*names, flags, *span, step.items, step.multiply_adds, *launch, *image))
            arguments += (PLAN_ARGUMENT.pack(each.space, each.position, each.size) for each in step.arguments)
        header = PLAN_HEADER.pack(
            *machine,
            native.lib.EDGERT_DEVICE_OPENCL if program.device else native.lib.EDGERT_DEVICE_CPU,
            *members,
            *(program.arena_size, program.scratch_size),
            *(program.pixels or (0, 0)),
            tolerance,
            *map(len, (program.inputs, program.outputs, steps, arguments, string.table)),
        )
    except struct.error:
        raise Error("The model needs a buffer of 4 GiB or more. Compile a smaller model or input size.") from None
    return b"".join((header, *tensors, *steps, *arguments, string.table))


def _describe_target(program: Program, library: str, weights: str) -> dict[str, Any]:
    return {
        "name": program.target.name,
        "architecture": program.target.architecture,
        "features": program.target.features,
        "device": "cpu",
        "kernels": {"member": library, "bytes": len(program.library)},
        "weights": {"member": weights, "bytes": len(program.weights)},
        "arena_bytes": program.arena_size,
        "scratch_bytes": program.scratch_size,
        "steps": list(map(_describe_step, program.steps)),
    }


def _describe_step(step: Step) -> dict[str, Any]:
    return {
        "name": step.name,
        "device": "cpu" if step.kind == Kind.CPU else "opencl",
        "items": math.prod(step.size) or step.items,
        "multiply_adds": step.multiply_adds,
        "generic": step.generic,
    }


def _describe_device(device: DeviceCode, source: str, weights: str) -> dict[str, Any]:
    return {
        "device": "opencl",
        "gpu": device.gpu,
        "precision": device.precision,
        "device_kernels": {"member": source, "bytes": len(device.source)},
        "device_weights": {"member": weights, "bytes": len(device.weights)},
        "device_bytes": device.memory_size,
    }


def _write_atomically(path: Path, members: dict[str, bytes]) -> None:
    destination = path.resolve()  # a link keeps pointing to the bundle
    if destination.exists() and not destination.is_file():
        raise Error(f"{path} is not a regular file. Name the bundle itself, such as bundle.tar.")
    draft = destination.with_name(f".edgert-{secrets.token_hex(4)}.part")
    try:
        with draft.open("xb") as file:
            write_archive(file, members)
            file.flush()
            os.fsync(file.fileno())
        # The reader alone holds the limits and the rules, so what is written is what loads.
        native.verify(draft)
        draft.replace(destination)
    except OSError as error:
        raise Error(f"{path} cannot be written: {error.strerror}. Check its folder and the free space.") from None
    except Error as error:
        raise Error(f"{path} was not written.{str(error).removeprefix(f'{draft}:')}") from None
    finally:
        if draft.exists():
            draft.unlink()
