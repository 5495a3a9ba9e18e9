"""The GPUs that edgert compiles for, as the numbers that its OpenCL generators need."""

from dataclasses import dataclass

from edgert.errors import Error


@dataclass(frozen=True)
class Gpu:
    name: str
    lanes: int  # the widest vector in an untuned kernel
    sums: int  # the floats that a work item can accumulate and still keep its operands in registers
    group: int  # the work items in a group
    wave: int  # how many of them run in lockstep
    occupancy: int  # the work items that keep every core busy
    byte_cost: float  # of a byte from memory, in multiply-adds
    registers: int = 0  # of 128 bits, if they are known. A kernel must then fit them, in groups of at most `group`


GPUS = {
    gpu.name: gpu
    for gpu in (
        # Mali-T860 MP4 has 16 registers of 128 bits, and runs 64 threads a core of a kernel that uses more than 8.
        Gpu("mali", lanes=4, sums=16, group=64, wave=4, occupancy=512, byte_cost=3.0, registers=16),
        Gpu("generic", lanes=8, sums=40, group=128, wave=32, occupancy=1024, byte_cost=4.0),
    )
}
_BUILT_IN = {"rk3399": "mali"}


def find_gpu(name: str | None, target: str) -> Gpu | None:
    """The GPU that `--opencl` names, or else the one on the target's board."""
    name = name or _BUILT_IN.get(target)
    if name is None or name == "none":
        return None
    if name not in GPUS:
        raise Error(f"There is no GPU {name!r}. Choose from: {', '.join(GPUS)}, none.")
    return GPUS[name]
