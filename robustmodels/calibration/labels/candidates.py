"""The candidate models of how labels go wrong, and the penalty that each must overcome."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array, quantile
from robustmodels.calibration.labels.likelihood import Flips
from robustmodels.core.labelled import LEAST_PROBABILITY, Labelled, label_positions

NO_FLIPS, EVEN_FLIPS, UNEVEN_FLIPS = "no flips", "even flips", "uneven flips"
SUREST = "flips in the surest"
# What each model must gain in log-likelihood to be as probable as no flips at all. The more ways
# there are to state it, the more it pays.
ONE_WAY_PENALTY, UNEVEN_PENALTY, SUREST_PENALTY = 3.0, 4.5, 7.0
# Explaining a whole class away as flips costs this much, which protects rare classes.
CLASS_COST = 7.0
# The shares of the rows, surest first, to which flips may be confined.
SUREST_SHARES = (0.01, 0.02, 0.04, 0.08, 0.16)


def everywhere(labels: Labelled, mass: Array) -> Iterator[tuple[str, float, list[Flips]]]:
    """List the models in which any label may be flipped, the one of a single rate first."""
    nclasses = labels.nclasses
    per_class = [out_of(source, nclasses) for source in range(nclasses)]
    even, *each = costed(labels, mass, [np.sum(per_class, axis=0), *per_class])
    yield EVEN_FLIPS, 0.0, [even]
    for source, flips in enumerate(each):
        yield f"flips out of class {source}", ONE_WAY_PENALTY, [flips]
    yield UNEVEN_FLIPS, UNEVEN_PENALTY + nclasses - 2, each


class Band(NamedTuple):
    """Flips among sure rows, a rate to start from, and its gain with the coefficients held."""

    flips: Flips
    rate: float
    gain: float


def among_the_surest(
    labels: Labelled, mass: Array, mu: Array, least: float
) -> Iterator[tuple[str, float, list[Band]]]:
    """List the models confined to the surest rows: of one class, and of several at once.

    `mu` holds each class's probabilities, and a model is listed if all its rates pass `least`.
    """
    by_class = [dict(_surest_of(labels, mass, mu, k)) for k in range(labels.nclasses)]
    for source, bands in enumerate(by_class):
        for share, band in bands.items():
            if band.rate > least:
                yield f"{SUREST} {share:.0%} of class {source}", SUREST_PENALTY, [band]
    for share in SUREST_SHARES:
        together = [bands[share] for bands in by_class if share in bands]
        if len(together) > 1 and min(band.rate for band in together) > least:
            yield f"{SUREST} {share:.0%} of each class", SUREST_PENALTY * len(together), together


def _surest_of(
    labels: Labelled, mass: Array, mu: Array, source: int
) -> Iterator[tuple[float, Band]]:
    """Yield the shares of a class's surest rows where other labels are commoner than expected."""
    # A probability near one rounds to ties; those of the other classes still rank the rows.
    doubt = np.where(mass > 0, np.delete(mu, source, axis=0).sum(axis=0), 1)
    if labels.problem.counts is None:
        ranks = (np.array(SUREST_SHARES) * (len(doubt) - 1)).astype(int)
        cutoffs = np.sort(np.partition(doubt, ranks[-1])[: ranks[-1] + 1])[ranks]
    else:
        cutoffs = np.array([quantile(doubt, each, labels.problem.counts) for each in SUREST_SHARES])
    widest = np.flatnonzero((doubt <= cutoffs[-1]) & (doubt < 0.5))
    doubt, mu, classes = doubt[widest], mu[:, widest], labels.classes[widest]
    matrix, columns = out_of(source, labels.nclasses), np.arange(len(widest))
    relative = (matrix @ mu)[classes, columns] / mu[classes, columns].clip(LEAST_PROBABILITY)
    # Where few rows are sure at all, the wider shares would only repeat a narrower one.
    counts = np.count_nonzero(doubt <= cutoffs[:, None], axis=1)
    for number in np.unique(counts, return_index=True)[1]:
        inside = doubt <= cutoffs[number]
        held = mass[widest] * inside
        surplus = held @ ((classes != source) - doubt)
        if surplus > 0:
            rate = min(surplus / (held @ (1 - doubt)), 0.95)
            rows = np.zeros(len(mass), bool)
            rows[widest[inside]] = True
            (flips,) = costed(labels, mass, [matrix], rows)
            gain = held @ np.log1p(rate * relative) - rate * flips.cost
            yield SUREST_SHARES[number], Band(flips, rate, gain)


def out_of(source: int, nclasses: int) -> Array:
    """Return the misclassification matrix that spreads one class evenly over the others."""
    matrix = np.zeros((nclasses, nclasses))
    matrix[:, source] = 1 / (nclasses - 1)
    matrix[source, source] = -1
    return matrix


def costed(
    labels: Labelled,
    mass: Array,
    matrices: list[Array],
    rows: Array | None = None,
    class_cost: float = CLASS_COST,
) -> list[Flips]:
    """Make flips that pay for the share of each label that they would explain."""
    sizes = np.bincount(labels.classes, mass, labels.nclasses).clip(1e-9)
    prices = class_cost * (mass.sum() if rows is None else mass @ rows) / sizes
    return [Flips(matrix, rows, matrix.clip(0).max(axis=1) @ prices) for matrix in matrices]


def rises(labels: Labelled, mass: Array, flips: Flips, mu: Array) -> bool:
    """Whether the likelihood's slope in a rate for all rows, at zero, exceeds its cost."""
    seen = label_positions(labels.classes)
    slopes = (flips.matrix @ mu).take(seen) / np.maximum(mu.take(seen), LEAST_PROBABILITY)
    return bool(mass @ slopes > flips.cost)
