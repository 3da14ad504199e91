"""How a fit changes as its budget grows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.data import as_floats
from robustmodels.data.columns import abridged
from robustmodels.fitting.budgets import estimate_each
from robustmodels.inference.estimates import critical_value
from robustmodels.results.plots import drawing
from robustmodels.results.text.summary import Summary, Table
from robustmodels.weighting.rule import check_eps

COLUMNS = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]
# With the panel of down-weighted rows, these fill a page.
MOST_TERMS = 11


@dataclass(frozen=True, repr=False, eq=False)
class EpsPath:
    """One model fitted under a range of budgets. Print it, or call `plot`.

    Attributes
    ----------
    table : DataFrame
        One row per eps and term: estimate, std_error, p_value, conf_low and conf_high. All but
        the first are NaN where the fit has no standard errors.
    fits : DataFrame
        One row per eps: the number of ``outliers``, the estimated ``contamination``, whether it
        ``converged``, and whether it is ``over_budget``, rejecting more rows than eps allows.
    outliers : dict
        For each eps, the labels of the down-weighted rows, in the data's order.
    alpha : float
        The intervals have level 1 - `alpha`.
    """

    table: pd.DataFrame
    fits: pd.DataFrame
    outliers: dict[float, pd.Index]
    alpha: float

    @cached_property
    def params(self) -> pd.DataFrame:
        """The estimates, with one row per eps and one column per term."""
        return self._wide("estimate")

    @cached_property
    def bse(self) -> pd.DataFrame:
        """The standard errors, laid out as `params` is."""
        return self._wide("std_error")

    @cached_property
    def sensitive(self) -> list[str]:
        """The terms whose interval is above, across or below zero depending on a positive eps."""
        sides = np.sign(self._wide("conf_low")) + np.sign(self._wide("conf_high"))
        return sides.columns[sides[sides.index > 0].nunique().to_numpy() > 1].tolist()

    def summary(self) -> Summary:
        """Tabulate the estimates by eps, and say which conclusions depend on it."""
        counts = self.fits[["outliers"]].rename(columns={"outliers": "down-weighted"})
        frame = pd.concat([counts, self.params.iloc[:, :MOST_TERMS]], axis=1)
        frame.index = [f"eps = {eps:g}" for eps in frame.index]
        rest = self.params.shape[1] - MOST_TERMS
        footer = f"... and {rest} more terms; all are in `params`." if rest > 0 else ""
        return Summary("Estimates as eps grows", {}, [Table(frame, footer=footer)], self._notes())

    def plot(self, terms: Any = None, ax: Any = None) -> Any:
        """Draw each estimate with its interval against eps, and the number of down-weighted rows.

        Parameters
        ----------
        terms : str or list of str, optional
            The default is the first eleven.
        ax : matplotlib.axes.Axes, optional
            Where to draw a single term, with no other panel.

        Returns
        -------
        matplotlib.figure.Figure
        """
        known = self.params.columns.tolist()
        terms = drawing.read_terms(known[:MOST_TERMS] if terms is None else terms, known)
        if ax is not None:
            if len(terms) != 1:
                raise ValueError(f"ax holds one term, so name one of {abridged(known)} in terms")
            self._draw(known.index(terms[0]), ax)
            return ax.figure
        figure, (*panels, last) = drawing.panels(len(terms) + 1)
        for term, panel in zip(terms, panels, strict=True):
            self._draw(known.index(term), panel)
        last.plot(self.fits.index, self.fits["outliers"], "^-", color=drawing.REJECTED)
        last.set_ylim(0, 1.1 * max(self.fits["outliers"].max(), 1))
        last.locator_params(axis="y", integer=True)
        drawing.axes(last, "Down-weighted rows", "eps", "rows")
        return figure

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _wide(self, column: str) -> pd.DataFrame:
        values = self.table[column].to_numpy().reshape(len(self.fits), -1)
        terms = self.table.index.get_level_values("term")[: values.shape[1]]
        return pd.DataFrame(values, self.fits.index, terms)

    def _draw(self, place: int, ax: Any) -> None:
        rows = self.table.iloc[place :: self.params.shape[1]]
        eps, low, high = self.fits.index, rows["conf_low"], rows["conf_high"]
        ax.fill_between(eps, low, high, color=drawing.KEPT, alpha=0.2, lw=0)
        ax.plot(eps, rows["estimate"], "o-", color=drawing.KEPT, markersize=4)
        # A distant zero would flatten the path.
        reach = (high - low).max()
        drawing.guides(ax, y=[0] if low.min() - reach < 0 < high.max() + reach else [])
        interval = f" and {100 * (1 - self.alpha):g}% interval" if reach >= 0 else ""
        drawing.axes(ax, self.params.columns[place], "eps", f"estimate{interval}")

    def _notes(self) -> list[str]:
        notes, level = [], f"{100 * (1 - self.alpha):g}%"
        if self.sensitive:
            notes.append(
                f"Whether the {level} interval excludes zero depends on eps, beyond eps = 0, for "
                f"{abridged(self.sensitive)}."
            )
        elif (self.bse[self.bse.index > 0].count() > 1).any():
            notes.append(
                f"Beyond eps = 0, no {level} interval changes in whether it excludes zero."
            )
        for marked, remark in [
            (self.fits["over_budget"], "More rows are rejected than the budget allows"),
            (~self.fits["converged"], "The fit did not converge"),
        ]:
            if marked.any():
                budgets = ", ".join(f"{eps:g}" for eps in marked.index[marked])
                notes.append(f"{remark} at eps = {budgets}.")
        return notes


def eps_path(results: Any, eps: Any = None, alpha: float = 0.05) -> EpsPath:
    """Refit under a range of budgets, to see whether a conclusion depends on eps.

    Each budget is taken at its word, where `fit` would widen one that proves too small.
    No warning is raised.

    Parameters
    ----------
    eps : array_like, optional
        The budgets. The default is 0, 0.05, ..., 0.45, as far as the rows allow.
    alpha : float
        The intervals have level 1 - `alpha`.

    Returns
    -------
    EpsPath
        Print it, call its ``plot``, or read its ``table``.
    """
    critical_value(alpha, np.inf)  # A bad alpha is refused before the work is done.
    results._require_unchanged()
    problem, settings = results.problem, results.settings
    budgets = _read_budgets(eps, problem)[::-1]
    quiet = replace(settings, progress=False)
    fits = settings.bar(estimate_each(problem, quiet, budgets), desc="Path", total=len(budgets))

    tables, outliers, records, last = {}, {}, [], None
    for fit, budget in zip(fits, budgets, strict=True):
        if fit is not last:
            refit = type(results)(problem, fit, quiet.with_eps(budget))
            table = refit._path_table(alpha).reindex(columns=COLUMNS)
            rejected, last = problem.labels.rows[~fit.kept], fit
        tables[budget], outliers[budget] = table, rejected
        contamination = fit.contamination if budget else 0.0
        records.append((len(rejected), contamination, refit.converged, fit.exceeds(budget)))
    columns = ["outliers", "contamination", "converged", "over_budget"]
    overview = pd.DataFrame(records, pd.Index(budgets, name="eps"), columns).sort_index()
    table = pd.concat(tables, keys=overview.index, names=["eps", "term"])
    return EpsPath(table, overview, dict(reversed(outliers.items())), alpha)


def _read_budgets(eps: Any, problem: Any) -> list[float]:
    if eps is None:
        return [0.0] + [step / 20 for step in range(1, 10) if problem.has_spare_rows(step / 20)]
    budgets = np.unique(as_floats(eps, "eps")).tolist()
    if not budgets:
        raise ValueError("eps must hold at least one budget")
    for budget in budgets:
        check_eps(budget, most=0.5)
    return budgets
