"""The panels of a Cox fit."""

from typing import Any

import numpy as np

from robustmodels.results.plots import diagnostics, drawing

# More curves than this cannot be told apart by a legend.
MOST_NAMED = 10


def plot_survival(results: Any, exog: Any, ax: Any = None, **options: Any) -> Any:
    """Plot `survival_curves`, which takes `options`, on `ax` if given; return the figure."""
    table = results.survival_curves(exog, **options)
    count = len(results._data.encoder.exog(exog)[0])
    ax = drawing.axes(ax, "Survival", results._response_name, "probability of no event")
    for rows in np.split(np.arange(len(table)), count):
        curve = table.iloc[rows]
        name = drawing.plain(curve["row"].iloc[0])
        (line,) = ax.step("time", "survival", where="post", data=curve, label=name)
        style = {"step": "post", "color": line.get_color(), "alpha": 0.2, "linewidth": 0}
        ax.fill_between(curve["time"], curve["conf_low"], curve["conf_high"], **style)
    ax.set_ylim(0, 1.02)
    if 1 < count <= MOST_NAMED:
        ax.legend(fontsize=8)
    return ax.figure


def plot_times(results: Any, ax: Any = None) -> Any:
    """Plot each row's time against its risk, on `ax` if given; return the figure."""
    time, kept, predictor = results.problem.endog, results.fit_.kept, results._residuals[1]
    ax = drawing.axes(ax, "Time against risk", "log relative hazard", results._response_name)
    drawing.stretch(ax, "x", predictor, 1 + np.abs(predictor[kept]).max() // 1)
    drawing.stretch(ax, "y", time, time[kept].max() or 1)
    return diagnostics.scatter(results, ax, predictor, time)
