"""What detectors end in: finding, ranking and suppressing boxes, and cutting their regions from a feature map."""

import math

from tvm import relax

from .builder import BoundedBuilder, buffer_of
from .operations import checked_position
from .routines import Align, Find, Rank, Suppress
from .tensors import Bounded, Index, mapped, replaced, reshape, stored, transpose, vector
from .terms import SIZE, ZERO, Buffer, Term, cast, clamp, constant, load, maximum, minimum, product


def _listing(bound: int, sizes: tuple[Term, ...]) -> tuple[list[Buffer], list[Bounded]]:
    """The results of a routine that lists places in a tensor of `sizes`, and the list for each axis."""
    count = Buffer((), SIZE, span=(0, bound))
    columns = [Buffer((bound,), SIZE, below=size) for size in sizes]
    return [count, *columns], [stored(column, [load(count, ZERO)]) for column in columns]


def _within_limits(builder: BoundedBuilder, x: Bounded) -> Bounded:
    return Bounded(builder.limited(x.sizes, SIZE), x.at)


def find(builder: BoundedBuilder, x: Bounded) -> list[Bounded]:
    """For each axis, the positions of the elements that are not zero."""
    mask = mapped(_within_limits(builder, x), lambda element: cast(element, "bool"))
    results, positions = _listing(math.prod(mask.bounds), mask.sizes)
    builder.run(Find("find", results, mask))
    return positions


def top_k(builder: BoundedBuilder, x: Bounded, k: Term, axis: int, largest: bool = True) -> tuple[Bounded, Bounded]:
    """The values in order, and their positions."""
    x = _within_limits(builder, x)
    length, others = x.sizes[axis], replaced(x.sizes, axis)
    taken = clamp(k, 0, length)
    if taken is not k:
        builder.forbid((k < 0) | (k > length), "was asked for more values than there are, or for fewer than none.")
    order = [*replaced(range(x.rank), axis), axis]
    rows = reshape(transpose(x, order), [product(others), length])
    ranks = Buffer((rows.bounds[0], taken.high), SIZE, below=length)
    builder.run(Rank("top k", [ranks], rows, taken, largest))
    positions = reshape(stored(ranks, [rows.sizes[0], taken]), [*others, taken])
    positions = transpose(positions, [order.index(each) for each in range(x.rank)])
    return Bounded(positions.sizes, lambda index: x.at(replaced(index, axis, positions.at(index)))), positions


def suppress(
    builder: BoundedBuilder, boxes: Bounded, scores: Bounded, most: Term, overlap: Term, threshold: Term | None
) -> list[Bounded]:
    """The picture, class and number of each box that is kept, as ONNX's NonMaxSuppression orders them.

    `boxes` is pictures by boxes by two opposite corners, and `scores` is pictures by classes by boxes. A box must
    score above `threshold`, and each class keeps at most `most`.
    """

    def corner(index: Index) -> Term:
        *box, side = index
        ends = [boxes.at([*box, constant(number)]) for number in range(4)]
        return vector([pick(ends[axis], ends[axis + 2]) for pick in (minimum, maximum) for axis in (0, 1)]).at([side])

    scores = _within_limits(builder, scores)
    pictures, classes, length = scores.sizes
    most = clamp(most, 0, length)
    results, kept = _listing(pictures.high * classes.high * most.high, scores.sizes)
    corners = Bounded([pictures, length, constant(4)], corner)
    builder.run(Suppress("suppress", results, corners, scores, most, overlap, threshold))
    return kept


def align_regions(
    builder: BoundedBuilder,
    features: relax.Expr,
    boxes: Bounded,
    pictures: Bounded,
    cells: tuple[int, int],
    *,
    scale: float,
    samples: int,
    half_pixel: bool,
    largest: bool,
) -> Bounded:
    """RoiAlign of NCHW features. A box is x and y of two corners."""
    batch, channels = map(int, list(features.ty.shape)[:2])
    pictures = checked_position(builder, pictures, constant(batch), from_end=False)
    result = builder.room([boxes.sizes[0], *map(constant, (*cells, channels))], "float32")

    def region(index: Index) -> Term:
        left, top, right, bottom = (boxes.at([index[0], constant(n)]) * scale - 0.5 * half_pixel for n in range(4))
        sides = [side if half_pixel else maximum(side, 1) for side in (bottom - top, right - left)]
        return vector([cast(clamp(pictures.at(index[:1]), 0, batch - 1), "float32"), top, left, *sides]).at(index[1:])

    pixels = buffer_of(builder.tensor(builder.block.emit(relax.op.permute_dims(features, [0, 2, 3, 1]))))
    regions = Bounded([result.sizes[0], constant(5)], region)
    builder.run(Align("align regions", [buffer_of(result)], pixels, regions, samples, largest))
    return transpose(result, [0, 3, 1, 2])
