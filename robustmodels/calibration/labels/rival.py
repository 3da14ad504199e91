"""What flips must show before they are believed unasked.

A floor or a ceiling in a class's probability is equally a missing term, and in real data it nearly
always is one.
"""

import numpy as np

from robustmodels.arrays import Array, Matrix
from robustmodels.backends.design import Design
from robustmodels.backends.storage import column_ranges, dense
from robustmodels.calibration.labels.scoring import FlipModel, Point
from robustmodels.core.labelled import Labelled
from robustmodels.models.softmax import Softmax, contrasts, information_root

# A rate shows only on a plateau: rows whose other classes are less likely than a flip. Two classes
# must each expect this many flips there, since one side alone is a baseline risk.
PLATEAU_FLIPS = 1.0
# Flips confined to the surest rows must be a solid band. The shares that are tried double, so
# it fills about half of one, or more.
SOLID = 0.4
# This many labels, and this share more, are outliers and no pattern; they pay a penalty in
# place of meeting the rival.
FEW_LABELS, FEW_SHARE, LONE_PENALTY = 2.5, 1e-4, 3.0
# The rival has at most this many coefficients, and this many rows for each.
MOST_TERMS, ROWS_PER_TERM = 100, 10
RIVAL_STEPS = 4
# A few gross labels lend any bent model more than chance does, so it pays this much besides.
RIVAL_PENALTY = 1.5


def is_lone(model: FlipModel, point: Point) -> bool:
    """Whether a model flips so few labels that they are outliers on any reading."""
    mass = model.likelihood.mass
    return mass @ (1 - point.clean) < FEW_LABELS + FEW_SHARE * mass.sum()


def is_evident(model: FlipModel, point: Point) -> bool:
    """Whether the rates of a fitted model rest on a solid band, or on plateaus."""
    labels, likelihood = model.labels, model.likelihood
    if likelihood.flips[0].rows is not None:
        return bool(point.rates.min() > SOLID)
    mu = labels.probabilities(labels.predictor(point.params))[0]
    rates = -np.diagonal(likelihood.matrices, axis1=1, axis2=2).T @ point.rates
    plateaus = 1 - mu < rates[:, None]
    return bool(np.count_nonzero(rates * (plateaus @ likelihood.mass) >= PLATEAU_FLIPS) >= 2)


def rival_gain(labels: Labelled, mass: Array, params: Array) -> float:
    """Return what squares and products of the covariates add to the log-likelihood of a fit.

    Each coefficient is penalised by the half that it would gain by chance.
    """
    rows = np.flatnonzero(mass)
    mu = labels.probabilities(labels.predictor(params))[0][:, rows]
    base = np.linalg.pinv(contrasts(labels.nclasses)) @ np.log(mu.clip(1e-12))
    most = min(MOST_TERMS, len(rows) // ROWS_PER_TERM) // len(base)
    linear, products = _terms(labels.problem.covariates[rows], base, most)
    plain, rival = (
        Extended(labels.classes[rows], mass[rows], base, terms)
        for terms in (linear, np.hstack([linear, products]))
    )
    return rival.gain() - plain.gain() - RIVAL_PENALTY


def _terms(covariates: Matrix, base: Array, most: int) -> tuple[Array, Array]:
    """Return linear terms, and at most `most` bent ones: steps, squares, and products of all
    columns or of each with the predictors.
    """  # noqa: D205
    varied, predictors = np.less(*column_ranges(covariates)), _standardised(base.T)
    are_few = varied.sum() * (len(base) + 2) <= most
    columns = _standardised(dense(covariates[:, varied])) if are_few else predictors
    # A skewed column's effect mostly levels off along its long tail, which a logarithm follows.
    skewed = np.abs(skews := np.mean(columns**2 * columns, axis=0)) > 1
    turned = columns[:, skewed] * np.sign(skews[skewed])
    turned -= turned.min(axis=0)
    bent = columns.copy()
    bent[:, skewed] = np.log(turned + np.median(turned, axis=0) + turned.mean(axis=0) / 10)
    first, second = np.triu_indices(columns.shape[1])
    if len(first) + skewed.sum() <= most:
        products = [bent[:, first] * bent[:, second]]
    else:
        products = [bent**2, (bent[:, :, None] * predictors[:, None]).reshape(len(bent), -1)]
    # None of something, such as a dose, often differs from a little by a step.
    least = columns == columns.min(axis=0)
    between = ~least & (columns < columns.max(axis=0))
    steps = least[:, (least.sum(axis=0) >= ROWS_PER_TERM) & between.any(axis=0)]
    linear = np.column_stack([np.ones(len(columns)), columns])
    return linear, np.hstack([steps, bent[:, skewed], *products])[:, : max(most, 1)]


def _standardised(values: Array) -> Array:
    values = values[:, np.ptp(values, axis=0) > 0]
    values = values / np.abs(values).max(axis=0)
    return (values - values.mean(axis=0)) / values.std(axis=0)


class Extended(Softmax):
    """A multinomial logit in some terms, on top of fixed predictors."""

    is_rough = True

    def __init__(self, classes: Array, mass: Array, base: Array, terms: Array) -> None:
        super().__init__(classes, len(base) + 1, mass)
        self.base, self.design = base, Design(terms @ Design(terms).root(mass))
        self.ridge = np.zeros((len(base) * self.design.ncols,) * 2)

    def gain(self) -> float:
        """Return the rise in the log-likelihood from the terms, less a half for each."""
        ones, params = np.ones(self.nobs), np.zeros(len(self.ridge))
        before = self.mass @ self.loss(params)
        for _ in range(RIVAL_STEPS):
            params = self.solve(ones, params)
        return (before - self.mass @ self.loss(params) - len(params)) / 2

    def predictor(self, params: Array) -> Array:
        return self.base + params.reshape(len(self.base), -1) @ self.design.exog.T

    def gradient(self, scores: Array) -> Array:
        return (scores @ self.design.exog).ravel()

    def factor(self, curvature: Array, mass: float) -> Array:
        return information_root(np.block([list(map(self.design.gram, row)) for row in curvature]))
