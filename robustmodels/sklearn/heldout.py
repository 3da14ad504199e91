"""Cross-fitting: a flexible model can memorise an outlier, so a fit that never saw it judges it."""

from collections.abc import Callable
from dataclasses import replace
from inspect import getfullargspec, unwrap
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, PredefinedSplit, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, check_scalar
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from robustmodels.arrays import Array, counted, mean_of
from robustmodels.core.fit import Fit
from robustmodels.sklearn.base import Sample

# The folds are refitted only if this share of the weight has moved, and this share of all that
# has been taken away. Smaller changes are the estimator's own noise.
LEAST_CHANGE, LEAST_RELATIVE_CHANGE = 0.002, 0.15
# Weights this near 0 or 1 are rounded, so that clean data gets the estimator's own plain fit.
SNAP = 0.15

# Given weights, predicts every row from a fit to the others, and returns the calibrated fit of
# the small problem that sets those predictions against the responses.
Judge = Callable[[Array], Fit]


def cross_fit(judge: Judge, weights: Array, counts: Array | None, rounds: int) -> Fit:
    """Refit and reweight until the weights settle, or for at most so many rounds."""
    for _ in range(rounds):
        fit, last = judge(weights), weights
        weights = ((fit.weights - SNAP) / (1 - 2 * SNAP)).clip(0, 1)
        change = mean_of(np.abs(weights - last), counts)
        if change <= max(LEAST_CHANGE, LEAST_RELATIVE_CHANGE * fit.contamination):
            break
    return replace(fit, weights=weights)


class Folds:
    """Any estimator that takes `sample_weight`, with its data dealt into folds."""

    def __init__(
        self, estimator: Any, X: Any, y: Array, groups: Any, sample: Sample, cv: Any, seed: int
    ) -> None:
        # Under metadata routing the user's requests say where the weights go, if there are any.
        routing = get_config()["enable_metadata_routing"]
        self.is_routed = routing and requests(estimator, "fit", "sample_weight")
        self.keyword = "sample_weight" if self.is_routed else _weight_keyword(estimator)
        self.X = X if isinstance(sample.rows, slice) else _safe_indexing(X, sample.rows)
        self.y, self.sample = y[sample.rows], sample
        if len(self.y) < 2:
            raise ValueError("held-out folds need two rows or more; got 1 sample")
        self.groups = None if groups is None else np.asarray(groups)[sample.rows]
        if isinstance(cv, Integral) and groups is None:
            check_scalar(cv, "cv", Integral, min_val=2)
            # Dealt out in order of response, each fold has its share of every kind of row.
            shuffled = np.random.default_rng(seed).permutation(len(self.y))
            ranks = np.argsort(shuffled[np.argsort(self.y[shuffled], kind="stable")])
            self.splits = list(PredefinedSplit(ranks % cv).split())
            return
        splitter = GroupKFold(cv) if isinstance(cv, Integral) else check_cv(cv)
        # The user's splits count all the rows, and ours only those that have some weight.
        used = np.arange(sample.supplied)[sample.rows]
        splits = [
            (np.flatnonzero(np.isin(used, train)), np.flatnonzero(np.isin(used, test)))
            for train, test in splitter.split(X, y, groups)
        ]
        if not np.array_equal(np.sort(np.hstack([test for _, test in splits])), range(len(used))):
            raise ValueError("cv must hold out every row exactly once, as KFold does")
        self.splits = [(train, test) for train, test in splits if len(test)]

    def fit(self, estimator: Any, weights: Array) -> Any:
        """Fit a copy of the estimator to the rows that have some weight."""
        rows, weights = np.flatnonzero(weights), counted(weights, self.sample.weights)
        # Some estimators take a slower path, or another random stream, when given any weights.
        options = {} if np.all(weights[rows] == 1) else {self.keyword: weights[rows]}
        if self.groups is not None and requests(getattr(estimator, "cv", None), "split", "groups"):
            options["groups"] = self.groups[rows]
        with config_context(enable_metadata_routing=self.is_routed):
            return clone(estimator).fit(_safe_indexing(self.X, rows), self.y[rows], **options)

    def held_out(self, estimator: Any, weights: Array, predict: Callable[..., Array]) -> Array:
        """Apply `predict(fitted, X)` to each fold, with the estimator fitted to the others."""
        parts = []
        for train, test in self.splits:
            seen = np.zeros(len(weights))
            seen[train] = weights[train]
            parts.append(predict(self.fit(estimator, seen), _safe_indexing(self.X, test)))
        order = np.concatenate([test for _, test in self.splits])
        return np.concatenate(parts, dtype=float)[np.argsort(order)]


def requests(consumer: Any, method: str, name: str) -> bool:
    """Tell whether an estimator or a splitter asks for the argument `name` of a method."""
    return bool(get_routing_for_object(consumer).consumes(method, [name]))


def _weight_keyword(estimator: Any) -> str:
    """Name the argument of `fit` that takes the weights; a pipeline's go to its last step."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    members = [part for _, part in getattr(estimator, "estimators", []) if part != "drop"]
    if any(_weight_keyword(member) != "sample_weight" for member in members):
        raise TypeError(
            f"{type(estimator).__name__} passes weights to a pipeline only by metadata routing. "
            "Enable it, and call set_fit_request(sample_weight=True) on the last steps."
        )
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    if not getfullargspec(unwrap(estimator.fit)).varkw:
        raise TypeError(
            f"{type(estimator).__name__}.fit takes no sample_weight, so rows cannot be "
            "down-weighted. Wrap an estimator that does, such as gradient boosting."
        )
    # A search, or a transformation of the target, hands its keywords on to what it holds.
    inner = getattr(estimator, "estimator", getattr(estimator, "regressor", None))
    return "sample_weight" if inner is None else _weight_keyword(inner)
