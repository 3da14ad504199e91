"""Plots of what a fit estimates, with intervals: its average predictions and its coefficients."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.results.plots import drawing

# The colours of Okabe and Ito, each with a line and a marker of its own for print.
COLOURS = [drawing.KEPT, drawing.REJECTED, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "black"]
LINES, MARKERS = ["-", "--", "-.", ":"], "os^Dv"


def means(results: Any, ax: Any, table: pd.DataFrame, observed: Array | None, alpha: float) -> Any:
    """Draw a table of `means`: as curves over a rug of the `observed` values, or else as points."""
    keys, response = table.columns[2 : table.columns.get_loc("estimate")], results._response_name
    title = f"Average prediction, with {100 * (1 - alpha):g}% intervals"
    quantity = "probability" if "outcome" in keys else response
    ax = drawing.axes(ax, title, table["term"][0], f"predicted {quantity}")
    levels = table["level"].unique()
    curves = [
        table.iloc[start : start + len(levels)] for start in range(0, len(table), len(levels))
    ]
    styles = zip(curves, cycle(COLOURS), cycle(LINES), cycle(MARKERS))
    for number, (curve, colour, line, marker) in enumerate(styles):
        style = {"color": colour, "label": drawing.plain(tuple(curve[key].iloc[0] for key in keys))}
        if observed is None:
            x = np.arange(len(levels)) + 0.5 * ((number + 0.5) / len(curves) - 0.5)
            ax.errorbar(x, curve["estimate"], _reach(curve), fmt=marker, **style)
        else:
            ax.plot(levels, curve["estimate"], line, **style)
            ax.fill_between(levels, curve.conf_low, curve.conf_high, color=colour, alpha=0.2, lw=0)
    if observed is None:
        ax.set_xticks(range(len(levels)), [drawing.plain(level) for level in levels])
        ax.set_xlim(-0.5, len(levels) - 0.5)
    else:
        rug = observed[(observed >= levels[0]) & (observed <= levels[-1])]
        rug = rug[drawing.thin(rug, rug)]
        ax.vlines(rug, 0, 0.025, drawing.GUIDE, lw=0.6, transform=ax.get_xaxis_transform())
    if len(keys):
        ax.legend(title=drawing.plain(tuple(response if key == "outcome" else key for key in keys)))
    return ax.figure


def plot_coefficients(
    results: Any, terms: Any = None, ax: Any = None, *, alpha: float = 0.05
) -> Any:
    """Plot the robust and the ordinary coefficients side by side, with their intervals.

    Parameters
    ----------
    terms : str or list of str, optional
        The coefficients to show. The default is all but the intercept.
    ax : matplotlib.axes.Axes, optional
    alpha : float
        The intervals have level 1 - `alpha`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    fits = {"robust": results, "ordinary": results.classical}
    tables = {name: fit.tidy(alpha).set_index("term") for name, fit in fits.items()}
    known = tables["robust"].index
    if terms is None:
        slopes = known[~known.str.fullmatch(r"(.*\]:)?(Intercept|const)")]
        terms = (slopes if len(slopes) else known).unique()
    terms = drawing.read_terms(terms, known)
    ax = drawing.axes(ax, f"Coefficients, with {100 * (1 - alpha):g}% intervals", "estimate", "")
    drawing.guides(ax, x=[0])
    for number, (name, table) in enumerate(tables.items()):
        shown = table.loc[terms]
        y = np.arange(len(shown)) + 0.24 * (number - 0.5)
        style = {"fmt": MARKERS[number], "color": COLOURS[number], "label": name}
        ax.errorbar(shown["estimate"], y, xerr=_reach(shown), **style)
    ax.set_yticks(range(len(shown)), [drawing.plain(term) for term in shown.index])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.legend()
    return ax.figure


def _reach(table: pd.DataFrame) -> Array:
    """Return the half-width of each interval."""
    return (table["conf_high"] - table["conf_low"]).to_numpy() / 2
