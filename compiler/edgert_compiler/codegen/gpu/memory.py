"""Places tensors on the device. Each starts a buffer of its own, as drivers differ on overlapping sub-buffers."""

from edgert.errors import Error

from ...graph.nodes import Value
from ...schedule.arena import ALIGNMENT, lifetimes
from ...sizes import round_up
from ..common.memory import checked_size
from ..common.program import Argument, Space
from .kernel import at


def _size(value: Value) -> int:
    size = checked_size(value, at(value, value.shape[0], 0, 0) if value.image else value.size)
    if size >= 2**31:  # kernels count bytes in 32 bits
        raise Error(f"A tensor of shape {value.shape} is past OpenCL's limit of 2 GiB. Compile with --opencl none.")
    return size


class DeviceMemory:
    """Tensors that are never alive together take turns in a buffer. Equal constants are stored once."""

    def __init__(self, steps: list[list[Value]]) -> None:
        self.weights, self.size = bytearray(), 0
        self._constants: dict[bytes, Argument] = {}
        self._places: dict[Value, Argument] = {}
        sizes = {value: _size(value) for values in steps for value in values if value.data is None}
        lives = lifetimes(steps, sizes)
        buffers: list[list[tuple[int, int]]] = []
        for value in sorted(sizes, key=lambda value: -sizes[value]):
            first, last = lives[value]
            free = (n for n, taken in enumerate(buffers) if all(end < first or last < start for start, end in taken))
            number = next(free, len(buffers))
            if number == len(buffers):
                buffers.append([])
                self.size += sizes[value]
            buffers[number].append(lives[value])
            self._places[value] = Argument(Space.DEVICE, number, sizes[value])

    def argument(self, value: Value) -> Argument:
        if value.data is None:
            return self._places[value]
        data = value.data.tobytes()
        if data not in self._constants:
            self._constants[data] = Argument(Space.DEVICE_WEIGHTS, len(self.weights), _size(value))
            self.weights += data.ljust(round_up(len(data), ALIGNMENT), b"\0")
        return self._constants[data]
