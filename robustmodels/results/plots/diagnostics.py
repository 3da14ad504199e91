"""The diagnostic panels. Each draws on `ax`, or else in a new figure, and returns the figure."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtri

from robustmodels.arrays import Array, counted
from robustmodels.calibration.residuals import ResidualModel
from robustmodels.core.problem import Estimating
from robustmodels.results.plots import drawing

# Beyond this many standard deviations an axis may turn logarithmic, or the bulk would be a line.
LINEAR_REACH = 4
MOST_BINS = 20
RESIDUAL, LIMITS = "standardised residual", (-3, 0, 3)


def plot_diagnostics(results: Any, **options: Any) -> Any:
    """Draw all the panels, and return the figure. `options` go to ``pyplot.figure``."""
    plots = [*results._panels, plot_weights, plot_convergence]
    figure, panels = drawing.panels(len(plots), **options)
    for plot, ax in zip(plots, panels, strict=True):
        plot(results, ax)
    if not results.fit_.kept.all():
        entries = panels[plots.index(plot_weights)].get_legend_handles_labels()
        figure.legend(*entries, loc="outside lower center", ncols=2)
    return figure


def plot_weights(results: Any, ax: Any = None) -> Any:
    """Plot each row's weight against its position, on `ax` if given; return the figure."""
    values = np.asarray(results.weights)
    ax = drawing.axes(ax, "Weights", "row number", "weight")
    ax.set_ylim(-0.12, 1.12)
    ax.locator_params(axis="x", integer=True, nbins=5)
    positions = results.problem.labels.positions
    return scatter(results, ax, np.arange(len(values)) if positions is None else positions, values)


def plot_convergence(results: Any, ax: Any = None) -> Any:
    """Plot the size of each iteration's step, on `ax` if given; return the figure."""
    history = results.history
    title = "Convergence" if results.converged else f"Not converged: {results.status}"
    ax = drawing.axes(ax, title, "iteration", "change")
    changes = history[["parameter_change", "weight_change"]].astype(float)
    changes = changes.where(changes > 0)
    if changes.isna().all(axis=None):
        ax.text(0.5, 0.5, "nothing to iterate", ha="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return ax.figure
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
    return ax.figure


@np.errstate(all="ignore")
def plot_fit(results: Any, ax: Any = None) -> Any:
    """Plot observed against fitted means in bins, on `ax` if given; return the figure."""
    problem, name = results._regression, results._response_name
    ax = drawing.axes(ax, "Observed against fitted, in bins", f"fitted {name}", f"mean {name}")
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
    return ax.figure


def residuals(
    results: Any,
    ax: Any,
    mean: Array,
    values: Array,
    lines: Any = LIMITS,
    label: str = RESIDUAL,
    in_logs: bool = False,
) -> Any:
    """Draw residuals against the fitted means, with guides at these `lines`."""
    ax = drawing.axes(ax, "Residuals against fitted", f"fitted {results._response_name}", label)
    if in_logs:
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter("")
        ax.xaxis.set_major_formatter("{x:g}")
    drawing.stretch(ax, "y", values, LINEAR_REACH)
    drawing.guides(ax, y=lines)
    return scatter(results, ax, mean, values)


@np.errstate(all="ignore")
def quantiles(results: Any, ax: Any, values: Array, model: Callable[[Array], Array] = ndtri) -> Any:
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
        expected, source = (
            fit.calibration.learned.tails.quantiles(shares, negative),
            "learned tails",
        )
    else:
        expected, source = model(shares), "model"
    ax = drawing.axes(ax, "Q-Q plot", f"quantile under the {source}", RESIDUAL)
    drawing.stretch(ax, "y", values, LINEAR_REACH)
    line = np.linspace(expected.min(), expected.max())
    ax.plot(line, line, "--", color=drawing.GUIDE, linewidth=0.8)
    return scatter(results, ax, expected, values)


@np.errstate(all="ignore")
def outlier_map(results: Any, ax: Any, distances: Any, across: float) -> Any:
    """Draw the fit's own distances against these others, whose cut-off is `across`."""
    x, y, up = np.asarray(distances), np.asarray(results.distances), results.cutoff
    drawing.stretch(ax, "x", x, across)
    drawing.stretch(ax, "y", y, up)
    drawing.guides(ax, [across], [up])
    ax.update_datalim([(0, 0), (across, up)])
    severity, labels = np.maximum(x / across, y / up), results.problem.labels.rows
    return drawing.scatter_rows(ax, x, y, results.fit_.kept, labels, severity)


@np.errstate(all="ignore")
def standardised(residuals: Array, problem: Estimating, fit: Any, otherwise: float = 1.0) -> Array:
    """Divide each residual by its learned standard deviation, or `otherwise` by this one."""
    if not isinstance(found := fit.calibration, ResidualModel):
        return residuals / otherwise
    return residuals / (found.scales(problem, fit.eta) * np.sqrt(found.noise.variance))


def scatter(results: Any, ax: Any, x: Array, y: Array) -> Any:
    """Draw a point for each of the fit's rows."""
    kept, severity = results.fit_.kept, np.zeros(len(x))
    severity[~kept] = results._severity(np.flatnonzero(~kept))
    return drawing.scatter_rows(ax, x, y, kept, results.problem.labels.rows, severity)
