"""The panels of a Cox fit."""

from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.results.plots import drawing

# More curves than this cannot be told apart by a legend.
MOST_NAMED = 10


def curves(results: Any, ax: Any, table: pd.DataFrame, count: int) -> None:
    """Draw the `count` curves of a table from ``survival_curves``, with their bands."""
    drawing.describe(ax, "Survival", results._response_name, "probability of no event")
    for rows in np.split(np.arange(len(table)), count):
        curve = table.iloc[rows]
        name = drawing.plain(curve["row"].iloc[0])
        (line,) = ax.step("time", "survival", where="post", data=curve, label=name)
        style = {"step": "post", "color": line.get_color(), "alpha": 0.2, "linewidth": 0}
        ax.fill_between(curve["time"], curve["conf_low"], curve["conf_high"], **style)
    ax.set_ylim(0, 1.02)
    if 1 < count <= MOST_NAMED:
        ax.legend(fontsize=8)


def times(results: Any, ax: Any, predictor: Array) -> None:
    """Draw each row's time against its linear predictor, where both kinds of error stand out."""
    time, kept = results.problem.endog, results.fit_.kept
    drawing.describe(ax, "Time against risk", "log relative hazard", results._response_name)
    drawing.stretch(ax, "x", predictor, 1 + np.abs(predictor[kept]).max() // 1)
    drawing.stretch(ax, "y", time, time[kept].max() or 1)
    rows = results.problem.labels.rows
    drawing.scatter_rows(ax, predictor, time, kept, rows, results._severity(np.arange(len(time))))
