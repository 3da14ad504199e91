"""The diagnostic panels. Each draws one view of a fit on the axes that it is given."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from robustmodels.arrays import Array, PerRow, counted, pick
from robustmodels.calibration.residuals import ResidualModel
from robustmodels.core.outlyingness import MAD_OF_NORMAL
from robustmodels.core.problem import Estimating
from robustmodels.core.search import search_size, subsample
from robustmodels.results.checks.sampling import sample_of
from robustmodels.results.plots import drawing

# Beyond this many standard deviations an axis may turn logarithmic, or the bulk would be a line.
LINEAR_REACH = 4
MOST_BINS = 20
# Under a log link, means that span more than this ratio crowd near zero.
LOG_RANGE = 100
# This many rows' outcomes trace the distribution of a discrete family's residuals.
REFERENCE_ROWS = 500
RESIDUAL = "standardised residual"


def overview(results: Any, own: list[Callable[[Any], Any]], options: dict[str, Any]) -> Any:
    """Draw a class's `own` panels and those of every fit in one figure, and return it."""
    plots = [*own, results.plot_weights, results.plot_convergence]
    figure, panels = drawing.panels(len(plots), **options)
    for plot, ax in zip(plots, panels, strict=True):
        plot(ax)
    if not results.fit_.kept.all():
        entries = panels[len(own)].get_legend_handles_labels()
        figure.legend(*entries, loc="outside lower center", ncols=2)
    return figure


def weights(results: Any, ax: Any) -> None:
    """Draw each row's weight against its position."""
    values = np.asarray(results.weights)
    drawing.describe(ax, "Weights", "row number", "weight")
    ax.set_ylim(-0.12, 1.12)
    ax.locator_params(axis="x", integer=True, nbins=5)
    positions = results.problem.labels.positions
    _scatter(results, ax, np.arange(len(values)) if positions is None else positions, values)


def convergence(results: Any, ax: Any) -> None:
    """Draw how far the weights and parameters moved in each iteration, stage by stage."""
    history = results.history
    title = "Convergence" if results.converged else f"Not converged: {results.status}"
    drawing.describe(ax, title, "iteration", "change")
    changes = history[["parameter_change", "weight_change"]].astype(float)
    changes = changes.where(changes > 0)
    if changes.isna().all(axis=None):
        ax.text(0.5, 0.5, "nothing to iterate", ha="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return
    ax.set(yscale="log", xlim=(0.3, len(history) + 0.5))
    ax.locator_params(axis="x", integer=True)
    stages = history["stage"]
    for number, steps in changes.groupby((stages != stages.shift()).cumsum()):
        for (column, values), style, colour in zip(
            steps.items(), ["o-", "s--"], [drawing.KEPT, drawing.GUIDE], strict=True
        ):
            name = column.replace("_change", "s") if number == 1 else None
            ax.plot(values, style, color=colour, markersize=3, label=name)
        start = steps.index[0] - 0.5
        drawing.guides(ax, x=[start])
        where = {"transform": ax.get_xaxis_transform(), "rotation": 90, "va": "bottom"}
        ax.text(
            start, 0.02, f"\n{stages[steps.index[0]]}", color=drawing.GUIDE, fontsize=8, **where
        )
    ax.legend(fontsize=8, loc="best")


def binned_means(results: Any, ax: Any) -> None:
    """Draw the mean response against the mean fitted value, in bins of equally many rows."""
    problem, name = results._regression, results._response_name
    drawing.describe(ax, "Observed against fitted, in bins", f"fitted {name}", f"mean {name}")
    kept, mean = results.fit_.kept, results._mean
    count = int(np.clip(np.sqrt(kept.sum()), 3, MOST_BINS))
    bins = np.searchsorted(np.quantile(mean[kept], np.arange(1, count) / count), mean)
    mass = counted(np.ones(problem.nobs) * problem.size, problem.counts)

    def average(values: Array, weights: Array) -> Array:
        sums = np.bincount(bins, np.where(weights > 0, weights * values, 0), count)
        totals = np.bincount(bins, weights, count)
        return sums / np.where(totals > 0, totals, np.nan)

    weights = mass * results.fit_.weights * results.fit_.sampling
    fitted, observed = average(mean, weights), average(problem.endog, weights)
    copies = counted(np.ones(problem.nobs), problem.counts)
    squares = average(weights / copies * (problem.endog - mean) ** 2, weights)
    errors = np.sqrt(squares / np.bincount(bins, weights, count))
    ends = [np.nanmin(fitted), np.nanmax(fitted)]
    ax.plot(ends, ends, "--", color=drawing.GUIDE, linewidth=0.8)
    style = {"markersize": 4, "linewidth": 0.8}
    ax.errorbar(
        fitted, observed, 2 * errors, fmt="o", color=drawing.KEPT, label="weighted", **style
    )
    if not kept.all():
        # The scale is the kept rows' own, so a mean that gross rows throw off it goes on its edge.
        low, high = ax.set_ylim(ax.get_ylim())
        every = average(problem.endog, mass)
        shown = every.clip(low, high)
        label = "all rows" + " (edge: off the scale)" * bool(np.any(np.abs(every - shown) > 0))
        ax.plot(fitted, shown, "x", color=drawing.REJECTED, label=label, clip_on=False, **style)
        ax.legend(fontsize=8)


def residuals(results: Any, ax: Any) -> None:
    """Draw the standardised residuals against the fitted means."""
    mean, values = results._mean, _standardised(results)
    drawing.describe(ax, "Residuals against fitted", f"fitted {results._response_name}", RESIDUAL)
    if results._family.link.name == "Log" and mean.max() > LOG_RANGE * mean.min() > 0:
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter("")
        ax.xaxis.set_major_formatter("{x:g}")
    _residual_axis(results, ax, values)
    _scatter(results, ax, mean, values)


def quantiles(
    results: Any, ax: Any, values: Array, model: Callable[[Array], Array] = ndtri
) -> None:
    """Draw residuals against the learned tails' quantiles, or else against the `model`'s.

    Rows count by their weight, so the rejected ones stack at the two ends.
    """
    fit, order = results.fit_, np.argsort(values)
    mass = fit.weights if fit.calibrated else np.ones(len(values))
    mass = counted(mass, results.problem.counts)[order]
    shares, edge = np.empty(len(values)), 0.25 / mass.sum()
    shares[order] = ((mass.cumsum() - mass / 2) / mass.sum()).clip(edge, 1 - edge)
    if isinstance(fit.calibration, ResidualModel):
        negative = np.average(values[order] < 0, weights=mass)
        expected = fit.calibration.learned.tails.quantiles(shares, negative)
    else:
        expected = model(shares)
    source = "learned tails" if isinstance(fit.calibration, ResidualModel) else "model"
    drawing.describe(ax, "Q-Q plot", f"quantile under the {source}", RESIDUAL)
    drawing.stretch(ax, "y", values, LINEAR_REACH)
    line = np.linspace(expected.min(), expected.max())
    ax.plot(line, line, "--", color=drawing.GUIDE, linewidth=0.8)
    _scatter(results, ax, expected, values)


def regression_quantiles(results: Any, ax: Any) -> None:
    """Draw a regression's `quantiles`. Those of counts and labels are not normal."""
    model = ndtri if results._family.has_scale else partial(_discrete_quantiles, results)
    quantiles(results, ax, _standardised(results), model)


def leverage(results: Any, ax: Any) -> None:
    """Draw the residuals against robust distance; with no continuous column, against leverage."""
    distances, values = _robust_distances(results), _standardised(results)
    if distances.any():
        drawing.describe(ax, "Residuals against distance", "robust distance / cut-off", RESIDUAL)
        drawing.guides(ax, x=[1])
    else:
        distances = results._leverage
        drawing.describe(ax, "Residuals against leverage", "leverage", RESIDUAL)
        drawing.guides(ax, x=[0])
    drawing.stretch(ax, "x", distances, LINEAR_REACH)
    _residual_axis(results, ax, values)
    _scatter(results, ax, distances, values)


def learned_scales(problem: Estimating, fit: Any) -> PerRow:
    """Return the standard deviation of each row's residual, were it clean; 1 if none is learned."""
    if not isinstance(found := fit.calibration, ResidualModel):
        return 1.0
    return found.scales(problem, fit.eta) * np.sqrt(found.noise.variance)


def _standardised(results: Any) -> Array:
    """Return the deviance residuals, in units of the clean rows' spread."""
    fit, problem = results.fit_, results._regression
    values = results._family.residuals(problem.endog, results._eta, problem.size)
    if isinstance(fit.calibration, ResidualModel):
        results._require_unchanged()
        return values / learned_scales(problem, fit)
    if not results._family.has_scale:
        return values
    if fit.calibrated:
        return values / np.sqrt(fit.dispersion)
    least = np.sqrt(problem.rounding_scale(fit.params))
    return values / max(np.median(np.abs(values)) / MAD_OF_NORMAL, least)


def _robust_distances(results: Any) -> Array:
    """Return each row's distance in the continuous covariates; above 1 is high leverage."""
    results._require_unchanged()
    problem, bulk = results._regression, results.fit_.bulk
    if bulk is not None:
        return np.sqrt(bulk.robust_distance(problem))
    rng = np.random.default_rng(results.settings.seed)
    return np.sqrt(subsample(problem, search_size(problem), rng).robust_distance(rng)(problem))


def _discrete_quantiles(results: Any, shares: Array) -> Array:
    """Return quantiles of the residuals of all the outcomes that the fit gives some kept rows."""
    problem, family = results._regression, results._family
    rows = sample_of(results.fit_.kept, REFERENCE_ROWS, np.random.default_rng(0))
    mean = results._mean[rows, None]
    size = np.broadcast_to(pick(problem.size, rows), len(rows))[:, None]
    if family.is_binary:
        outcomes, masses = np.tile([0.0, 1.0], (len(rows), 1)), np.hstack([1 - mean, mean])
    else:
        outcomes, masses = family.outcomes(mean, size, 1.0)
    copies = counted(np.ones(len(rows)), pick(problem.counts, rows))
    masses = (masses * (copies / masses.sum(axis=1))[:, None]).ravel()
    values = family.residuals(outcomes, results._eta[rows, None], size).ravel()
    order = np.argsort(values)
    return values[order[np.searchsorted(masses[order].cumsum(), shares * copies.sum())]]


def _residual_axis(results: Any, ax: Any, values: Array) -> None:
    drawing.stretch(ax, "y", values, LINEAR_REACH)
    drawing.guides(ax, y=[0] if results._family.is_binary else [-3, 0, 3])


def _scatter(results: Any, ax: Any, x: Array, y: Array) -> None:
    kept, severity = results.fit_.kept, np.zeros(len(x))
    severity[~kept] = results._severity(np.flatnonzero(~kept))
    drawing.scatter_rows(ax, x, y, kept, results.problem.labels.rows, severity)
