"""The results of a linear mixed model."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.special import ndtri

from robustmodels.arrays import Array
from robustmodels.data.columns import abridged
from robustmodels.fitting.settings import Settings
from robustmodels.inference.estimates import Estimates
from robustmodels.inference.predictors import Predictor, regression_predictor
from robustmodels.inference.satterthwaite import MixedEstimates, degrees_of_freedom
from robustmodels.models.mixed.likelihood import LEAST_RATIO, MOST_RATIO, spectral
from robustmodels.results import averages
from robustmodels.results.base import labelled
from robustmodels.results.checks import notes
from robustmodels.results.checks.bunching import regression_bunches
from robustmodels.results.coefficients import CoefficientResults, is_same, suspect_columns
from robustmodels.results.plots import diagnostics, drawing
from robustmodels.results.predicting import read_rows
from robustmodels.results.text.paragraph import regression_subject
from robustmodels.results.text.summary import Table, as_line, number

# An eigenvalue of Θ this near its floor is zero.
ZERO_RATIO = 100 * LEAST_RATIO


class MixedResults(CoefficientResults):
    """A robust linear mixed model. `params` and the tests are those of the fixed effects.

    Wrong rows are in `outliers` and wrong groups in `outlying_groups`. Both have `weights` zero.
    `effects` and `means` are those of the fixed part.
    """

    _title = "Robust Mixed Model Results"
    _prefers_t = True

    effects, means, pairwise = averages.effects, averages.means, averages.pairwise
    plot_means = averages.plot_means

    def __init__(self, problem: Any, fit: Any, settings: Settings) -> None:
        super().__init__(problem, fit, settings)
        # The design is too large to copy, and these are all that most results need of it.
        self._fixed = problem.predictor(fit.params)
        self._suspects = suspect_columns(problem, fit)

    @property
    def fe_params(self) -> Any:
        """Another name for `params`."""
        return self.params

    @property
    def bse_fe(self) -> Any:
        """Another name for `bse`."""
        return self.bse

    @cached_property
    def df(self) -> Any:
        """Satterthwaite's degrees of freedom for each coefficient."""
        return self._by_param(np.where(self._estimates.invalid, np.nan, self._satterthwaite))

    @property
    def scale(self) -> float:
        """The variance of the clean rows' noise; 0 for an exact fit."""
        return 0.0 if self.fit_.is_exact else self.fit_.dispersion

    @cached_property
    def cov_re(self) -> pd.DataFrame:
        """The covariance of the random effects, with a diagonal block for each grouping."""
        names = [name for k in range(len(self._covariances)) for name in self._effect_names(k)]
        return pd.DataFrame(block_diag(*self._covariances), names, names)

    @cached_property
    def variance_components(self) -> pd.DataFrame:
        """The variance and standard deviation of each random effect, and of the noise."""
        index = [(each.name, name) for each in self.problem.declared for name in each.names]
        variances = np.append(np.diag(self.cov_re), self.scale)
        return pd.DataFrame(
            {"variance": variances, "std_dev": np.sqrt(variances)},
            pd.MultiIndex.from_tuples([*index, ("Residual", "")], names=["grouping", "effect"]),
        )

    @cached_property
    def random_effects(self) -> dict[Any, pd.Series]:
        """Each group's predicted effects, by its label; zero for an outlying group.

        With several groupings, a key is the pair of the grouping's name and the label.
        """
        declared, found = self.problem.declared, {}
        for k, (grouping, effects) in enumerate(zip(declared, self._effects, strict=True)):
            names = pd.Index(self._effect_names(k))
            for level, values in zip(grouping.levels, effects, strict=True):
                key = level if len(declared) == 1 else (grouping.name, level)
                found[key] = pd.Series(values, names, copy=True)
        return found

    @cached_property
    def outlying_groups(self) -> pd.DataFrame:
        """The groups that were left out whole, worst first, under the data's own labels.

        The columns are the ``grouping``, the number of ``rows`` and their mean ``residual``.
        """
        tables = []
        for grouping, honest in zip(self.problem.declared, self.fit_.groups, strict=True):
            rows = np.bincount(grouping.codes)
            columns = {"grouping": grouping.name, "rows": rows}
            columns |= {"residual": np.bincount(grouping.codes, self._residuals) / rows}
            labels = pd.Index(grouping.levels.to_flat_index(), object, name="group")
            tables.append(pd.DataFrame(columns, labels)[honest < 0.5])
        table = pd.concat(tables)
        return table.sort_values("residual", key=abs, ascending=False)

    @cached_property
    def fittedvalues(self) -> Any:
        """Each row's fitted value, with its groups' effects."""
        return self.predict()

    @cached_property
    def resid(self) -> Any:
        """The response less `fittedvalues`."""
        return self._by_row(self._residuals.copy())

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        offset: Any = None,
        conditional: bool = True,
    ) -> Any:
        """Predict the mean response.

        Parameters
        ----------
        exog : DataFrame, dict or array_like, optional
            New rows: the formula's variables, or the model's columns. The default is the fitted
            rows. A row with a missing covariate gets NaN.
        transform : bool
            False says that `exog` already holds the fixed part's columns, and no groups.
        offset : float, array_like or str, optional
            One value, one per row, or the name of a column of `exog`.
        conditional : bool
            Whether to add the effects of each row's groups. A group that is unseen, missing or
            outlying adds nothing, nor do the new rows of a ``MixedLM``, which name no group.

        Returns
        -------
        Series or ndarray
        """
        if exog is None:
            if offset is not None:
                raise ValueError("offset describes new rows; pass exog with it")
            return self._by_row((self.fit_.eta if conditional else self._fixed).copy())
        rows, index = read_rows(self, exog, offset, None, transform)
        mean = rows.predictor(self.fit_.params)
        if conditional and transform:
            for grouping, effects in zip(self.problem.declared, self._effects, strict=True):
                mean = mean + grouping.effects_in(exog, effects)
        return labelled(mean, index)

    def plot_residuals(self, ax: Any = None) -> Any:
        """Plot standardised residuals against the fit, on `ax` if given; return the figure."""
        return diagnostics.residuals(self, ax, self.fit_.eta, self._standardised)

    def plot_qq(self, ax: Any = None) -> Any:
        """Plot the residuals against the learned tails, on `ax` if given; return the figure."""
        return diagnostics.quantiles(self, ax, self._standardised)

    def plot_groups(self, ax: Any = None, grouping: str | None = None) -> Any:
        """Plot the groups' mean residuals from the fixed part against normal quantiles.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
        grouping : str, optional
            The default is the one with the most groups.

        Returns
        -------
        matplotlib.figure.Figure
        """
        names = [each.name for each in self.problem.declared]
        if grouping not in (None, *names):
            raise ValueError(f"there is no grouping {grouping!r}; there are {abridged(names)}")
        k = names.index(grouping) if grouping else 0
        declared, kept = self.problem.declared[k], self.fit_.groups[k] >= 0.5
        # A mean leaves out the wrong rows, unless the group has no others.
        codes, weights = declared.codes, self.fit_.weights
        weights = np.where(np.bincount(codes, weights)[codes] > 0, weights, 1)
        sums = np.bincount(codes, weights * (self.problem.endog - self._fixed))
        values = sums / np.bincount(codes, weights)
        expected = ndtri((values.argsort().argsort() + 0.5) / len(values))
        ax = drawing.axes(ax, f"Groups of {declared.name}", "normal quantile", "mean residual")
        drawing.stretch(ax, "y", values, np.abs(values[kept]).max(initial=0) or 1)
        drawing.guides(ax, y=[0])
        return drawing.scatter_rows(ax, expected, values, kept, declared.levels, np.abs(values))

    _panels = plot_residuals, plot_qq, plot_groups

    def _predictor(self) -> Predictor:
        return regression_predictor(self.problem, self.problem.family)

    @cached_property
    def _covariances(self) -> list[Array]:
        """Each grouping's covariance, in the declared columns."""
        return [
            self.fit_.dispersion * basis @ ratios @ basis.T
            for basis, ratios in zip(self.problem.bases, self._ratios, strict=True)
        ]

    @cached_property
    def _effects(self) -> list[Array]:
        """Each grouping's predicted effects, in the declared columns."""
        parts = zip(self.fit_.levels, self._ratios, self.problem.bases, strict=True)
        return [levels.scores @ ratios @ basis.T for levels, ratios, basis in parts]

    @cached_property
    def _ratios(self) -> list[Array]:
        problem = self.problem
        return [
            problem.free[span, span]
            * spectral(self.fit_.ratios[span, span], lambda values: values * (values > ZERO_RATIO))
            for span in problem.spans
        ]

    @cached_property
    def _residuals(self) -> Array:
        return self.problem.endog - self.fit_.eta

    @cached_property
    def _in_outlying_group(self) -> Array:
        pairs = zip(self.fit_.groups, self.problem.declared, strict=True)
        return np.any([honest[grouping.codes] < 0.5 for honest, grouping in pairs], axis=0)

    @property
    def _standardised(self) -> Array:
        self._require_unchanged()
        values, fit = self._residuals * np.sqrt(self.problem.size), self.fit_
        return diagnostics.standardised(values, self.problem, fit, np.sqrt(fit.dispersion))

    @cached_property
    def _satterthwaite(self) -> Array:
        return degrees_of_freedom(self.fit_.root, self.fit_.wobble)

    @property
    def _subject(self) -> str:  # type: ignore[override]
        subject = regression_subject(self._data, self.problem.family)
        return subject.replace("a linear regression", "by REML a linear mixed model")

    def _effect_names(self, k: int) -> list[str]:
        """Name effects as statsmodels does: an intercept after its grouping."""
        grouping = self.problem.declared[k]
        prefix = f"{grouping.name}: " * (len(self.problem.declared) > 1)
        return [grouping.name if name == "Intercept" else prefix + name for name in grouping.names]

    def _make_estimates(self) -> Estimates:
        df = self._satterthwaite if self.use_t else np.inf
        estimates = replace(super()._make_estimates(), df=df)
        return MixedEstimates(**vars(estimates), wobble=self.fit_.wobble)

    @cached_property
    def _df_t(self) -> float:
        return self._satterthwaite.min()

    def _is_unchanged(self) -> bool:
        return is_same(self.problem.predictor(self.fit_.params), self._fixed)

    @property
    def _listed(self) -> Array:
        return ~self.fit_.kept & ~self._in_outlying_group

    def _describe(self, rows: Array) -> dict[str, Any]:
        finest = self.problem.declared[0]
        return {
            "group": finest.levels.take(finest.codes[rows]).to_flat_index().to_numpy(object),
            "observed": self.problem.endog[rows],
            "fitted": self.fit_.eta[rows],
            "residual": self._residuals[rows],
            "weight": self.fit_.weights[rows],
            "column": self._suspects[rows].to_numpy(),
        }

    def _severity(self, rows: Array) -> Array:
        return np.abs(self._residuals * np.sqrt(self.problem.size))[rows]

    def _facts(self) -> dict[str, str]:
        facts = {"Dep. Variable": self._response_name, "Model": "mixed, by REML"}
        facts |= {f"Groups: {each.name}": str(len(each.levels)) for each in self.problem.declared}
        facts |= {"Scale": number(self.scale)} | super()._facts()
        del facts["Df Residuals"]  # Each coefficient has its own.
        return facts

    def _tables(self) -> list[Table]:
        frame = self.variance_components.set_axis(["variance", "std dev"], axis=1)
        deviations, terms = frame["std dev"].to_numpy()[:-1], self.problem.free
        with np.errstate(all="ignore"):
            correlations = self.cov_re.to_numpy() / np.outer(deviations, deviations)
        cells = [
            " ".join(number(value, ".2f") for value in row[:j][terms[j, :j]])
            for j, row in enumerate(correlations)
        ]
        if any(cells):
            frame["corr"] = [*cells, ""]
        labels = [as_line(label).removesuffix(", ") for label in frame.index]
        return [Table(frame.set_axis(labels), "Variance components")]

    def _adapted(self, coefficients: Table) -> Table:
        if self.use_t and "t" in coefficients.frame:
            coefficients.frame.insert(2, "df", np.asarray(self.df))
        return replace(coefficients, formats={**coefficients.formats, "df": ".1f"})

    def _outlier_tables(self, most: int) -> list[Table]:
        groups, table = self.outlying_groups, Table(footer="No group is outlying.")
        if len(groups):
            rest = len(groups) - most
            footer = f"... and {rest} more; all are in `outlying_groups`." if rest > 0 else ""
            table = Table(groups[:most], "Outlying groups, left out whole", footer=footer)
        return [table, *super()._outlier_tables(most)]

    def _errors_sentence(self) -> str:
        tests = ", and tests use Satterthwaite's degrees of freedom" * self.use_t
        rows = "" if self.settings.is_classical else " for the weighted rows"
        count = len(self.outlying_groups)
        groups = "group was" if count == 1 else "groups were"
        left_out = f"Besides, {count} outlying {groups} left out. " * (count > 0)
        return f"{left_out}Standard errors are the model-based ones{rows}{tests}."

    def _notes(self) -> list[str]:
        problem, fit, found = self.problem, self.fit_, super()._notes()
        for grouping, ratios in zip(problem.declared, self._ratios, strict=True):
            if np.linalg.eigvalsh(ratios)[0] < ZERO_RATIO:
                which = "some combination of the effects" if len(ratios) > 1 else "the effect"
                found.append(
                    f"The variance of {which} of {grouping.name} is estimated at zero: in that "
                    "respect the groups differ no more than chance would make them."
                )
        if fit.is_exact:
            found.append("Exact fit: the kept rows have no residual, so no test applies.")
        elif fit.ratios.trace() > MOST_RATIO / 2:
            found.append(
                "Beside the effects, the noise is too small to measure; `scale` is a bound."
            )
        return found + self._checks if fit.calibration else found

    def _row_notes(self) -> list[str]:
        problem, fit, in_group = self.problem, self.fit_, self._in_outlying_group
        near = ~fit.high_leverage & ~in_group
        found = regression_bunches(problem, fit.kept | in_group, near, fit.eta)
        return found + notes.rejected_mass(problem, fit, self._residuals)
