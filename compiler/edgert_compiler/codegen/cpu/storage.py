"""Between the float vectors that stages compute with and the type that an image is stored in.

Storing as int8 rounds to even and saturates. On x86 the bytes are stored plus 128, as its products want them unsigned.
"""

from tvm import tirx

from ...targets.cpus import Target
from ..common import tir
from ..common.tir import Expr, Pointer, T
from .vector_math import ROUNDER


def byte_offset(target: Target) -> int:
    return 0 if target.neon else 128


def load_vector(pointer: Pointer, offset: int, lanes: int, target: Target) -> Expr:
    value = pointer.load(offset, lanes)
    if pointer.dtype == "int8" and byte_offset(target):
        value = _flip_signs(value)
    return value.astype(tir.vector_type(lanes))


def store_vectors(pointer: Pointer, vectors: list[tuple[int, Expr]], target: Target) -> None:
    """Stores up to four vectors at their offsets. Four narrow to bytes for little more than one does."""
    lanes = target.lanes
    if pointer.dtype != "int8":
        for offset, value in vectors:
            pointer.store(offset, value.astype(tir.vector_type(lanes, pointer.dtype)))
        return
    words, each, first = to_bytes([value for _, value in vectors], target), lanes // 4, vectors[0][0]
    together = [offset for offset, _ in vectors] == [first + number * lanes for number in range(len(vectors))]
    runs = [(first, 0, len(vectors))] if together else [(offset, n, n + 1) for n, (offset, _) in enumerate(vectors)]
    for offset, start, stop in runs:
        (pointer + offset).cast("int32").store(0, tir.permute([(words, n) for n in range(start * each, stop * each)]))


def to_bytes(values: list[Expr], target: Target) -> Expr:
    """Up to four vectors as one of 32-bit words, which holds their bytes in order."""
    lanes, integers = target.lanes, [tir.bind(_round(value, target)) for value in values]
    a, b, c, d = integers + integers[-1:] * (4 - len(integers))
    packed = _narrow(_narrow(a, b, "int16", target), _narrow(c, d, "int16", target), "int8", target)
    if target.neon:
        return tir.bind(T.reinterpret("int32x4", packed))
    words = tir.bind(T.reinterpret(tir.vector_type(lanes, "int32"), _flip_signs(packed)))
    return tir.permute([(words, 4 * part + vector) for vector in range(4) for part in range(lanes // 4)])


def _flip_signs(value: Expr) -> Expr:
    return value ^ tir.splat(tirx.const(-128, "int8"), tir.lanes_of(value))


def _round(value: Expr, target: Target) -> Expr:
    dtype = tir.vector_type(target.lanes, "int32")
    if target.architecture == "aarch64":
        return T.call_llvm_pure_intrin(dtype, "llvm.aarch64.neon.fcvtns", value)
    if target.architecture == "armv7l":  # its conversions only truncate
        rounder = tir.splat(ROUNDER, 4)
        return T.call_llvm_pure_intrin(
            dtype, "llvm.ssub.sat", *(T.reinterpret(dtype, v) for v in (value + rounder, rounder))
        )
    if target.lanes == 8:
        return T.call_llvm_pure_intrin(dtype, "llvm.x86.avx.cvt.ps2dq.256", value)
    unmasked = tir.splat(tirx.const(0, "int32"), 16), tirx.const(0xFFFF, "uint16"), 4
    return T.call_llvm_pure_intrin(dtype, "llvm.x86.avx512.mask.cvtps2dq.512", value, *unmasked)


def _narrow(low: Expr, high: Expr, dtype: str, target: Target) -> Expr:
    """Saturates two vectors into one. x86 does so within each 128 bits."""
    lanes = tir.lanes_of(low)
    if target.neon:
        name = "llvm.aarch64.neon.sqxtn" if target.architecture == "aarch64" else "llvm.arm.neon.vqmovns"
        halves = [T.call_llvm_pure_intrin(tir.vector_type(lanes, dtype), name, half) for half in (low, high)]
        return tir.bind(tirx.Shuffle(halves, list(range(2 * lanes))))
    instruction = "packssdw" if dtype == "int16" else "packsswb"
    name = f"llvm.x86.avx2.{instruction}" if target.lanes == 8 else f"llvm.x86.avx512.{instruction}.512"
    return tir.bind(T.call_llvm_pure_intrin(tir.vector_type(2 * lanes, dtype), name, low, high))
