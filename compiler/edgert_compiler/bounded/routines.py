"""The steps that a run takes for bounded tensors. `codegen/common/routines.py` writes their kernels."""

from dataclasses import dataclass, field

from .tensors import Bounded, Index
from .terms import Buffer, Term, inside, parts


@dataclass(eq=False)
class Routine:
    name: str
    results: list[Buffer]

    def terms(self) -> list[Term]:
        raise NotImplementedError

    def sources(self) -> list[Buffer]:
        return list(dict.fromkeys(term.detail for term in parts(self.terms()) if term.operation == "load"))


def _terms_of(*tensors: Bounded) -> list[Term]:
    return [term for tensor in tensors for term in (*tensor.sizes, tensor.formula)]


def extents(index: Index) -> list[Term]:
    return [each.detail for each in index if each.operation == "index"]


@dataclass(frozen=True)
class Store:
    """For every value of `index`, in order: writes `value`, or with `combine` that operation of the old and the new."""

    index: Index
    target: Buffer
    position: Term
    value: Term
    combine: str | None = None

    @property
    def place(self) -> Term:
        return inside(self.target, self.position)


@dataclass(eq=False)
class Fill(Routine):
    stores: list[Store]
    independent: bool = False  # no place is written twice, so threads may share the work
    counts_batch: bool = False  # its second result says how much of its first result's first axis is in use
    after: list[Buffer] = field(default_factory=list)  # results that it does not read, but that must be computed

    def terms(self) -> list[Term]:
        return [term for each in self.stores for term in (*extents(each.index), each.place, each.value)]

    def sources(self) -> list[Buffer]:
        return [*super().sources(), *self.after]


@dataclass(eq=False)
class Check(Routine):
    """Fails the run if `wrong` holds for any value of `index`. Nothing reads its result."""

    index: Index
    wrong: Term
    fault: str

    def terms(self) -> list[Term]:
        return [*extents(self.index), self.wrong]


@dataclass(eq=False)
class Find(Routine):
    """Its results are the number of true elements, and then their positions along each axis."""

    mask: Bounded

    def terms(self) -> list[Term]:
        return _terms_of(self.mask)


@dataclass(eq=False)
class Rank(Routine):
    """Its result has the positions of the first `taken` values of each row of a matrix. Of equal ones, the earlier."""

    values: Bounded
    taken: Term
    largest: bool

    def terms(self) -> list[Term]:
        return [*_terms_of(self.values), self.taken]


@dataclass(eq=False)
class Suppress(Routine):
    """Non-maximum suppression. Its results are the number of boxes kept, and each one's picture, class and number."""

    corners: Bounded  # pictures by boxes by 4: the lower corner, then the higher
    scores: Bounded  # pictures by classes by boxes
    most: Term  # for each class
    overlap: Term
    threshold: Term | None

    def terms(self) -> list[Term]:
        return [*_terms_of(self.corners, self.scores), self.most, self.overlap, *filter(None, [self.threshold])]


@dataclass(eq=False)
class Align(Routine):
    """RoiAlign, from NHWC features to NHWC regions."""

    features: Buffer
    regions: Bounded  # a row for each: its picture, then its top, left, height and width in the features' pixels
    samples: int  # along each side of a cell; 0 for one to a pixel
    maximum: bool

    def terms(self) -> list[Term]:
        return _terms_of(self.regions)

    def sources(self) -> list[Buffer]:
        return list(dict.fromkeys([*super().sources(), self.features]))
