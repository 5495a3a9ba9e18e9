"""The rate of false names, by simulation."""

import numpy as np
import pytest

from edgert.faces.strangers import FALSE_NAME_RATE, threshold_for

STRANGERS = 5000
# How fast the variance falls off over the 128 directions, what all faces share, and the share who are relatives.
POPULATIONS = {"wide": (40, 0.35, 0), "alike": (80, 0.85, 0), "related": (80, 0.35, 0.15)}


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def photos(random, population, people, each):
    falloff, shared, related = POPULATIONS[population]
    faces = unit(random.normal(size=(people, 128)) * np.exp(-np.arange(128) / falloff))
    faces[:, -1] += shared
    faces[random.random(people) < related, -2] += 0.9
    return unit(unit(faces)[:, None] + 0.42 * unit(random.normal(size=(people, each, 128)))).reshape(-1, 128)


@pytest.mark.parametrize("people", [100, 1000, 10_000])
@pytest.mark.parametrize("population", POPULATIONS)
def test_few_strangers_are_named_and_most_residents_are(population, people):
    random = np.random.default_rng(people)
    seen = photos(random, population, people, 3).reshape(people, 3, 128)
    enrolled = seen[:, :2].reshape(-1, 128)
    threshold = threshold_for(people, 2 * np.arange(people), enrolled, 0.58)
    blocks = np.split(photos(random, population, STRANGERS, 1), 20)
    nearest = np.concatenate([(block @ enrolled.T).max(axis=1) for block in blocks])
    assert np.mean(nearest >= threshold) <= FALSE_NAME_RATE < np.mean(nearest >= 0.58)
    assert np.mean(np.einsum("ijk,ik->ij", seen[:, :2], seen[:, 2]).max(axis=1) >= threshold) > 0.98


@pytest.mark.parametrize("people", [3, 10, 200])
def test_one_person_under_two_names_does_not_lock_the_others_out(people):
    faces = np.eye(256, dtype=np.float32)[:people]
    twice = np.concatenate([faces[:-1], faces[:1]])
    assert threshold_for(people, np.arange(people), twice, 0.58) == threshold_for(
        people, np.arange(people), faces, 0.58
    )
