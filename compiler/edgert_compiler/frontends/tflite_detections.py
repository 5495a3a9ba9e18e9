"""TFLite_Detection_PostProcess, with which an SSD ends: it decodes boxes from anchors, and keeps the best.

LiteRT has two ways. The fast one gives each anchor its best class, and lets any box suppress any other. The regular
one suppresses within each class. Both come to one walk down the candidates, which stops when the outputs are full.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from flatbuffers import flexbuffers
from tvm import relax, tirx
from tvm.script.ir_builder import IRBuilder
from tvm.tirx.script import builder

from .folding import shape_of

OPERATOR = "TFLite_Detection_PostProcess"
T = builder  # as TVM names it
_LAST = 2**31 - 1


@dataclass(frozen=True)
class Options:
    """Under the file's own names, with LiteRT's defaults."""

    max_detections: int = 0
    max_classes_per_detection: int = 0
    detections_per_class: int = 100
    use_regular_nms: bool = False
    nms_score_threshold: float = 0
    nms_iou_threshold: float = 0
    num_classes: int = 0
    y_scale: float = 0
    x_scale: float = 0
    h_scale: float = 0
    w_scale: float = 0

    @classmethod
    def read(cls, stored: Sequence[int]) -> Options:
        given = flexbuffers.Loads(bytes(stored))
        return cls(**{each.name: given[each.name] for each in fields(cls) if each.name in given})

    @property
    def rows(self) -> int:
        return self.max_detections * self.max_classes_per_detection

    @property
    def rows_per_box(self) -> int:
        return 1 if self.use_regular_nms else self.max_classes_per_detection

    def filled(self, count: int) -> np.ndarray:
        """Which rows hold a detection, when that many boxes are kept."""
        box, place = np.divmod(np.arange(self.rows), self.rows_per_box)
        return np.asarray((box < count) & (place < self.num_classes))


def roles(outputs: Sequence[str], options: Options) -> dict[str, str]:
    """The count is of boxes, so it is no use where each has several rows. The rows after it have no score."""
    return dict(zip(("boxes", "index", "scores", "count")[: 3 + (options.rows_per_box == 1)], outputs, strict=False))


def post_process(block: relax.BlockBuilder, operands: Sequence[relax.Expr], options: Options) -> relax.Tuple:
    """From the encoded boxes, the scores and the anchors, as floats, to boxes, classes, scores and their count."""
    encodings, scores, anchors = map(block.emit, operands)
    _, boxes, columns = shape_of(scores)
    if options.use_regular_nms:
        ranked = scores
    else:
        real = relax.op.strided_slice(scores, [2], [columns - options.num_classes], [columns])  # not the background
        ranked = block.emit(relax.op.max(real, [2], keepdims=True))
    candidates = boxes * (options.num_classes if options.use_regular_nms else 1)
    results = [relax.TensorType(shape, "float32") for shape in ((1, options.rows, 4), *[(1, options.rows)] * 2, (1,))]
    results.append(relax.TensorType((candidates,), "int64"))
    sources = [encodings, scores, anchors, ranked]
    with IRBuilder() as code, T.prim_func(s_tir=True):
        kinds = [*(source.ty for source in sources), *results]
        buffers = [T.arg("tensor", T.buffer(tuple(map(int, kind.shape)), str(kind.dtype))) for kind in kinds]
        _Walk(options, *buffers).emit()
    found = block.emit(relax.call_tir(block.add_func(code.get(), "detection_post_process"), sources, results))
    return relax.Tuple([block.emit(found[number]) for number in range(4)])


@contextmanager
def _when(condition: Any) -> Iterator[None]:
    with T.If(condition), T.Then():
        yield


class _Variable:
    def __init__(self, dtype: str, value: Any) -> None:
        self._buffer = T.alloc_buffer((1,), dtype, scope="local", layout=None)
        self.set(value)

    def get(self) -> Any:
        return self._buffer[0]

    def set(self, value: Any) -> None:
        T.buffer_store(self._buffer, value, [0])


def _key(score: Any, number: Any) -> Any:
    """An integer that is larger for a higher score and, among equal scores, for a lower number."""
    bits = T.Bind(T.reinterpret("int32", T.Select(score == 0, T.float32(0), score)))
    ordered = T.Select(bits < 0, bits ^ _LAST, bits)
    return ordered.astype("int64") << 32 | (_LAST - number).astype("int64")


def _number(key: Any) -> Any:
    return T.Bind(_LAST - (key & _LAST).astype("int32"))


class _Heap:
    """Gives keys from the largest down. Sorting them all would cost more than the few that are wanted."""

    def __init__(self, keys: Any) -> None:
        self._keys, self.size = keys, _Variable("int32", 0)

    def append(self, key: Any) -> None:
        T.buffer_store(self._keys, key, [self.size.get()])
        self.size.set(self.size.get() + 1)

    def arrange(self) -> None:
        parents = T.Bind(self.size.get() >> 1)
        with T.serial(0, parents) as step:
            self._sink(self._keys[parents - 1 - step], parents - 1 - step)

    def pop(self) -> Any:
        top = T.Bind(self._keys[0])
        self.size.set(self.size.get() - 1)
        self._sink(self._keys[self.size.get()], 0)
        return top

    def _sink(self, key: Any, start: Any) -> None:
        keys, key, size = self._keys, T.Bind(key), self.size.get()
        place, child = _Variable("int32", start), _Variable("int32", 2 * start + 1)
        with T.While(child.get() < size):
            left, right = child.get(), tirx.min(child.get() + 1, size - 1)
            larger = T.Bind(T.Select(keys[right] > keys[left], right, left))
            child.set(size)
            with _when(keys[larger] > key):
                T.buffer_store(keys, keys[larger], [place.get()])
                place.set(larger)
                child.set(2 * larger + 1)
        T.buffer_store(keys, key, [place.get()])


def _overlap(first: Sequence[Any], second: Sequence[Any]) -> Any:
    """Intersection over union, which is zero for a box with no area."""
    areas = [T.Bind((box[2] - box[0]) * (box[3] - box[1])) for box in (first, second)]
    height, width = (
        tirx.max(tirx.min(first[axis + 2], second[axis + 2]) - tirx.max(first[axis], second[axis]), 0.0)
        for axis in (0, 1)
    )
    shared = T.Bind(height * width)
    return T.Select(tirx.all(areas[0] > 0, areas[1] > 0), shared / (areas[0] + areas[1] - shared), T.float32(0))


@dataclass
class _Walk:
    options: Options
    encodings: Any
    scores: Any
    anchors: Any
    ranked: Any  # the scores again, or each anchor's best
    out_boxes: Any
    out_classes: Any
    out_scores: Any
    out_count: Any
    keys: Any

    def emit(self) -> None:
        options, regular, boxes = self.options, self.options.use_regular_nms, int(self.scores.shape[1])
        with T.serial(0, options.rows) as row:
            self._write(row, [T.float32(0)] * 4, T.int32(0), T.float32(0))
        heap, count = _Heap(self.keys), _Variable("int32", 0)
        with T.serial(0, boxes) as anchor, T.serial(0, options.num_classes if regular else 1) as kind:
            score = T.Bind(self._score(anchor, kind) if regular else self.ranked[0, anchor, 0])
            with _when(score >= T.float32(options.nms_score_threshold)):
                heap.append(_key(score, kind * boxes + anchor))
        heap.arrange()
        with T.While(tirx.all(heap.size.get() > 0, count.get() < options.max_detections)):
            number = _number(heap.pop())
            kind, anchor = T.Bind(tirx.truncdiv(number, boxes)), T.Bind(tirx.truncmod(number, boxes))
            box = self._decode(anchor)
            with _when(self._survives(box, kind, count.get())):
                if regular:
                    self._write(count.get(), box, kind, self._score(anchor, kind))
                else:
                    self._write_best_classes(count.get() * options.rows_per_box, box, anchor)
                count.set(count.get() + 1)
        T.buffer_store(self.out_count, count.get().astype("float32"), [0])

    def _score(self, anchor: Any, kind: Any) -> Any:
        return self.scores[0, anchor, kind + (int(self.scores.shape[2]) - self.options.num_classes)]

    def _decode(self, anchor: Any) -> list[Any]:
        """Top, left, bottom and right. LiteRT works in float64 here."""
        options, centres, halves = self.options, [], []
        for axis, (shift, growth) in enumerate(
            [(options.y_scale, options.h_scale), (options.x_scale, options.w_scale)]
        ):
            offset, stretch = (self.encodings[0, anchor, at].astype("float64") for at in (axis, axis + 2))
            centre, side = (self.anchors[anchor, at].astype("float64") for at in (axis, axis + 2))
            centres.append(T.Bind((offset / T.float64(shift) * side + centre).astype("float32")))
            halves.append(T.Bind((tirx.exp(stretch / T.float64(growth)) * T.float64(0.5) * side).astype("float32")))
        pairs = list(zip(centres, halves, strict=True))
        return [*(T.Bind(centre - half) for centre, half in pairs), *(T.Bind(centre + half) for centre, half in pairs)]

    def _survives(self, box: Sequence[Any], kind: Any, count: Any) -> Any:
        options = self.options
        room = _Variable("int32", options.detections_per_class if options.use_regular_nms else options.max_detections)
        with T.serial(0, count) as earlier:
            row = earlier * options.rows_per_box
            with _when(self.out_classes[0, row] == kind.astype("float32") if options.use_regular_nms else True):
                overlap = _overlap([self.out_boxes[0, row, side] for side in range(4)], box)
                room.set(T.Select(overlap > T.float32(options.nms_iou_threshold), 0, room.get() - 1))
        return room.get() > 0

    def _write_best_classes(self, first_row: Any, box: Sequence[Any], anchor: Any) -> None:
        options, ceiling = self.options, _Variable("int64", T.int64(2**63 - 1))
        with T.serial(0, min(options.max_classes_per_detection, options.num_classes)) as place:
            best = _Variable("int64", T.int64(-(2**63) + 1))
            with T.serial(0, options.num_classes) as each:
                key = T.Bind(_key(self._score(anchor, each), each))
                best.set(T.Select(tirx.all(key < ceiling.get(), key > best.get()), key, best.get()))
            ceiling.set(best.get())
            kind = _number(best.get())
            self._write(first_row + place, box, kind, self._score(anchor, kind))

    def _write(self, row: Any, box: Sequence[Any], kind: Any, score: Any) -> None:
        for side, value in enumerate(box):
            T.buffer_store(self.out_boxes, value, [0, row, side])
        T.buffer_store(self.out_classes, kind.astype("float32"), [0, row])
        T.buffer_store(self.out_scores, score, [0, row])
