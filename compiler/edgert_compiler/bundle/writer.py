"""Writes bundles: the members, their index and the manifest. docs/bundle-format.md specifies the format."""

import json
import math
import os
import secrets
import struct
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

from edgert.binding import native
from edgert.errors import Error
from edgert.manifest import Description

from ..codegen.common.program import DeviceCode, Kind, Program, Step
from ..tasks.expectation import Expectation
from .records import Members, pack_plan, pack_sample, pack_task

FORMAT_VERSION = 2
MAGIC = b"edgert\r\n"

INDEX_HEADER = struct.Struct("<8sII")
INDEX_ENTRY = struct.Struct("<48sQQ")


def write_bundle(
    path: str | os.PathLike[str], description: Description, programs: Sequence[Program], expectation: Expectation
) -> None:
    """Writes one bundle for all of `programs`. `path` holds either its old contents or the whole new bundle."""
    first, members, targets = programs[0], _Members(), []
    task = pack_task(description, first.head) if first.pixels else None
    task_number = members.add("task", task) if task else 0
    common_samples = [pack_sample(first, sample) for sample in expectation.samples]
    for number, sample in enumerate(common_samples, 1):
        members.add(f"sample{number}", sample.content)
    for program in programs:
        device, own = program.device, program.expectation
        folder = f"{program.target.name}/opencl" if device else program.target.name
        library = members.add(f"{folder}/kernels.so", program.library)
        weights = members.add(f"{folder}/weights", program.weights)
        source = members.add(f"{folder}/kernels.cl", device.source.encode()) if device else 0
        device_weights = members.add(f"{folder}/device_weights", device.weights) if device else 0
        samples = [pack_sample(first, sample) for sample in own.samples] if own else common_samples
        numbers = [members.add(f"{folder}/sample{n}", sample.content) for n, sample in enumerate(samples, 1)]
        used = Members(library, weights, source, device_weights, task_number, numbers)
        members.add(f"{folder}/plan", pack_plan(program, used, samples, own or expectation))
        targets.append(_describe_target(program, members.names[library], members.names[weights]))
        if device:
            targets[-1] |= _describe_device(device, members.names[source], members.names[device_weights])
            targets[-1]["tolerance"] = (own or expectation).tolerance
    manifest = {
        "format_version": FORMAT_VERSION,
        "model": description.to_json(),
        "inputs": [tensor._asdict() for tensor in first.inputs],
        "outputs": [tensor._asdict() for tensor in first.outputs],
        "counted": [{"output": count.output, "axis": count.axis} for count in first.counts],
        "tolerance": expectation.tolerance,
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
