"""Judge each row by a fit that never saw it, since a flexible model can memorise an outlier."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_scalar
from sklearn.utils.validation import has_fit_parameter

from robustmodels.arrays import Array, counted, mean_of
from robustmodels.core.driver import Control, alternate
from robustmodels.core.fit import Fit
from robustmodels.sklearn.base import Sample
from robustmodels.weighting import Weighting

# The folds are refitted only if this share of the weight has moved, and this share of all that
# has been taken away. Smaller changes are the estimator's own noise.
LEAST_CHANGE, LEAST_RELATIVE_CHANGE = 0.002, 0.15
# Chances this near 0 or 1 are rounded, so that clean data gets the estimator's own plain fit.
SNAP = 0.15

Judge = Callable[[Array], Fit]
# For each fold, the rows to train on and the rows to predict.
Splits = list[tuple[Array, Array]]


@dataclass(frozen=True)
class Round:
    """The verdict on the rows that these weights lead to, reached only if it is needed."""

    weights: Array
    judge: Judge

    @cached_property
    def verdict(self) -> Fit:
        """Refit under the weights, and judge every row by its held-out prediction."""
        fit = self.judge(self.weights)
        return replace(fit, weights=((fit.weights - SNAP) / (1 - 2 * SNAP)).clip(0, 1))


class HeldOut:
    """Both halves of the alternation. A row's loss is its chance of being contaminated.

    Parameters
    ----------
    judge : callable
        Given weights, predicts every row from a fit to the others, and returns the calibrated fit
        of the small problem that sets those predictions against the responses.
    """

    def __init__(self, judge: Judge, counts: Array | None) -> None:
        self.judge, self.counts = judge, counts

    def run(self, weights: Array, rounds: int) -> Fit:
        """Alternate from these weights, for at most so many rounds of refits."""
        control = Control(rounds, LEAST_CHANGE)
        run = alternate(self, self, Round(weights, self.judge), control, "calibration")
        return replace(self._verdict, history=run.history)

    def loss(self, state: Round) -> Array:
        self._verdict = state.verdict
        return 1 - state.verdict.weights

    def reweight(self, losses: Array, counts: Array | None, last: Weighting | None) -> Weighting:
        return Weighting(1 - losses)

    def solve(self, weights: Array, start: Round) -> Round:
        refit = Round(weights, self.judge)
        least = max(LEAST_CHANGE, LEAST_RELATIVE_CHANGE * start.verdict.contamination)
        return refit if self.change(start, refit) > least else start

    def change(self, old: Round, new: Round) -> float:
        return mean_of(np.abs(new.weights - old.weights), self.counts)


class Folds:
    """Any estimator that takes `sample_weight`, with its data dealt into folds."""

    def __init__(
        self, estimator: Any, X: Any, y: Array, sample: Sample, cv: Any, seed: int
    ) -> None:
        self.estimator, self.keyword = estimator, _weight_keyword(estimator)
        self.X = X if isinstance(sample.rows, slice) else _safe_indexing(X, sample.rows)
        self.y, self.sample_weight = y[sample.rows], sample.weights
        if len(self.y) < 2:
            raise ValueError("held-out folds need two rows or more; got 1 sample")
        self.cv, self.seed = cv, seed
        self.given = None if isinstance(cv, Integral) else _given_splits(cv, X, y, sample)

    def fit(self, weights: Array) -> Any:
        """Fit a copy of the estimator to the rows that have some weight."""
        rows, weights = np.flatnonzero(weights), counted(weights, self.sample_weight)
        # Some estimators take a slower path, or another random stream, when given any weights.
        options = {} if np.all(weights[rows] == 1) else {self.keyword: weights[rows]}
        return clone(self.estimator).fit(_safe_indexing(self.X, rows), self.y[rows], **options)

    def held_out(
        self, weights: Array, predict: Callable[[Any, Any], Array], deal: int = 0
    ) -> Array:
        """Apply `predict(fitted, X)` to each fold, with the estimator fitted to the others.

        Each value of `deal` deals the rows out differently, unless the user gave the folds.
        """
        parts, splits = [], self.given or self._dealt(self.seed + deal)
        for train, test in splits:
            seen = np.zeros(len(weights))
            seen[train] = weights[train]
            parts.append(predict(self.fit(seen), _safe_indexing(self.X, test)))
        order = np.concatenate([test for _, test in splits])
        return np.concatenate(parts, dtype=float)[np.argsort(order)]

    def _dealt(self, seed: int) -> Splits:
        """Deal the rows out in order of response, so each fold has its share of every kind."""
        check_scalar(self.cv, "cv", Integral, min_val=2)
        shuffled = np.random.default_rng(seed).permutation(len(self.y))
        ranks = np.argsort(shuffled[np.argsort(self.y[shuffled], kind="stable")])
        return list(PredefinedSplit(ranks % self.cv).split())


def _given_splits(cv: Any, X: Any, y: Array, sample: Sample) -> Splits:
    """Restate the user's splits in terms of the rows that have some weight."""
    used = np.arange(sample.supplied)[sample.rows]
    splits = [
        (np.flatnonzero(np.isin(used, train)), np.flatnonzero(np.isin(used, test)))
        for train, test in check_cv(cv).split(X, y)
    ]
    if not np.array_equal(np.sort(np.concatenate([test for _, test in splits])), range(len(used))):
        raise ValueError("cv must hold out every row exactly once, as KFold does")
    return [(train, test) for train, test in splits if len(test)]


def _weight_keyword(estimator: Any) -> str:
    """Name the argument of `fit` that takes the weights; a pipeline's go to its last step."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    if not has_fit_parameter(estimator, "sample_weight"):
        raise TypeError(
            f"{type(estimator).__name__}.fit takes no sample_weight, so rows cannot be "
            "down-weighted. Wrap an estimator that does, such as gradient boosting."
        )
    return "sample_weight"
