"""What int8's report measures, and what it says that this proves."""

from types import SimpleNamespace

import numpy as np
import pytest

from edgert.manifest import Agreement
from edgert_compiler.quantise.similarity import similarity
from edgert_compiler.tasks.heads import Source, VectorHead

FLOATS = SimpleNamespace(real_outputs=lambda outputs: [x.astype(float) for x in outputs])


@pytest.mark.parametrize(("same", "pictures", "least"), [(3, 3, 0.36), (25, 25, 0.88), (9, 10, 0.60), (0, 5, 0)])
def test_a_count_proves_clopper_and_pearsons_bound(same, pictures, least):
    agreement = Agreement(pictures, 1.0, round(same / pictures, 4), 1, 0)
    assert (agreement.same_top1, agreement.least_top1) == (same, least)


def test_logits_are_compared_without_what_they_share():
    a, b = np.random.default_rng(0).normal(-20, 1, (2, 1, 1, 1000))
    assert similarity(a, b, FLOATS, None) > 0.99
    assert abs(similarity(a, b, FLOATS, VectorHead("classify", Source(0, (1.0, 0)), 1000))) < 0.1


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
@pytest.mark.parametrize("side", [3, 640])
def test_boxes_do_not_hide_scores(side, order):
    random = np.random.default_rng(0)
    boxes = random.uniform(0, side, (1, 500, 4))
    a, b = (np.dstack([boxes, random.random((1, 500, 6)) ** 20]).transpose(order) for _ in range(2))
    assert similarity([a], [b], FLOATS, None) < 0.5
    assert similarity([a * random.normal(1, 0.01, a.shape)], [a], FLOATS, None) > 0.999
