"""Places every intermediate tensor in one arena. Tensors that are never alive together share memory."""

from ..graph.nodes import Value
from ..sizes import round_up

ALIGNMENT = 64  # of the arena, the weights, each thread's scratch, and every offset into them


def lifetimes(steps: list[list[Value]], sizes: dict[Value, int]) -> dict[Value, tuple[int, int]]:
    """The first and the last step that touch each of the values in `sizes`."""
    lives: dict[Value, tuple[int, int]] = {}
    for number, values in enumerate(steps):
        lives.update({value: (lives.get(value, (number,))[0], number) for value in values if value in sizes})
    return lives


def plan_arena(steps: list[list[Value]], sizes: dict[Value, int]) -> tuple[dict[Value, int], int]:
    """The offsets of the values in `sizes`, given the values that each step touches, and the arena's size."""
    lives = lifetimes(steps, sizes)
    offsets: dict[Value, int] = {}
    for value in sorted(lives, key=lambda value: -sizes[value]):
        first, last = lives[value]
        offset = 0
        for other in sorted(offsets, key=offsets.__getitem__):
            if lives[other][0] <= last and first <= lives[other][1]:
                if offset + sizes[value] <= offsets[other]:
                    break
                offset = max(offset, round_up(offsets[other] + sizes[other], ALIGNMENT))
        offsets[value] = offset
    end = max((offset + sizes[value] for value, offset in offsets.items()), default=0)
    return offsets, round_up(end, ALIGNMENT)
