"""Find which classes are mistaken for which, among more than two."""

from collections.abc import Iterator

import numpy as np

from robustmodels.arrays import Array
from robustmodels.core.labelled import LEAST_PROBABILITY, label_positions

# Enough steps of EM to rank the pairs; the models then fit the rates properly.
EM_STEPS = 8
START_RATE = 0.2
CYCLE = "each class mistaken for one other"
# Beyond the price of naming its two classes, a pair pays this for its rate.
RATE_PENALTY = 0.5
# With fewer classes the coefficients can hide a cycle of mistakes until it is fitted.
MANY_CLASSES = 6


def confusions(
    mu: Array, classes: Array, mass: Array, even_rate: float | None = None
) -> Iterator[tuple[str, float, list[Array], list[float]]]:
    """List models in which a few classes are each mistaken for one other.

    `mu` holds the probabilities of the true classes, of shape (K, n). Each model comes with its
    penalty, and a matrix and a starting rate for each of its pairs. Given the rate of even flips,
    only the model in which every class is mistaken is listed, and only if it may beat those.
    """
    if (nclasses := len(mu)) == 2:
        return
    rates, gains = _confusion_matrix(mu, classes, mass)
    price = np.log(nclasses * (nclasses - 1)) + RATE_PENALTY
    ranked = np.argsort(-gains, axis=None)
    plain = np.clip(np.count_nonzero(gains > price), 2, 2 * nclasses)
    each = gains.argmax(axis=0) * nclasses + np.arange(nclasses)
    models = [(CYCLE, each, nclasses * (price - np.log(nclasses)))]
    if even_rate is None:
        models += [
            ("one class mistaken for another", ranked[:1], price),
            ("several classes mistaken for others", np.sort(ranked[:plain]), plain * price),
        ]
    for name, cells, penalty in models:
        matrices = [_matrix(cell // nclasses, cell % nclasses, nclasses) for cell in cells]
        starts = rates.ravel()[cells].clip(0.01, 0.3)
        if even_rate is not None and nclasses >= MANY_CLASSES:
            moved = np.tensordot(starts, matrices, 1)
            if 2 * _gain_over_even(mu, classes, mass, moved, even_rate) < penalty:
                return
        yield name, penalty, matrices, starts.tolist()


def _gain_over_even(mu: Array, classes: Array, mass: Array, moved: Array, rate: float) -> float:
    """Return what some flips gain over even ones, with the coefficients held."""
    seen = label_positions(classes)
    own = mu.take(seen).clip(LEAST_PROBABILITY)
    even = own + rate * ((1 - own) / (len(mu) - 1) - own)
    return mass @ np.log((own + (moved @ mu).take(seen)) / even)


def _confusion_matrix(mu: Array, classes: Array, mass: Array) -> tuple[Array, Array]:
    """Estimate each label's rate (row) in each true class (column), and what each cell gains."""
    nclasses = len(mu)
    labelled = (classes == np.arange(nclasses)[:, None]) * mass
    seen = label_positions(classes)
    rates = (1 - START_RATE) * np.eye(nclasses) + START_RATE / nclasses
    for _ in range(EM_STEPS):
        flips = rates * (labelled / (rates @ mu).take(seen).clip(1e-300) @ mu.T)
        rates = flips / flips.sum(axis=0).clip(1e-300)
    joint = rates[classes].T * mu + 1e-300
    posterior = joint / joint.sum(axis=0)
    gains = -labelled @ np.log1p(-posterior.clip(max=1 - 1e-9)).T - flips
    np.fill_diagonal(gains, -np.inf)
    return rates, gains


def _matrix(label: int, source: int, nclasses: int) -> Array:
    matrix = np.zeros((nclasses, nclasses))
    matrix[label, source], matrix[source, source] = 1, -1
    return matrix
