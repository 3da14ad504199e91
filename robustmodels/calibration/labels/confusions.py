"""Find which classes are mistaken for which, among more than two."""

from collections.abc import Iterator

import numpy as np

from robustmodels.arrays import Array

# Enough steps of EM to rank the pairs; the models then fit the rates properly.
EM_STEPS = 20
START_RATE = 0.2
CYCLE = "each class mistaken for one other"
# Beyond the price of naming its two classes, a pair pays this for its rate.
RATE_PENALTY = 0.5


def confusions(
    mu: Array, classes: Array, mass: Array
) -> Iterator[tuple[str, float, list[Array], list[float]]]:
    """List models in which a few classes are each mistaken for one other.

    `mu` holds the probabilities of the true classes, of shape (K, n). Each model comes with its
    penalty, and a matrix and a starting rate for each of its pairs.
    """
    if (nclasses := len(mu)) == 2:
        return
    rates, gains = _confusion_matrix(mu, classes, mass)
    price = np.log(nclasses * (nclasses - 1)) + RATE_PENALTY
    ranked = np.argsort(-gains, axis=None)
    plain = np.clip(np.count_nonzero(gains > price), 2, 2 * nclasses)
    each = gains.argmax(axis=0) * nclasses + np.arange(nclasses)
    for name, cells, penalty in [
        ("one class mistaken for another", ranked[:1], price),
        ("several classes mistaken for others", np.sort(ranked[:plain]), plain * price),
        (CYCLE, each, nclasses * (price - np.log(nclasses))),
    ]:
        matrices = [_matrix(cell // nclasses, cell % nclasses, nclasses) for cell in cells]
        yield name, penalty, matrices, rates.ravel()[cells].clip(0.01, 0.3).tolist()


def _confusion_matrix(mu: Array, classes: Array, mass: Array) -> tuple[Array, Array]:
    """Estimate each label's rate (row) in each true class (column), and what each cell gains."""
    nclasses = len(mu)
    labelled = (classes == np.arange(nclasses)[:, None]) * mass
    rates = (1 - START_RATE) * np.eye(nclasses) + START_RATE / nclasses
    for _ in range(EM_STEPS):
        joint = rates[classes].T * mu + 1e-300
        posterior = joint / joint.sum(axis=0)
        flips = labelled @ posterior.T
        rates = flips / flips.sum(axis=0).clip(1e-300)
    gains = -labelled @ np.log1p(-posterior.clip(max=1 - 1e-9)).T - flips
    np.fill_diagonal(gains, -np.inf)
    return rates, gains


def _matrix(label: int, source: int, nclasses: int) -> Array:
    matrix = np.zeros((nclasses, nclasses))
    matrix[label, source], matrix[source, source] = 1, -1
    return matrix
