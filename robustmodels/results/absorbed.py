"""The results of a regression with absorbed effects."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, weighted_sum
from robustmodels.core.fit import InferredFit
from robustmodels.core.problem import TRACE_WEIGHT
from robustmodels.data.columns import abridged
from robustmodels.data.panel import Grouping
from robustmodels.data.variables import Variables
from robustmodels.inference import column_space
from robustmodels.inference.influence import RowInfluence
from robustmodels.inference.predictors import AbsorbedPredictor, family_means
from robustmodels.models.absorbed import Absorbed
from robustmodels.models.regression import Regression
from robustmodels.results.base import Unavailable
from robustmodels.results.regression import RegressionResults
from robustmodels.results.text.summary import number

# Where no cluster has this much leverage, the jackknife would change nothing.
NEGLIGIBLE_LEVERAGE = 0.002
REASONS = {"singleton": "alone in a level", "all zero": "in a level whose responses are all zero"}


class AbsorbedResults(RegressionResults):
    """A regression with absorbed effects. `params` holds the slopes, and `fixef` the effects.

    `predict` gives NaN for a level that the fit did not use.
    """

    _title = "Robust Regression Results, with Absorbed Effects"
    _weighs_new_rows = False

    get_prediction: Any = Unavailable(
        "absorbed effects have no standard errors, so no intervals; use predict()"
    )
    means: Any = Unavailable(
        "absorbed effects have no standard errors, so no means; use pairwise()"
    )
    plot_means: Any = means
    get_margeff: Any = Unavailable("get_margeff does not apply to absorbed effects; use effects()")
    # A row is judged with the other rows of its levels, and two fits may absorb different effects.
    weights_for: Any = Unavailable(
        "weights_for does not apply to absorbed effects; refit with the new rows"
    )
    compare_f_test: Any = Unavailable(
        "compare_f_test does not apply to absorbed effects; use f_test"
    )

    def fixef(self) -> dict[str, pd.Series]:
        """Return each factor's effects, by level.

        The formula's first factor holds the intercept, and the first level of each other is zero.
        """
        effects, (first, *others) = self._effects, self._groupings
        origins = {grouping.name: effects[grouping.name][0] for grouping in others}
        origins[first.name] = -sum(origins.values())
        return {
            g.name: pd.Series(effects[g.name] - origins[g.name], g.levels, name="effect")
            for g in self._groupings
        }

    @cached_property
    def outlying_groups(self) -> pd.DataFrame:
        """The levels whose rows are all down-weighted, with their ``factor`` and ``rows``."""
        found = []
        for grouping in self._groupings:
            lost = np.bincount(grouping.codes, self.fit_.kept) == 0
            columns = {"factor": grouping.name, "rows": np.bincount(grouping.codes)[lost]}
            found.append(pd.DataFrame(columns, grouping.levels[lost].to_flat_index()))
        return pd.concat([frame for frame in found if len(frame)] or found[:1]).rename_axis("level")

    @property
    def dropped(self) -> pd.Series:
        """Why each row that the effects would fit exactly was dropped: singleton, or all zero."""
        dropped = self._absorbed.panel.dropped
        reasons = [pd.Series(reason, rows, object) for reason, rows in dropped.items()]
        return pd.concat(reasons or [pd.Series(dtype=object)]).rename("reason")

    @property
    def df_resid(self) -> float:
        """The sum of the weights, less the number of slopes and of effects."""
        if isinstance(self.fit_, InferredFit):
            return self.fit_.df_resid
        return self.nobs - self.df_model - self._absorbed.effects.rank(np.ones(self.problem.nobs))

    @property
    def df_model(self) -> int:
        """The number of estimable slopes."""
        return int(np.sum(~self._absorbed.absorbed))

    @cached_property
    def rsquared(self) -> float:
        """The share of the weighted deviance that the slopes and the effects explain."""
        null = Regression(replace(self._absorbed.data, exog=np.ones((self.problem.nobs, 1))))
        return column_space.deviance_explained(null, self._family, self._mean, self._row_weights)

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, less what as many useless columns and effects would explain."""
        return 1 - (1 - self.rsquared) * (self.fit_.weights.sum() - 1) / self.df_resid

    @cached_property
    def rsquared_within(self) -> float:
        """The share that the slopes explain of the weighted deviance which the effects leave."""
        problem, weights = self._absorbed, self._row_weights
        with np.errstate(all="ignore"):
            null = problem.fit_effects(weights, np.zeros(problem.design.ncols))
            losses = [self._family.loss(problem.endog, e, problem.size) for e in (self._eta, null)]
        left, whole = (weighted_sum(weights, each) for each in losses)
        return 1 - left / whole if whole > 0 else np.nan

    @property
    def _absorbed(self) -> Absorbed:
        return self.problem

    @cached_property
    def _regression(self) -> Any:
        """The regression with its effects held as fitted."""
        problem, fit = self._absorbed, self.fit_
        with np.errstate(all="ignore"):
            eta = fit.eta if fit.calibrated else problem.fit_effects(fit.weights, fit.params)
        return problem.given(fit.params, eta)

    @cached_property
    def _groupings(self) -> list[Grouping]:
        """The factors, in the formula's order."""
        return self._absorbed.panel.groupings

    @cached_property
    def _effects(self) -> dict[str, Array]:
        problem = self._absorbed
        sums = self._eta - problem.offset - problem.uncentred @ self.fit_.params
        effects = problem.effects.regress(np.ones(len(sums)), sums[:, None])[0]
        return {g.name: own[:, 0] for g, own in zip(problem.groupings, effects, strict=True)}

    def _predictor(self) -> AbsorbedPredictor:
        problem = self._absorbed
        curvature = self._family.score_and_curvature(problem.endog, self._eta, problem.size)[1]
        # A trace of weight centres a level that has none.
        mass = (self._row_weights + TRACE_WEIGHT) * curvature
        by_level = problem.effects.regress(mass, problem.uncentred)[0]
        pairs = zip(by_level, problem.effects.codes, strict=True)
        centres = np.sum([centre[codes] for centre, codes in pairs], axis=0)
        return AbsorbedPredictor(
            variables=Variables.of(self._data),
            exog=np.hstack([problem.uncentred, centres]),
            means=partial(family_means, self._family),
            offset=self._eta - (problem.uncentred - centres) @ self.fit_.params,
        )

    def _locate(
        self, exog: Any, offset: Any, exposure: Any, transform: bool = True
    ) -> tuple[Any, Array, pd.Index | None]:
        if exog is not None and not transform:
            raise ValueError("transform=False does not apply: new rows must name their levels")
        rows, eta, index = super()._locate(exog, offset, exposure)
        table = pd.DataFrame(exog) if isinstance(exog, list) else exog
        table = exog.to_frame().T if isinstance(exog, pd.Series) else table
        for grouping in [] if exog is None else self._groupings:
            # A level that the fit did not use has the code -1.
            eta = eta + np.append(self._effects[grouping.name], np.nan)[grouping.locate(table)]
        return rows, eta, index

    def _influence(self, jackknife: bool) -> RowInfluence:
        problem, fit = self._absorbed, self.fit_
        with np.errstate(all="ignore"):
            exog, weights = fit.design, problem.with_events(fit.weights)
            scores, curvature = self._family.score_and_curvature(
                problem.endog, fit.eta, problem.size
            )
            scores, information = np.where(weights > 0, weights * scores, 0), weights * curvature
        own = np.where(weights > 0, weights * fit.leverage, 0)
        groups, spare = self.settings.covariance.groups, 1 - own
        jackknife &= any(np.bincount(way, own).max() > NEGLIGIBLE_LEVERAGE for way in groups)
        for codes in problem.effects.codes:
            spare *= 1 - information / np.bincount(codes, information).clip(1e-300)[codes]
        basis = fit.influence.basis
        return RowInfluence(
            fit.influence._replace(scores=scores).rows(exog),
            basis,
            1 - spare,
            basis.shape[1],
            exog @ basis * np.sqrt(information)[:, None] if jackknife else None,
            self._counted_effects(),
        )

    def _counted_effects(self) -> int:
        """Count the effects as fixest does: those nested in a cluster cost no degree of freedom."""
        effects, clusters = self._absorbed.effects, self.settings.covariance.groups
        return 1 + sum(
            len(sizes) - 1
            for codes, sizes in zip(effects.codes, effects.sizes, strict=True)
            if not any(_is_nested(codes, way) for way in clusters)
        )

    def _inestimable(self) -> Array:
        return np.eye(len(self._names))[:, list(self._marks)]

    def _model_facts(self) -> dict[str, str]:
        facts = super()._model_facts()
        if self.fit_.calibrated:
            name = "Within R-squared" if self._family.is_linear else "Explained within"
            facts[name] = number(self.rsquared_within, ".3f")
        return facts | {f"Levels of {g.name}": str(len(g.levels)) for g in self._groupings}

    def _notes(self) -> list[str]:
        notes = [
            f"Dropped, since the effects would fit {'it' if len(rows) == 1 else 'them'} exactly: "
            f"{len(rows)} row{'s' * (len(rows) > 1)} {REASONS[reason]}. See `dropped`."
            for reason, rows in self._absorbed.panel.dropped.items()
        ]
        for name, lost in self.outlying_groups.groupby("factor", sort=False):
            notes.append(
                f"In {len(lost)} level{'s' * (len(lost) > 1)} of {name}, too few rows agree, so "
                f"all are set aside: {abridged(lost.index.tolist())}. See `outlying_groups`."
            )
        return notes + super()._notes()


def _is_nested(codes: Array, clusters: Array) -> bool:
    cluster_of = np.zeros(codes.max() + 1, clusters.dtype)
    cluster_of[codes] = clusters
    return np.array_equal(cluster_of[codes], clusters)
