"""A linear mixed model as a problem, and the two regressions by which it is judged."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from robustmodels.arrays import Array, common_value, quantile, weighted_sum
from robustmodels.backends.design import Design
from robustmodels.backends.effects import renumbered
from robustmodels.backends.random_effects import EffectDesign, Effects
from robustmodels.core.driver import Status
from robustmodels.core.equations import SOLE_SUPPORT, Linearisation
from robustmodels.core.fit import Fit, RobustDistance
from robustmodels.core.problem import no_distance
from robustmodels.data.grouping import Grouping, MixedData
from robustmodels.models.mixed.likelihood import MOST_RATIO, Solution, Weighted
from robustmodels.models.mixed.scoring import maximise
from robustmodels.models.regression import Regression

# A larger group is sampled in parts of this many rows, so that a sample holds many groups.
UNIT_ROWS = 25
# A fall in the deviance is a squared step in standard errors. One of the second figure for each
# level is a change of about 5% in a variance.
SETTLED, ROUGH_FALL = 1e-9, 1e-3


@dataclass(frozen=True, kw_only=True)
class GroupedFit(Fit):
    """A fit of a mixed model. The rows of an outlying group have weight zero.

    Attributes
    ----------
    ratios : ndarray or None
        Θ, or a value near it.
    groups : list of ndarray
        For each grouping, one for a level that is kept, and zero for an outlying one.
    """

    ratios: Array | None
    groups: list[Array]


class Mixed(Regression):
    """A linear regression with random effects, fitted by REML.

    The search needs only a robust β, so it sees the regression without the effects.

    Attributes
    ----------
    declared : list of Grouping
        The groupings as they were read, finest first, which `take` leaves alone.
    effects : EffectDesign
        The same with each term's columns made orthonormal, so that no unit or origin matters.
    bases : list of ndarray
        For each grouping, the matrix that takes its effects back to the declared columns.
    free : ndarray
        Marks the entries of Θ that are estimated.
    spans : list of slice
        Each grouping's place in Θ.
    """

    has_random_effects = True

    def __init__(self, data: MixedData) -> None:
        super().__init__(data.fixed)
        self.declared = sorted(data.groupings, key=lambda each: -len(each.levels))
        with np.errstate(over="ignore"):  # A gross value's square.
            self.bases = [_orthonormal(grouping) for grouping in self.declared]
        pairs = zip(self.declared, self.bases, strict=True)
        self.effects = EffectDesign(
            [Effects(each.codes, each.exog @ basis) for each, basis in pairs]
        )
        self.free = block_diag(*(np.equal.outer(g.terms, g.terms) for g in self.declared))
        ends = np.cumsum([0, *map(len, self.bases)])
        self.spans = [slice(*pair) for pair in pairwise(ends)]
        self.units = _units(self.declared[0].codes)
        self._check_groupings()

    @property
    def untied(self) -> Array:
        """Mark the rows that lack a common response, whose ties say nothing about spread."""
        return self.endog != common_value(np.sort(self.endog))

    def reml(self, weights: Array, ratios: Array | None = None, rough: bool = False) -> Solution:
        """Fit the weighted rows, from Θ = `ratios`; if `rough`, only well enough to judge them."""
        tol = ROUGH_FALL * min(levels for levels, _ in self.effects.shapes) if rough else SETTLED
        return maximise(Weighted(self, weights), ratios, tol)

    def rows_of(self, marks: list[Array]) -> Array:
        """Mark the rows that lie in a marked level of any grouping."""
        pairs = zip(marks, self.effects.groupings, strict=True)
        return np.any([each[grouping.codes] for each, grouping in pairs], axis=0)

    def least_noise(self, params: Array) -> float:
        """Return the variance under which noise is lost in rounding, or beside the effects."""
        sizes = np.abs(self.residuals(params)[0])[self.untied]
        typical = quantile(sizes, 0.5) if len(sizes) else 0.0
        return max(self.rounding_scale(params), typical**2 / MOST_RATIO)

    def solve(self, weights: Array, start: Array | None = None) -> Array:
        return super().solve(weights, start) if self.is_rough else self.reml(weights).params

    def take(self, rows: Array) -> Self:
        part = super().take(rows)
        part.effects = EffectDesign(
            [Effects(renumbered(codes[rows]), exog[rows]) for codes, exog in self.effects.groupings]
        )
        part.units = None if self.units is None else renumbered(self.units[rows])
        return part

    def classical(self) -> GroupedFit:
        solution = self.reml(ones := np.ones(self.nobs))
        return GroupedFit(
            params=solution.params,
            weights=ones,
            status=Status.CONVERGED,
            history=[],
            ratios=solution.ratios,
            groups=[np.ones(len(grouping.levels)) for grouping in self.declared],
        )

    def _check_groupings(self) -> None:
        """Refuse a variance that no amount of such data would determine."""
        for k, grouping in enumerate(self.declared):
            name, levels, width = grouping.name, len(grouping.levels), len(grouping.names)
            if levels < 2:
                raise ValueError(f"{name!r} has a single group; a variance needs at least two")
            if levels == self.nobs:
                raise ValueError(
                    f"{name!r} has one row per group, so its effects cannot be told from the "
                    "noise; leave its term out"
                )
            if np.bincount(grouping.codes).max() <= width:
                raise ValueError(
                    f"no group of {name!r} has more rows than its {width} random effects, so "
                    "they cannot be told from the noise; leave a random slope out"
                )
            for other in self.declared[:k]:
                if len(other.levels) == levels and set(other.names) & set(grouping.names):  # noqa: SIM102
                    if len(np.unique(other.codes * levels + grouping.codes)) == levels:
                        raise ValueError(
                            f"{other.name!r} and {name!r} form the same groups; leave one out"
                        )
            if levels <= self.design.ncols:
                self._check_not_fixed(grouping)

    def _check_not_fixed(self, grouping: Grouping) -> None:
        root = self.design.root(np.ones(self.nobs))
        for name, column in zip(grouping.names, grouping.exog.T, strict=True):
            sums = np.array([np.bincount(grouping.codes, column * x) for x in self.design.exog.T])
            if np.sum((root.T @ sums) ** 2) > (1 - SOLE_SUPPORT) * (column @ column):
                raise ValueError(
                    f"the fixed effects already give each group of {grouping.name!r} its own "
                    f"{name!r}; keep either the fixed term or the random one"
                )


class Conditional(Regression):
    """A mixed model's rows, each judged against the other rows of its groups.

    A refit estimates the effects anew. Everything else takes those of a first fit as an offset.

    Parameters
    ----------
    mixed : Mixed
    effects : ndarray
        The sum of each row's random effects in the first fit.
    trusted : ndarray
        Marks the rows that it fits.
    ratios : ndarray
        Its Θ.
    """

    def __init__(self, mixed: Mixed, effects: Array, trusted: Array, ratios: Array) -> None:
        vars(self).update(vars(mixed), offset=mixed.offset + effects)
        self.mixed, self.trusted, self.ratios = mixed, trusted, ratios

    def mend_start(
        self, params: Array, fits: Callable[[Array], Array], high_leverage: Array
    ) -> tuple[Array, Array]:
        return params, (self.trusted | fits(params)) & ~high_leverage

    def refit(self, weights: Array, params: Array, last: Linearisation | None) -> Linearisation:
        fit = self.mixed.reml(weights, last.work if last else self.ratios, rough=True)
        used = min(weighted_sum(weights, fit.leverage), weights.sum() - 1e-3)
        step = np.linalg.lstsq(fit.root, fit.params - params)[0]
        return Linearisation(
            fit.params,
            weights,
            fit.residuals * np.sqrt(self.size),
            # Left out, or a rejected row would lower its own fitted value, and so its own scale.
            self.endog - fit.residuals / np.maximum(1 - weights * fit.leverage, SOLE_SUPPORT),
            fit.leverage,
            used=used,
            least=last.least if last else self.mixed.least_noise(fit.params),
            travel=step @ step / max(len(step), 1),
            # The residuals hold this share of the sum of squares, and the effects the rest.
            slack=(weights.sum() - used) / fit.rows.df,
            work=fit.ratios,
        )


class BetweenGroups(Regression):
    """Standardised effects, one row per group, on the columns that vary between the groups."""

    checks_covariates = False

    def __init__(self, mixed: Mixed, endog: Array, exog: Array) -> None:
        super().__init__(replace(mixed.data, endog=endog, exog=exog, offset=None, var_weights=None))

    def robust_distance(self, rng: np.random.Generator) -> RobustDistance:
        return no_distance  # The columns are mixtures, in which a dummy would pass for a cluster.


def _orthonormal(grouping: Grouping) -> Array:
    """Return the matrix that centres and scales each term's columns, whatever their gross rows."""
    whole = Design(grouping.exog)
    if whole.aliased.any():
        raise ValueError(
            f"the random effect {grouping.names[whole.aliased.argmax()]!r} of {grouping.name!r} "
            "is a combination of its others; leave it out, or write 0 + in a further term"
        )
    weights = whole.equilibrium()
    terms = [Design(grouping.exog[:, grouping.terms == k]) for k in np.unique(grouping.terms)]
    return block_diag(*(term.root(weights / weights.sum()) for term in terms))


def _units(codes: Array) -> Array:
    """Give each group a number, dealing the rows of a large one into several parts."""
    parts, order = -(-np.bincount(codes) // UNIT_ROWS), np.argsort(codes, kind="stable")
    turns = np.empty_like(order)
    turns[order] = np.arange(len(codes))
    return (parts.cumsum() - parts)[codes] + turns % parts[codes]
