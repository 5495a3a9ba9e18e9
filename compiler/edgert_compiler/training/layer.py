"""Fits a last layer, and measures and calibrates it on photos that it has not seen."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse.csgraph import connected_components
from scipy.special import log_softmax
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import radius_neighbors_graph
from tqdm import tqdm

FEWEST = 3  # photos of a class: one to hold out, and two to learn from
_FOLDS = 5
# As shares of the usual distance between two photos. Features see through a shift, and thumbnails through compression.
_ALIKE_FEATURES, _ALIKE_THUMBNAILS = 0.35, 0.05
_PENALTIES = (1.0, 0.03)  # for rows of about unit length: one suits classes that overlap, and one clear ones


@dataclass(frozen=True)
class Layer:
    weights: np.ndarray  # a row for each class
    bias: np.ndarray
    guesses: np.ndarray  # each photo's class, by a layer that saw no photo of its group
    groups: np.ndarray  # near-duplicates share a number


def fit_layer(features: np.ndarray, thumbnails: np.ndarray, classes: np.ndarray) -> Layer:
    # One scale for all features: a scale for each would amplify the quiet ones, and with them int8's rounding.
    centre, spread = features.mean(0), _spread(features)
    rows = (features - centre) / spread
    groups = _near_duplicates(rows, thumbnails / _spread(thumbnails), classes)
    folds = _folds(groups, classes)
    trials = {penalty: np.empty((len(rows), classes.max() + 1)) for penalty in _PENALTIES}
    for fold in tqdm(np.unique(folds), "Cross-validating", unit=" folds", disable=None, leave=False):
        held = folds == fold
        for penalty, logits in trials.items():
            weights, bias = _regression(rows[~held], classes[~held], penalty)
            logits[held] = rows[held] @ weights.T + bias
    _, gain, penalty = min((*_calibration(logits, classes, groups), penalty) for penalty, logits in trials.items())
    weights, bias = _regression(rows, classes, penalty)
    weights = weights * (gain / spread)
    return Layer(weights, bias * gain - weights @ centre, trials[penalty].argmax(1), groups)


def _spread(rows: np.ndarray) -> float:
    return float(np.sqrt(rows.var(0).sum())) or 1.0


def _near_duplicates(rows: np.ndarray, thumbnails: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A group for each photo. A chain of alike photos, such as a burst or a video's frames, is one group."""
    groups, usual = np.full(len(rows), -1), np.sqrt(2)
    for number in np.unique(classes):
        own = classes == number
        alike = radius_neighbors_graph(rows[own], _ALIKE_FEATURES * usual)
        alike += radius_neighbors_graph(thumbnails[own], _ALIKE_THUMBNAILS * usual)
        count, found = connected_components(alike, directed=False)
        largest = found == np.bincount(found).argmax()
        # Holding out most of a class would leave nothing to learn from, so it is parted where it differs most.
        if count < FEWEST or largest.mean() > 0.5:
            parts = KMeans(min(FEWEST, largest.sum()), n_init=3, random_state=0)
            found[largest] = count + parts.fit_predict(rows[own][largest])
        groups[own] = groups.max() + 1 + found
    return groups


def _folds(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Deals out each class's groups, largest first. StratifiedGroupKFold can leave a fit without some class."""
    folds = np.empty(len(groups), int)
    for number in np.unique(classes):
        own, sizes = np.unique(groups[classes == number], return_counts=True)
        dealt = np.zeros(_FOLDS, int)
        for at in np.argsort(-sizes, kind="stable"):
            emptiest = dealt.argmin()
            dealt[emptiest] += sizes[at]
            folds[groups == own[at]] = (emptiest + number) % _FOLDS
    return folds


def _regression(rows: np.ndarray, classes: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    fitted = LogisticRegression(alpha=penalty, max_iter=1000).fit(rows, classes)
    weights, bias = fitted.coef_.astype(float), fitted.intercept_.astype(float)
    if len(weights) == 1:  # the second class's log-odds
        return np.concatenate([-weights, weights]) / 2, np.concatenate([-bias, bias]) / 2
    return weights, bias


def _calibration(logits: np.ndarray, classes: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The least cross-entropy that a factor on the logits gives, and that factor: temperature scaling.

    The targets fall short of 1 as in Platt's scaling, or a few photos without a mistake would give certainty.
    """
    doubt, count = 1 / (len(np.unique(groups)) + 2), logits.shape[1]
    targets = np.where(classes[:, None] == np.arange(count), 1 - doubt, doubt / (count - 1))
    best = minimize_scalar(lambda gain: -np.sum(targets * log_softmax(gain * logits, axis=1)), bounds=(0.01, 20))
    return float(best.fun), float(best.x)
