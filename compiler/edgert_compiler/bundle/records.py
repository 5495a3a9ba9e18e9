"""Packs plans, samples and the task. docs/bundle-format.md specifies them, and runtime/src/format.h reads them."""

import io
import math
import struct
from collections.abc import Sequence
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from edgert.binding.native import lib
from edgert.binding.tasks import native_task
from edgert.errors import Error
from edgert.manifest import Description, Tensor

from ..codegen.common.program import Program
from ..schedule.arena import ALIGNMENT
from ..tasks.expectation import LARGEST_SCALE, Expectation, columns_of
from ..tasks.heads import BoxHead, Head
from ..tasks.sample import Sample

MAX_RANK = lib.EDGERT_MAX_RANK
_FROM_PIXELS = 2**32 - 1
_SAMPLE_ROWS, _SAMPLE_VALUES, _SCATTER = 128, 1024, 2654435761
_MADE_FROM_PIXELS = ("float32", "uint8", "int8")

_HEADER = struct.Struct("<13If12I")
_TENSOR = struct.Struct(f"<4I{MAX_RANK}I")
_STEP = struct.Struct("<7IQ13I")
_TASK = struct.Struct("<7d4I2f6I")


class Members(NamedTuple):
    """The numbers, in the index, of what a plan refers to."""

    library: int
    weights: int
    device_source: int
    device_weights: int
    task: int
    samples: Sequence[int]


class PackedSample(NamedTuple):
    content: bytes
    offsets: list[int]  # of the tensors, which are the same in every sample
    pixels: tuple[int, int]  # offset and size


def tensors_of(program: Program) -> tuple[Tensor, ...]:
    return *program.inputs, *program.outputs, *(program.head.tensors if program.head else ())


def pack_task(description: Description, head: Head | None) -> bytes | None:
    if description.preprocessing is None:
        return None
    task = native_task(head.task if head else None, description.preprocessing)
    labels = (head and description.labels) or ()
    family = head.family if isinstance(head, BoxHead) else None
    defaults = (family.threshold, family.overlap, family.largest_face) if family else (description.threshold or 0, 0, 0)
    fields = task.kind, task.color, task.channels_first, task.bicubic | task.crop_is_default << 1
    masks = head.masks + 1 if isinstance(head, BoxHead) and head.masks is not None else 0
    detector = task.faces, masks, task.letterbox, task.padding
    record = _TASK.pack(task.crop_fraction, *task.mean, *task.std, *fields, *defaults, len(labels), *detector)
    return record + b"".join(label.encode() + b"\0" for label in labels)


def pack_sample(program: Program, sample: Sample) -> PackedSample:
    tensors = tensors_of(program)
    row_axes = {len(program.inputs) + count.output: count.axis for count in reversed(program.counts)}
    content, offsets = io.BytesIO(), list[int]()

    def add(data: bytes) -> int:
        content.write(bytes(-content.tell() % ALIGNMENT))
        offset = content.tell()
        content.write(data)
        return offset

    for tensor, array in zip(tensors, (*sample.inputs, *sample.outputs), strict=True):
        if len(tensor.shape) > MAX_RANK:
            raise Error(f"{tensor.name!r} has {len(tensor.shape)} axes, and a bundle allows {MAX_RANK}. Reshape it.")
        if len(offsets) in row_axes:
            offsets.append(add(_excerpt(tensor, np.asarray(array, tensor.dtype), row_axes[len(offsets)])))
            continue
        if np.shape(array) != tuple(tensor.shape):
            raise Error(f"The sample for {tensor.name!r} has shape {np.shape(array)}, not {tensor.shape}.")
        left_out = not offsets and sample.pixels is not None and tensor.dtype in _MADE_FROM_PIXELS
        with np.errstate(over="ignore"):
            offsets.append(_FROM_PIXELS if left_out else add(np.asarray(array, tensor.dtype).tobytes()))
    pixels = b"" if sample.pixels is None else _period(sample.pixels)
    place = (add(pixels), len(pixels)) if pixels else (0, 0)
    return PackedSample(content.getvalue(), offsets, place)


def _excerpt(tensor: Tensor, array: np.ndarray, axis: int) -> bytes:
    """What a sample keeps of a counted output. runtime/src/matching.c picks the same values."""
    shape, bound = array.shape if array.ndim == len(tensor.shape) else (0,) * len(tensor.shape), tensor.shape[axis]
    rows = np.moveaxis(array.reshape(shape), axis, 0)[:_SAMPLE_ROWS]
    size = math.prod(rows.shape[1:])
    picks = np.arange(size) if size <= _SAMPLE_VALUES else np.arange(_SAMPLE_VALUES) * _SCATTER % size
    room = min(bound, _SAMPLE_ROWS) * min(math.prod(tensor.shape) // bound, _SAMPLE_VALUES) * array.itemsize
    return _words([*shape, *[0] * (MAX_RANK - len(shape))]) + rows.reshape(len(rows), size)[:, picks].tobytes().ljust(
        room, b"\0"
    )


def _period(pixels: np.ndarray) -> bytes:
    """The shortest start of a picture that repeats to give all of it: one pixel, or some rows."""
    whole, row = pixels.tobytes(), pixels[0].size
    return next(
        whole[:size] for size in (3, *range(row, len(whole) + 1, row)) if whole.endswith(memoryview(whole)[:-size])
    )


def _words(*rows: Sequence[int]) -> bytes:
    return b"".join(struct.pack(f"<{len(row)}I", *row) for row in rows)


def pack_plan(program: Program, members: Members, samples: Sequence[PackedSample], expectation: Expectation) -> bytes:
    try:
        return _pack_plan(program, members, samples, expectation)
    except struct.error:
        raise Error("The model needs a buffer of 4 GiB or more. Compile a smaller model or input size.") from None


def _pack_plan(program: Program, members: Members, samples: Sequence[PackedSample], expectation: Expectation) -> bytes:
    string, target, all_tensors = _Strings(), program.target, tensors_of(program)
    machine = string(target.name), string(target.architecture), string(" ".join(target.features))
    results = all_tensors[len(program.inputs) :]
    tensors = [
        _TENSOR.pack(string(name), string(dtype), offset, len(shape), *shape, *[0] * (MAX_RANK - len(shape)))
        for (name, shape, dtype), offset in zip(all_tensors, samples[0].offsets, strict=True)
    ]
    steps, arguments = list[bytes](), list[tuple[int, int, int]]()
    for step in (*program.steps, *program.head_steps):
        names = string(step.name), string(step.symbols[0]), string(step.symbols[-1])
        span, flags = (len(arguments), len(step.arguments)), step.flags | step.generic
        launch, image = (step.kind, *step.size, *step.group), astuple(step.image) if step.image else (0,) * 6
        steps.append(_STEP.pack(*names, flags, *span, step.items, step.multiply_adds, *launch, *image))
        arguments += ((each.space, each.position, each.size) for each in step.arguments)
    entries = [(string("run"), 0, len(program.steps), len(program.outputs))]
    if program.head:
        entries.append((string("task"), 0, len(steps), len(results)))
    places = [(member, *sample.pixels) for member, sample in zip(members.samples, samples, strict=True)]
    columns, scales = [], list[float]()
    for tensor, scale in zip(results, expectation.scales, strict=True):
        columns.append((len(scales), *columns_of(scale, tensor.shape)))
        scales += scale.clip(1 / LARGEST_SCALE, LARGEST_SCALE).ravel().tolist()
    faults = list(map(string, program.faults))
    header = _HEADER.pack(
        *machine,
        lib.EDGERT_DEVICE_OPENCL if program.device else lib.EDGERT_DEVICE_CPU,
        *(members.library, members.weights, members.samples[0], members.device_source, members.device_weights),
        *(program.arena_size, program.scratch_size),
        *(program.pixels or (0, 0)),
        expectation.tolerance,
        *map(len, (program.inputs, program.outputs, steps, arguments, string.table)),
        members.task,
        len(results) - len(program.outputs),
        *(len(entries), len(places), len(scales), len(faults), len(program.counts)),
    )
    tables = _words(*arguments, *entries, *places, *columns), np.array(scales, "<f4").tobytes(), _words(faults)
    counts = _words(*map(astuple, program.counts))
    return b"".join((header, *tensors, *steps, *tables, counts, string.table))


class _Strings:
    def __init__(self) -> None:
        self.table = bytearray()
        self._offsets: dict[str, int] = {}

    def __call__(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = len(self.table)
            self.table += text.encode() + b"\0"
        return self._offsets[text]
