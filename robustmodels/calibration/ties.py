"""What the response's own values say: a common value, a short scale, a ceiling, or a gap."""

from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array, common_value

# A rating scale has at most this many values, evenly spaced, with this many rows for each.
MOST_LEVELS, ROWS_PER_LEVEL = 14, 5
# Fewer rows than this at one value, or beyond a gap, may be there by chance.
LEAST_HEAP = 3
# A floor or a ceiling is compared with at least this many of the nearest other responses.
NEIGHBOURS = 8
# A gap lengthens the range by this factor at least.
LEAST_GAP = 1.8
# Values beyond it are errors if a Pareto tail of index one makes it this unlikely, in logs.
GAP_EVIDENCE = 4.0


class Ties(NamedTuple):
    """Values of the response that need more care than a residual gives them.

    Attributes
    ----------
    common : float
        The value of over a quarter of the rows, or NaN. Its ties say nothing about spread.
    scale : tuple of float
        The ends of a short rating scale, on which no value is an error; or NaN.
    bounds : list of tuple
        For a floor or a ceiling: its value, and the one out to which its neighbours reach.
    fences : tuple of float
        Responses outside these are cut off from the rest by a gap, as missing codes are.
    """

    common: float = np.nan
    scale: tuple[float, float] = (np.nan, np.nan)
    bounds: tuple[tuple[float, float], ...] = ()
    fences: tuple[float, float] = (-np.inf, np.inf)

    def honest(self, response: Array) -> Array:
        """Mark the responses that are not errors, whatever their residuals."""
        return (response == self.common) | (self.scale[0] <= response) & (response <= self.scale[1])

    def beyond(self, response: Array) -> tuple[Array, Array]:
        """Mark the responses beyond each fence."""
        return response < self.fences[0], response > self.fences[1]

    def heaps(self, response: Array) -> list[tuple[Array, Array]]:
        """List the rows of each floor or ceiling, with those of its neighbours."""
        heaps = []
        for value, reach in self.bounds:
            near = np.flatnonzero((min(value, reach) <= response) & (response <= max(value, reach)))
            at_bound = response[near] == value
            if 0 < at_bound.sum() < len(near):
                heaps.append((near[at_bound], near[~at_bound]))
        return heaps


def find_ties(response: Array) -> Ties:
    """Look over the responses."""
    ordered = np.sort(response)
    fences = -_fence(-ordered[::-1]), _fence(ordered)
    inside = ordered[(fences[0] <= ordered) & (ordered <= fences[1])]
    bounds = []
    for values in (inside, inside[::-1]):
        heap = np.count_nonzero(values == values[0])
        if LEAST_HEAP <= heap < len(values) - NEIGHBOURS:
            bounds.append((values[0], values[heap + NEIGHBOURS - 1]))
    return Ties(common_value(ordered), _scale(ordered), tuple(bounds), fences)


def _scale(ordered: Array) -> tuple[float, float]:
    steps = np.diff(ordered)
    if not 0 < np.count_nonzero(steps) < min(MOST_LEVELS, len(ordered) // ROWS_PER_LEVEL):
        return np.nan, np.nan
    run = np.append(0, np.cumsum(steps > 1.5 * steps[steps > 0].min()))
    on_scale = ordered[run == run[len(run) // 2]]
    return on_scale[0], on_scale[-1]


def _fence(ordered: Array) -> float:
    """Return the middle of the plainest gap among the largest values; infinity if none is."""
    origin = ordered[len(ordered) // 10]
    sizes = ordered[ordered > origin][::-1] - origin
    ratios = sizes[:-1] / sizes[1:]
    # What lies beyond a gap is a minority, of all the rows and of those above a common value.
    most = min(0.45 * len(ordered), 2 / 3 * len(sizes))
    counts = 1 + np.flatnonzero(ratios > LEAST_GAP)
    best, fence = GAP_EVIDENCE, np.inf
    for count in counts[(counts >= LEAST_HEAP) & (counts < most)]:
        outer, inner, evidence = sizes[count - 1], sizes[count], count * np.log(ratios[count - 1])
        # Among counts or round numbers the first few steps are all long, and many more follow.
        is_step = outer - inner <= 1.5 * (inner - sizes[sizes < inner].max(initial=0))
        is_spread = sizes[count // 4] / sizes[3 * count // 4] > ratios[count - 1]
        # Most of the untied rows may share one code, but several values there are a banded scale.
        is_spread |= 2 * count > len(sizes) and sizes[0] > outer
        # Zero is far more often an honest amount than a code.
        if evidence > best and not is_step and not is_spread and ordered[-count:].any():
            best, fence = evidence, origin + (outer + inner) / 2
    return fence
