"""Judge labels by the scores of a classifier that has not seen them."""

from typing import Any, Self

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from robustmodels.arrays import Array, Matrix, mean_of
from robustmodels.backends.storage import joined
from robustmodels.calibration.labels.averaging import BUDGET_MARGIN
from robustmodels.calibration.labels.candidates import costed, out_of
from robustmodels.calibration.labels.confusions import confusions
from robustmodels.calibration.labels.rival import is_evident, rival_gain
from robustmodels.calibration.labels.scoring import FlipModel, Point
from robustmodels.core.driver import Control, Status
from robustmodels.core.fit import Fit
from robustmodels.core.labelled import from_pairs, mean_square, over_pairs, pairs
from robustmodels.core.search import subsample
from robustmodels.models.softmax import Softmax, information_root

# A prior this weak only keeps the slope finite when the classes do not overlap.
PRECISION = 0.003
# So many rows place the slope, the biases and the rates more closely than the weights can show.
MOST_ROWS = 5000
START_SLOPE, START_RATE = 2.0, 0.05
# The parameters are not reported, and this many standard errors do not show in the weights.
CONTROL = Control(maxiter=500, tol=0.02)
# Explaining a whole class away as flips costs this much, which protects rare classes.
CLASS_COST = 1.0
# What flips must gain over none, since a sharp boundary with many flips looks much like classes
# that overlap. With more classes they are easier to tell apart, so it is shared among the others.
FLIP_PENALTY = 3.0
# What a rate for each class must gain, per class, over one rate for all.
RATE_PENALTY = 2.0
# A class that would keep fewer rows than this is one the classifier cannot learn, so it is spared.
LEAST_CLASS = 3


class Ranked(Softmax):
    """The true class's logits are a slope times the scores' normal ranks, plus a bias per class.

    A classifier trained on flipped labels predicts the flips too, so its own probabilities fit
    them with no flips at all. Ranks keep only its ordering. A rate of error that stays level as
    the rank rises, and does not die away, is then read as flips.

    Parameters
    ----------
    scores : ndarray of shape (K, n)
        Higher for a likelier class.
    columns : ndarray or sparse array of shape (n, p)
        The classifier's numeric inputs, in which a rival may find a term that it lacks.
    """

    def __init__(
        self, scores: Array, classes: Array, counts: Array | None, columns: Matrix
    ) -> None:
        super().__init__(classes, len(scores), counts)
        _, places, ties = np.unique(scores, return_inverse=True, return_counts=True)
        ranks = ndtri((ties.cumsum() - ties / 2) / scores.size)[places].reshape(scores.shape)
        self.feature = ranks[1:] - ranks[0]
        self.columns = columns
        self.ridge = block_diag(1, mean_square(self.nclasses)) * (PRECISION / self.mass.sum())

    @property
    def covariates(self) -> Matrix:
        """What a rival may bend."""
        return joined(self.feature.T, self.columns)

    def predictor(self, params: Array) -> Array:
        return params[0] * self.feature + params[1:, None]

    def gradient(self, scores: Array) -> Array:
        slope = np.einsum("...jn,jn->...", scores, self.feature)
        return np.concatenate([slope[..., None], scores.sum(axis=-1)], axis=-1)

    def factor(self, curvature: Array, mass: float) -> Array:
        gaps = over_pairs(np.subtract, np.vstack([np.zeros(self.nobs), self.feature]))
        (first, second), shared = pairs(self.nclasses), np.vecdot(curvature, gaps)
        information = np.empty(self.ridge.shape)
        information[0] = information[:, 0] = np.bincount(second, shared) - np.bincount(
            first, shared, self.nclasses
        )
        information[0, 0] = np.vdot(curvature, np.square(gaps, out=gaps))
        information[1:, 1:] = from_pairs(curvature.sum(axis=1), self.nclasses)
        return information_root(information + mass * self.ridge)

    def take(self, rows: Array) -> Self:
        part = super().take(rows)
        part.feature, part.columns = self.feature[:, rows], self.columns[rows]
        return part


def judge_by_ranks(problem: Ranked, noisy: bool, eps: float) -> Fit:
    """Weight each label by the probability that it is right.

    Unless the labels are known to be `noisy`, flips must beat a model with none, and show on
    plateaus. Otherwise a rate falls to zero only if the surest rows are all right.
    """
    sample = subsample(problem, MOST_ROWS, np.random.default_rng(0))
    point, matrices = _best_model(sample, noisy, eps)
    moved = sum(rate * matrix for rate, matrix in zip(point.rates, matrices, strict=True))
    rates, classes = np.eye(problem.nclasses) + moved, problem.classes
    posterior = rates[classes].T * np.exp(problem.log_probabilities(point.params))
    clean = posterior[classes, np.arange(problem.nobs)] / posterior.sum(axis=0)
    kept = np.bincount(classes, problem.mass * (clean >= 0.5))
    clean[kept[classes] < LEAST_CLASS] = 1
    return Fit(
        params=point.params,
        weights=clean,
        status=point.status,
        history=list(point.history),
        calibrated=True,
        contamination=1 - mean_of(clean, problem.mass),
        rejected_share=mean_of(clean < 0.5, problem.mass),
    )


def _best_model(problem: Ranked, noisy: bool, eps: float) -> tuple[Point, list[Array]]:
    """Fit even flips, then the finer models that they suggest; keep the most probable."""
    nclasses, mass = problem.nclasses, problem.mass

    def fit(penalty: float, matrices: list[Array], start: Array, rates: list[float]) -> Any:
        model = FlipModel(problem, mass, costed(problem, mass, matrices, None, CLASS_COST), None)
        point = model.fit(model.at(start, np.array(rates)), CONTROL)
        is_believed = noisy or is_evident(model, point)
        return point.value - penalty if is_believed else -np.inf, point, matrices

    per_class = [out_of(source, nclasses) for source in range(nclasses)]
    start = np.append(START_SLOPE, np.zeros(nclasses - 1))
    start = problem.descend(np.ones(problem.nobs), start, CONTROL.maxiter, CONTROL.tol).params
    models = [fit(0.0, [np.sum(per_class, axis=0)], start, [START_RATE])]
    point = models[0][1]
    if noisy:
        rates = list(point.rates.clip(START_RATE)) * nclasses
        models.append(fit(RATE_PENALTY * nclasses, per_class, point.params, rates))
    mu = problem.probabilities(problem.predictor(point.params))[0]
    even_rate = None if noisy else point.rates[0]
    for _, penalty, matrices, rates in confusions(mu, problem.classes, mass, even_rate):
        confused = fit(penalty, matrices, point.params, rates)
        # Two classes that the inputs hardly tell apart look like many mistakes between them.
        if noisy or 1 - mean_of(confused[1].clean, mass) <= eps + BUDGET_MARGIN:
            models.append(confused)
    evidence, point, matrices = max(models, key=lambda model: model[0])
    plain = FlipModel(problem, mass, [], None).at(start, np.empty(0))
    lead = evidence - plain.value - FLIP_PENALTY / (nclasses - 1)
    # The rival is dear, and matters only to flips that are ahead.
    if noisy or lead > 0 and lead > rival_gain(problem, mass, start):
        return point, matrices
    return plain._replace(status=Status.CONVERGED), []
