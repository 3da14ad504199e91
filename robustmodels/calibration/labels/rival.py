"""What flips must show before they are believed unasked.

A floor or a ceiling in a class's probability is equally a missing term, and in real data it nearly
always is one.
"""

from itertools import combinations_with_replacement, product

import numpy as np

from robustmodels.arrays import Array, Matrix
from robustmodels.backends.design import Design
from robustmodels.backends.storage import column_ranges, dense
from robustmodels.calibration.labels.scoring import FlipModel, Point
from robustmodels.core.labelled import Labelled
from robustmodels.models.softmax import Softmax, information_of, information_root

# A rate shows only on a plateau: rows whose other classes are less likely than a flip. Two classes
# must each expect this many flips there, since one side alone is a baseline risk.
PLATEAU_FLIPS = 1.0
# This many labels, and this share more, are outliers and no pattern; they pay a penalty in
# place of meeting the rival.
FEW_LABELS, FEW_SHARE, LONE_PENALTY = 2.5, 1e-4, 3.0
# The rival has at most this many coefficients, and this many rows for each.
MOST_TERMS, ROWS_PER_TERM = 100, 10
# Its fit stops after so many steps, or this near its least deviance.
RIVAL_STEPS, RIVAL_TOLERANCE = 30, 2.0
# A few gross labels lend any bent model more than chance does, so it pays this much besides.
RIVAL_PENALTY = 1.5


def is_lone(model: FlipModel, point: Point) -> bool:
    """Whether a model flips so few labels that they are outliers on any reading."""
    mass = model.likelihood.mass
    return mass @ (1 - point.clean) < FEW_LABELS + FEW_SHARE * mass.sum()


def is_evident(model: FlipModel, point: Point) -> bool:
    """Whether the rates of a fitted model rest on a band of the surest rows, or on plateaus."""
    labels, likelihood = model.labels, model.likelihood
    if likelihood.flips[0].rows is not None:
        return True
    mu = labels.probabilities(labels.predictor(point.params))[0]
    rates = -np.diagonal(likelihood.matrices, axis1=1, axis2=2).T @ point.rates
    plateaus = 1 - mu < rates[:, None]
    return bool(np.count_nonzero(rates * (plateaus @ likelihood.mass) >= PLATEAU_FLIPS) >= 2)


def rival_gain(labels: Labelled, mass: Array, params: Array) -> float:
    """Return what squares and products of the covariates add to the log-likelihood of a fit.

    Each coefficient is penalised by the half that it would gain by chance.
    """
    rows = np.flatnonzero(mass)
    logs = np.log(labels.probabilities(labels.predictor(params))[0][:, rows].clip(1e-12))
    most = max(min(MOST_TERMS, len(rows) // ROWS_PER_TERM) // (len(logs) - 1), 1)
    terms, nlinear = _terms(labels.problem.covariates[rows], logs, most)
    plain, rival = (
        Extended(labels.classes[rows], mass[rows], logs[1:] - logs[0], each)
        for each in (terms[:nlinear], terms)
    )
    return rival.gain() - plain.gain() - RIVAL_PENALTY


def _terms(covariates: Matrix, logs: Array, most: int) -> tuple[Array, int]:
    """Return the terms, each as a row, and how many are linear. At most `most` bent ones follow.

    These are steps, squares, and products of all columns or of each with the predictors, which are
    the principal components of the log-odds.
    """
    odds = logs - logs.mean(axis=0)
    axes = np.linalg.eigh(np.cov(odds))[1][:, :0:-1]
    predictors = _standardised(axes[:, :most].T @ odds)
    varied = np.less(*column_ranges(covariates))
    are_few = varied.sum() * (len(logs) + 1) <= most
    columns = _standardised(dense(covariates[:, varied]).T) if are_few else predictors
    if len(columns) * (len(columns) + 1) // 2 <= most:
        factors = list(combinations_with_replacement(columns, 2))
    else:
        factors = [*zip(columns, columns, strict=True), *product(columns, predictors)]
    # None of something, such as a dose, often differs from a little by a step.
    least = columns == columns.min(axis=1, keepdims=True)
    between = ~least & (columns < columns.max(axis=1, keepdims=True))
    steps = least[(least.sum(axis=1) >= ROWS_PER_TERM) & between.any(axis=1)]
    factors = [(1.0, each) for each in (1.0, *columns, *steps)] + factors
    terms = np.empty((min(len(factors), 1 + len(columns) + most), logs.shape[1]))
    for term, pair in zip(terms, factors, strict=False):
        np.multiply(*pair, out=term)
    return terms, 1 + len(columns)


def _standardised(values: Array) -> Array:
    values = np.ascontiguousarray(values)
    values = values[np.ptp(values, axis=1) > 0]
    values /= np.abs(values).max(axis=1, keepdims=True)
    values -= values.mean(axis=1, keepdims=True)
    return values / values.std(axis=1, keepdims=True)


class Extended(Softmax):
    """A multinomial logit in some terms, each a row, on top of fixed predictors."""

    def __init__(self, classes: Array, mass: Array, base: Array, terms: Array) -> None:
        super().__init__(classes.astype(np.intp), len(base) + 1, mass)
        # Terms that others repeat, such as the square of a dummy, are left out.
        repeated = Design(terms.T).aliased
        self.base, self.design = base, Design((terms[~repeated] if repeated.any() else terms).T)
        self.ridge = np.zeros((len(base) * self.design.ncols,) * 2)

    def gain(self) -> float:
        """Return the rise in the log-likelihood from the terms, less a half for each."""
        fitted = self.descend(np.ones(self.nobs), None, RIVAL_STEPS, RIVAL_TOLERANCE)
        return (fitted.fall - len(fitted.params)) / 2

    def predictor(self, params: Array) -> Array:
        return self.base + params.reshape(len(self.base), -1) @ self.design.exog.T

    def gradient(self, scores: Array) -> Array:
        return (scores @ self.design.exog).ravel()

    def factor(self, curvature: Array, mass: float) -> Array:
        return information_root(information_of(self.design, curvature, self.nclasses, None))
