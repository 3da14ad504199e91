"""What every plot shares: axes, thinning a crowd of points, and labelling the outliers."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from robustmodels.arrays import Array
from robustmodels.data.columns import abridged
from robustmodels.results.text.summary import as_line, clipped

# Blue and vermilion stay apart for colour-blind readers; the markers differ too, for print.
KEPT, REJECTED, GUIDE = "#0072B2", "#D55E00", "0.45"
# More points than this only overprint one another.
MOST_POINTS = 3000
# Thinning keeps a point in every occupied cell of this grid, so that no stray point is lost.
GRID = 100
# An axis stays linear until a value lies this many cut-offs out.
CROWDED_REACH = 3
LABELLED = 6


def panels(count: int, **options: Any) -> tuple[Any, list[Any]]:
    """Open a figure of `count` panels, and return it with their axes."""
    if find_spec("matplotlib") is None:
        raise ImportError('plots need matplotlib: pip install "robustmodels[plot]"')
    import matplotlib.pyplot as plt

    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    options = {"figsize": (4.2 * columns, 3.4 * rows), "layout": "constrained"} | options
    figure = plt.figure(**options)
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def axes(ax: Any, title: str, xlabel: str, ylabel: str) -> Any:
    """Name a panel and its two axes, and return it. With no `ax` it gets a figure of its own."""
    if ax is None:
        _, (ax,) = panels(1, figsize=None)
    ax.set(title=plain(title), xlabel=plain(xlabel), ylabel=plain(ylabel))
    return ax


def read_terms(terms: Any, known: Any) -> list[str]:
    """List the terms to draw, which must be among the `known` ones."""
    terms = np.atleast_1d(terms).tolist()
    if unknown := [term for term in terms if term not in known]:
        raise ValueError(f"there is no term {unknown[0]!r}; the terms are {abridged(known)}")
    return terms


def plain(label: Any) -> str:
    """Write a user's label so that matplotlib draws it as it is, and not as mathematics."""
    return as_line(label).replace("$", r"\$")


def guides(ax: Any, x: Any = (), y: Any = ()) -> None:
    """Draw dashed reference lines at these values."""
    for line, values in [(ax.axvline, x), (ax.axhline, y)]:
        for value in values:
            line(value, color=GUIDE, linestyle="--", linewidth=0.8, zorder=1)


def stretch(ax: Any, axis: str, values: Array, cutoff: float) -> None:
    """Make an axis logarithmic beyond `cutoff`, if gross values would squeeze the bulk."""
    top = np.abs(values).max(initial=0, where=np.isfinite(values))
    if top > CROWDED_REACH * cutoff:
        from matplotlib.ticker import FixedLocator

        decades = np.log10(top / cutoff)
        set_scale, ticker = (ax.set_xscale, ax.xaxis) if axis == "x" else (ax.set_yscale, ax.yaxis)
        set_scale("symlog", linthresh=cutoff, linscale=decades)
        outer = 10 ** np.arange(
            np.ceil(np.log10(2 * cutoff)), np.log10(top) + 1, np.ceil(decades / 3)
        )
        ticks = np.concatenate([-outer, [-cutoff, 0, cutoff], outer])
        ticker.set_major_locator(FixedLocator(ticks.tolist()))
        ticker.set_major_formatter("{x:.3g}")


@np.errstate(all="ignore")
def scatter_rows(
    ax: Any, x: Array, y: Array, kept: Array, labels: pd.Index, severity: Array
) -> Any:
    """Draw one point per row, label the worst that are not `kept`, and return the figure.

    Set the axes' scales and titles first, since thinning and labelling go by what is seen.
    Rows that are not finite are left out.
    """
    seen = ax.transScale.transform(np.column_stack([x, y]))
    finite = np.isfinite(seen[:, 0]) & np.isfinite(seen[:, 1])
    rejected = np.flatnonzero(finite & ~kept)
    worst = rejected[np.argsort(-severity[rejected], kind="stable")[:LABELLED]]
    shown = np.flatnonzero(finite)
    shown = np.union1d(shown[thin(seen[shown, 0], seen[shown, 1])], worst)
    for rows, colour, marker, name in [
        (shown[kept[shown]], KEPT, "o", "kept"),
        (shown[~kept[shown]], REJECTED, "^", "down-weighted"),
    ]:
        # Beyond a hundred, points are drawn ever smaller and fainter.
        ink = np.clip(np.sqrt(100 / max(len(rows), 1)), 0.2, 1)
        size, alpha = 20 * ink, 0.3 + ink / 2
        if len(rows):
            ax.scatter(x[rows], y[rows], size, colour, marker=marker, alpha=alpha, lw=0, label=name)
    label_points(ax, x[worst], y[worst], labels[worst])
    return ax.figure


def thin(x: Array, y: Array) -> Array:
    """Choose points that look like them all: a sample for the density, and every stray one."""
    if len(x) <= MOST_POINTS:
        return np.arange(len(x))
    column, row = (((v - v.min()) / (np.ptp(v) or 1) * (GRID - 1)).astype(int) for v in (x, y))
    occupant = np.full(GRID * GRID, -1)
    occupant[column * GRID + row] = np.arange(len(x))
    sample = np.random.default_rng(0).choice(len(x), MOST_POINTS, replace=False)
    return np.union1d(sample, occupant[occupant >= 0])


def label_points(ax: Any, x: Array, y: Array, labels: Any) -> None:
    """Label points in turn, inside the axes, passing over any whose label would cover another."""
    ax.autoscale_view()
    frame = ax.get_window_extent()
    taken: list[Any] = []
    for *point, label in zip(x, y, labels, strict=True):
        text = plain(clipped(as_line(label)))
        for across, up in [(1, 1), (-1, 1), (1, -1), (-1, -1)]:
            note = ax.annotate(
                text,
                point,
                (3 * across, 2 * up),
                textcoords="offset points",
                ha="left" if across > 0 else "right",
                va="bottom" if up > 0 else "top",
                fontsize="small",
                in_layout=False,
            )
            box = note.get_window_extent()
            if frame.count_contains(box.corners()) == 4 and not box.padded(1).count_overlaps(taken):
                taken.append(box)
                break
            note.remove()
