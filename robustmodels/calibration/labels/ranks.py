"""Judge labels by the scores of a classifier that has not seen them."""

from typing import Any, Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from robustmodels.arrays import Array, Matrix, mean_of
from robustmodels.backends.storage import joined
from robustmodels.calibration.labels.candidates import costed, out_of
from robustmodels.calibration.labels.confusions import CYCLE, confusions
from robustmodels.calibration.labels.rival import is_evident, rival_gain
from robustmodels.calibration.labels.scoring import FlipModel
from robustmodels.core.driver import Control, Run, alternate
from robustmodels.core.fit import Fit
from robustmodels.core.search import subsample
from robustmodels.models.softmax import Softmax, contrasts, information_root

# A prior this weak only keeps the slope finite when the classes do not overlap.
PRECISION = 0.003
# So many rows place the slope, the biases and the rates more closely than the weights can show.
MOST_ROWS = 5000
START_RATE = 0.05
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
        ranks = ndtri((rankdata(scores) - 0.5) / scores.size).reshape(scores.shape)
        self.feature = np.linalg.pinv(contrasts(self.nclasses)) @ ranks
        self.columns = columns
        self.ridge = np.eye(self.nclasses) * (PRECISION / self.mass.sum())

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
        by_slope = np.einsum("jkn,kn->jn", curvature, self.feature)
        information = np.vstack([self.gradient(by_slope), self.gradient(curvature)])
        return information_root(information + mass * self.ridge)

    def take(self, rows: Array) -> Self:
        part = super().take(rows)
        part.feature, part.columns = self.feature[:, rows], self.columns[rows]
        return part


def judge_by_ranks(problem: Ranked, noisy: bool) -> Fit:
    """Weight each label by the probability that it is right.

    Unless the labels are known to be `noisy`, flips must beat a model with none, and show on
    plateaus. Otherwise a rate falls to zero only if the surest rows are all right.
    """
    run, matrices = _best_model(subsample(problem, MOST_ROWS, np.random.default_rng(0)), noisy)
    moved = sum(rate * matrix for rate, matrix in zip(run.params.rates, matrices, strict=True))
    rates, classes = np.eye(problem.nclasses) + moved, problem.classes
    posterior = rates[classes].T * np.exp(problem.log_probabilities(run.params.params))
    clean = posterior[classes, np.arange(problem.nobs)] / posterior.sum(axis=0)
    kept = np.bincount(classes, problem.mass * (clean >= 0.5))
    clean[kept[classes] < LEAST_CLASS] = 1
    return Fit(
        params=run.params.params,
        weights=clean,
        status=run.status,
        history=run.history,
        calibrated=True,
        contamination=1 - mean_of(clean, problem.mass),
        rejected_share=mean_of(clean < 0.5, problem.mass),
    )


def _best_model(problem: Ranked, noisy: bool) -> tuple[Run, list[Array]]:
    """Fit even flips, then the finer models that they suggest; keep the most probable."""
    nclasses, mass = problem.nclasses, problem.mass

    def fit(penalty: float, matrices: list[Array], start: Array, rates: list[float]) -> Any:
        model = FlipModel(problem, mass, costed(problem, mass, matrices, None, CLASS_COST), None)
        point = model.at(start, np.array(rates))
        run = alternate(model, model, point, CONTROL, "calibration")
        is_believed = noisy or not matrices or is_evident(model, run.params)
        return run.params.value - penalty if is_believed else -np.inf, run, matrices

    per_class = [out_of(source, nclasses) for source in range(nclasses)]
    start = problem.solve(np.ones(problem.nobs))
    models = [fit(0.0, [np.sum(per_class, axis=0)], start, [START_RATE])]
    point = models[0][1].params
    if noisy:
        rates = list(point.rates.clip(START_RATE)) * nclasses
        models.append(fit(RATE_PENALTY * nclasses, per_class, point.params, rates))
    else:
        lead = FLIP_PENALTY / (nclasses - 1) + max(rival_gain(problem, mass, start), 0)
        models.append(fit(-lead, [], start, []))
    mu = np.exp(problem.log_probabilities(point.params))
    for name, penalty, matrices, rates in confusions(mu, problem.classes, mass):
        if noisy or name == CYCLE:
            models.append(fit(penalty, matrices, point.params, rates))
    return max(models, key=lambda model: model[0])[1:]
