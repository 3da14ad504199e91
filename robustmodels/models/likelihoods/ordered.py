"""statsmodels' ``OrderedModel``: P(y ≤ k) = F(cutₖ - η).

The parameters are the slopes, the first cut, and the logarithms of the steps between cuts.
"""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from robustmodels.arrays import Array, PerRow
from robustmodels.backends.design import Design
from robustmodels.data import RegressionData
from robustmodels.models.likelihoods.latent import read_latent
from robustmodels.models.likelihoods.outcome import Jet, Outcome, Part, Slopes

# The log-odds that a category off the scale is a missing code, before the covariates are heard:
# this much if it is customary or over two lengths of the scale away, and otherwise as much against.
CODE_LOG_ODDS = 3.0
# Surveys code "don't know" and "refused" so, or below zero. With fewer rows, the gap may be chance.
CUSTOMARY_CODES, LEAST_CODED = (8, 9), 5


class Ordered(Outcome):
    """`y` numbers the categories. An unlikely one is no error, so residuals mark only codes."""

    predictions = {"prob": "logit", "cumprob": "logit", "cum": "logit", "linpred": "identity"}
    takes = ("offset",)
    trusts_response = True

    def __init__(self, model: Any, data: RegressionData) -> None:
        assert data.classes is not None
        counts = np.bincount(data.endog.astype(int), minlength=len(data.classes))
        if not counts.all():
            raise ValueError(
                f"the category {data.classes[counts.argmin()]!r} of {data.response_name!r} has no "
                "rows; drop it with remove_unused_categories(), or merge it with a neighbour"
            )
        if len(counts) < 2:
            raise ValueError(f"the response {data.response_name!r} has only one category")
        ncols = data.exog.shape[1]
        self.names, self.latent = list(map(str, model.exog_names)), read_latent(model.distr)
        self.parts, self.at = [Part(slice(ncols), slice(ncols), 0.0)], slice(ncols, None)
        self.facts = {"Link": self.latent.name, "Thresholds": "first, then log steps"}
        self.shares = counts.cumsum()[:-1] / counts.sum()
        self.codes = _missing_codes(data, counts)

    def spaced(self, y: Array) -> Array:
        return y + 100 * len(self.codes) * self.codes[y.astype(np.intp)]

    def first_guess(self, params: Array) -> Array:
        cuts = self.latent.distr.ppf(self.shares)
        return np.r_[params[: self.at.start], cuts[0], np.log(np.diff(cuts))]

    def predictors(self, params: Array, X: Array, offset: PerRow) -> list[Any]:
        cuts = np.cumsum(np.r_[params[self.at][0], np.exp(params[self.at][1:])])
        return [*super().predictors(params, X, offset), np.r_[-np.inf, cuts, np.inf]]

    def slopes(self, params: Array, y: Array, X: Array) -> Slopes:
        """Add two predictors: the cuts below and above a row's category."""
        steps, category = np.r_[1, np.exp(params[self.at][1:])], y.astype(np.intp)
        table = np.pad(np.tri(len(steps)) * steps, [(1, 1), (0, 0)])
        below, above = table.take(category, 0), table.take(category + 1, 0)
        return [*super().slopes(params, y, X), (self.at, below), (self.at, above)]

    def loglike(self, y: Array, *eta: Any) -> Array:
        return self._log_mass(*self._ends(y, *eta))

    def derivatives(self, y: Array, *eta: Any) -> Jet:
        low, high = self._ends(y, *eta)
        value, ones = self._log_mass(low, high), np.ones(len(y))
        below, below_twice = self.latent.log_tail_slopes(low, -ones, value)
        above, above_twice = self.latent.log_tail_slopes(high, ones, value)
        cross = -below * above
        lower, upper = -(below_twice + cross), -(above_twice + cross)
        second = [
            [-(lower + upper), lower, upper],
            [lower, below_twice, cross],
            [upper, cross, above_twice],
        ]
        return Jet(value, np.array([-(below + above), below, above]), np.array(second))

    def residuals(self, y: Array, *eta: Any) -> Array:
        return np.array([0, np.inf, -np.inf])[self.codes[y.astype(np.intp)]]

    def observed(self, y: Array) -> PerRow:
        return np.nan

    def predict(self, which: str, values: Array, *eta: Any) -> Array:
        if which == "linpred":
            return eta[0]
        ends = eta[1] - eta[0][:, None]
        if which == "prob":
            masses = np.exp(self._log_mass(ends[:, :-1], ends[:, 1:]))
            return np.where(np.isnan(eta[0])[:, None], np.nan, masses)
        return self.latent.distr.cdf(ends[:, 1:])

    def mean(self, *eta: Any) -> Array:
        """Return the expected position on the scale."""
        return self.predict("prob", self.codes, *eta) @ np.arange(len(self.codes))

    def _ends(self, y: Array, eta: Array, cuts: Array) -> tuple[Array, Array]:
        category = y.astype(np.intp)
        return cuts[category] - eta, cuts[category + 1] - eta

    def _log_mass(self, low: Array, high: Array) -> Array:
        """Return log(F(high) - F(low)), from the nearer tail so that it does not cancel."""
        sign = np.where(low + high < 0, 1.0, -1.0)
        ends = self.latent.log_tail(low, sign), self.latent.log_tail(high, sign)
        outer = np.maximum(*ends)
        return outer + np.log(-np.expm1(np.fmin(np.minimum(*ends) - outer, 0)))


def _missing_codes(data: RegressionData, counts: Array) -> Array:
    """Mark, by their side, the categories such as 9 or -99 that are no part of a numbered scale.

    The rows of a real category lie beyond those at the scale's end, and a code's lie anywhere.
    """
    sides, scale = np.zeros(len(counts), int), _scale(np.array(data.classes), counts)
    if len(scale) in (1, len(counts)):
        return sides
    labels, category = np.array(data.classes, float), data.endog.astype(int)
    # As ranks, since the covariates may hold codes of their own.
    design = Design(np.c_[np.ones(len(category)), rankdata(data.exog, axis=0)])
    weights = np.isin(category, scale) * design.equilibrium()
    root = design.root(weights)
    index = design.exog @ (root @ (root.T @ ((weights * category) @ design.exog)))
    # As ranks, which have the mean 1/2 and the variance 1/12 whatever the covariates hold.
    means = np.bincount(category, rankdata(index) - 0.5) / (counts * len(index))
    for side, end in [(-1, scale[0]), (1, scale[-1])]:
        # From the outside in, since a real category clears those that lie nearer.
        for k in range(0 if side < 0 else len(counts) - 1, end, -side):
            evidence = 6 * counts[k] * ((means[k] - means[end]) ** 2 - (means[k] - 0.5) ** 2)
            is_far = abs(labels[k] - labels[end]) > 2 * np.ptp(labels[scale])
            is_customary = labels[k] in CUSTOMARY_CODES or labels[k] < 0 <= labels[end]
            is_likely = is_far or (is_customary and counts[k] >= LEAST_CODED)
            if evidence + (CODE_LOG_ODDS if is_likely else -CODE_LOG_ODDS) <= 0:
                break
            sides[k] = side
    return sides


def _scale(labels: Array, counts: Array) -> Array:
    """Find the evenly numbered categories that hold most of the rows; failing that, give all."""
    if labels.dtype.kind in "iuf" and (steps := np.diff(labels.astype(float))).min() > 0:
        runs = np.append(0, np.cumsum(steps > 1.5 * steps.min()))
        sizes = np.bincount(runs, counts)
        if 2 * sizes.max() > counts.sum():
            return np.flatnonzero(runs == sizes.argmax())
    return np.arange(len(labels))
