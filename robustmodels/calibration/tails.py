"""Learn how far honest values reach on each side, and weigh those that stand apart.

On each side, an honest size a is such that v(a) is half-normal with scale σ, where v is the
identity up to a knee k and k + log(1 + τ(a - k))/τ beyond it. That is a normal tail at τ = 0, and
grows through log-normal ones. Contamination is a mixture component: a free one further out, normal
in √a, or one of known shape, such as that of slipped decimals. Each honest shape is fitted by EM,
alone and with each component, and the fits are averaged.

The values enter only as a histogram, so the cost is free of their number.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr, rel_entr, softmax

from robustmodels.arrays import Array, PerRow, blockwise, by_block

# The histogram's nodes: even near zero, then 6% apart up to a size of 10,000.
SPACING = 0.06
SIZES = np.sinh(SPACING * np.arange(178)) / 2
# The honest shapes. The first is normal, and the last few have a normal core.
KNEES = np.repeat([0, 1.5], [13, 5])[:, None]
TAUS = np.r_[1e-9, np.geomspace(1 / 16, 8, 12), np.geomspace(1 / 4, 4, 5)][:, None]
# Contamination nearer than this many deviations cannot be told from the tail that it lies in.
NEAREST = 3.0
# Sizes up to this are counted but not placed, or a peaked core would dictate the shape of its tail.
CENSORED = 1.0
# A component narrower than this share of its centre, in √a, would fit single rows.
LEAST_SPREAD = 0.09
# Each side may hold this many outliers with no evidence, which rejects a lone row from about 3.5
# deviations in a hundred rows, and later as the rows grow.
LONE_ROWS = 0.3
# A side with few values leans on this many of size one.
PRIOR_ROWS = 3
# Fewer rows than this, taken to be normal, say nothing of a scale for each side.
FEW_ROWS = 35
# In log-likelihood: the penalty of a tail that is not normal, to which (τσ)² is added, and that
# of a component. It pays for each row too, or large data would read misfit as errors.
SHAPE_PENALTY, COMPONENT_PENALTY, ROW_PENALTY = 1.5, 2.5, 0.2
# A component of known shape is far less apt to fit by accident, and pays this share of that.
KNOWN_SHARE = 0.15
# A slipped decimal multiplies a value by this.
SLIP = 10
EM_STEPS, MOST_LOOKS = 5, 3
# A size this many times the one before it ends the honest tail, which would stretch over the gap.
WIDE_GAP = 3.0
# Probabilities this near 0 or 1 are rounded: even a trace of a gross row would drag the fit.
ROUNDED = 0.08


def _stretch(sizes: PerRow) -> Array:
    return np.minimum(sizes, KNEES) + np.log1p(TAUS * np.maximum(sizes - KNEES, 0)) / TAUS


_STRETCHED = _stretch(SIZES)
_SLOPES = 1 / (1 + TAUS * np.maximum(SIZES - KNEES, 0))
_ROOTS = np.sqrt(SIZES.clip(1e-3))
_WIDTHS = np.gradient(SIZES) * np.where(SIZES > 0, 1, 0.5)
_UNITS = _stretch(1.0)
# No side is held to less than the common unit, since a short tail accuses rows that do no harm.
_LEAST_SIGMAS = _stretch(NEAREST) / NEAREST


class Candidates(NamedTuple):
    """Fitted models, by side, by component (none, free, and any known one), and by shape.

    Attributes
    ----------
    evidence : ndarray
        The log-likelihood, less every penalty but that for each row.
    claimed : ndarray
        The expected number of rows in the component, discounted if its shape is known.
    weights : callable
        Gives, with a further axis for the nodes, the probability that a value there is honest.
    """

    evidence: Array
    claimed: Array
    sigmas: Array
    weights: Callable[[], Array]

    def penalised(self, row_penalty: float = ROW_PENALTY) -> Array:
        """Return the evidence, less a penalty for each row claimed."""
        return self.evidence - row_penalty * self.claimed

    def averaged(self, row_penalty: float) -> "Tails":
        """Average each side's models by their penalised evidence."""
        odds = softmax(self.penalised(row_penalty), axis=(1, 2))
        return Tails(rounded(np.einsum("scm,scmk->sk", odds, self.weights())), self.sigmas, odds)


class Tails(NamedTuple):
    """The probability that a standardised value is honest; call it on the values.

    Attributes
    ----------
    weights : ndarray of shape (2, nodes)
        That probability at each node, for negative and for positive values.
    sigmas, probabilities : ndarrays of shape (2, components, shapes)
        Each candidate model's scale, and its share of the average.
    """

    weights: Array
    sigmas: Array
    probabilities: Array

    def __call__(self, values: Array) -> Array:
        return interpolate(self.weights, values)

    def elasticity(self, values: Array) -> Array:
        """Return the slope of the weight in the logarithm of each value's size."""
        return (self(values * np.exp(SPACING)) - self(values / np.exp(SPACING))) / (2 * SPACING)

    def quantiles(self, shares: Array, negative: float) -> Array:
        """Return quantiles of the honest values, of which the share `negative` is below zero."""
        beyond = 2 * ndtr(-_STRETCHED[: self.sigmas.shape[-1]] / self.sigmas[..., None])
        lower, upper = np.einsum("scm,scmk->sk", self.probabilities, beyond)
        below = np.append(negative * lower[::-1], 1 - (1 - negative) * upper)
        return np.interp(shares, below, np.append(-SIZES[::-1], SIZES))


def histogram(values: Array, mass: PerRow = 1.0) -> Array:
    """Share each value's mass between its two nodes; the result has shape (2, nodes)."""

    def count(values: Array, mass: PerRow) -> Array:
        node, past = locate(values)
        upper, length = past * mass, 2 * len(SIZES)
        return np.bincount(node, mass - upper, length) + np.bincount(node + 1, upper, length)

    return by_block(count, values, mass).sum(axis=0).reshape(2, -1)


def interpolate(table: Array, values: Array) -> Array:
    """Read a table of probabilities, of shape (2, nodes), at signed values."""
    heights = table.ravel()
    rises = heights[1:] - heights[:-1]
    # Most values lie in the core, where the table is still one.
    low, high = SIZES[np.maximum(np.cumprod(table == 1, axis=1).sum(axis=1) - 1, 0)]

    def read(values: Array) -> Array:
        rows, found = np.flatnonzero(~((-low < values) & (values < high))), np.ones(len(values))
        node, past = locate(values.take(rows))
        found[rows] = heights.take(node) + past * rises.take(node)
        return found

    return blockwise(read, values)


def learn_tails(counts: Array, eps: float, normal: bool, known: Array | None = None) -> Tails:
    """Average the candidate models of a histogram; if `normal`, only those of a normal tail.

    `known` is the histogram that one kind of error would have, if that can be foreseen.
    """
    weights = inside_gaps(counts)
    nshapes, censored = (1, 0) if normal else (len(TAUS), CENSORED)
    # One component cannot hold both gross values and near ones, so it looks again without them.
    for _ in range(MOST_LOOKS):
        seen = counts * (weights > 0)
        models = fit_candidates(seen, eps * seen.sum(), nshapes, known, censored)
        tails = models.averaged(0.0 if normal else ROW_PENALTY)
        weights = np.minimum(weights, tails.weights)
        rest = counts * (weights > 0)
        if (seen - rest).sum() < 0.5 or rest[:, SIZES > NEAREST].sum() < 0.5:
            break
    return tails._replace(weights=weights)


def wide_gaps(counts: Array, ratio: float = WIDE_GAP, least: float = NEAREST) -> Array:
    """Return the middle of each wide gap on one side of a histogram, nearest first.

    The size beyond a gap is `ratio` times that before it, which counts as `least` at least.
    """
    held = SIZES[counts > 1e-9]
    inner, outer = held[:-1].clip(least), held[1:]
    return np.sqrt(inner * outer)[outer > ratio * inner]


def inside_gaps(counts: Array, ratio: float = WIDE_GAP, least: float = NEAREST) -> Array:
    """Give a weight of one to the nodes of a histogram inside their side's first wide gap."""
    limits = [wide_gaps(side, ratio, least).min(initial=np.inf) for side in counts]
    return 1.0 * (np.array(limits)[:, None] > SIZES)


def rounded(probabilities: Array) -> Array:
    """Round probabilities that are nearly 0 or 1, without a jump."""
    return ((probabilities - ROUNDED) / (1 - 2 * ROUNDED)).clip(0, 1)


def fit_candidates(
    counts: Array,
    most: float,
    nshapes: int = len(TAUS),
    known: Array | None = None,
    censored: float = CENSORED,
) -> Candidates:
    """Fit the first `nshapes` shapes to each row of `counts`. A component holds `most` at most."""
    shapes, nodes = slice(nshapes), np.flatnonzero(counts.any(axis=0) | (censored >= SIZES))
    counts, core = counts[:, None, None, nodes], SIZES[nodes] <= censored
    rows, in_core = counts.sum(axis=-1, keepdims=True) + 1e-9, counts[..., core].sum(axis=-1)
    squares, powers = _STRETCHED[shapes, nodes] ** 2, _ROOTS[nodes, None] ** np.arange(3)
    fixed = None if known is None else _density_of(known)

    beyond = _first_cut(counts, rows, most, shapes, nodes)
    out = np.broadcast_to(SIZES[nodes] > NEAREST + 0.5, beyond.shape)
    apart = np.concatenate([out, beyond] + [out] * (known is not None), axis=1) * 1.0
    honest, apart[:, 0] = 1 - apart, 0
    # With no value out there, the components stay empty and one step is nearly enough.
    for _ in range(EM_STEPS if counts[..., SIZES[nodes] > NEAREST - 0.5].any() else 1):
        kept, moments = honest * counts, ((apart * counts) @ powers)[..., None] + 1e-200
        sigma = _sigma(
            np.vecdot(kept, squares)[..., None], kept.sum(-1, keepdims=True), rows, shapes
        )
        mass, first, second = moments[..., 0, :], moments[..., 1, :], moments[..., 2, :]
        centre, spread, _ = _component(mass, first, second, sigma, shapes)
        fitted = sigma, np.minimum(np.minimum(mass, most) / rows, 0.9), centre, spread, fixed, rows
        density, honest, apart = _posterior(*fitted, shapes, nodes)
        inner = density * (_WIDTHS[nodes] * core)
        counts = np.where(core, inner * (in_core / inner.sum(axis=-1))[..., None], counts)

    evidence = np.vecdot(np.log(density), counts * ~core) + in_core * np.log(inner.sum(axis=-1))
    evidence[..., 1:] -= SHAPE_PENALTY + (TAUS[shapes] * sigma)[..., 1:, 0] ** 2
    evidence[:, 1:] -= COMPONENT_PENALTY
    claimed = np.vecdot(apart, counts)
    if known is not None:
        evidence[:, 2] -= _imbalance(claimed[:, 2], evidence[:, 2], known)
        claimed[:, 2] *= KNOWN_SHARE

    @cache
    def weights() -> Array:
        # A wide component has a trace near zero, and a heavy tail outlasts a narrow component.
        honest = np.where(SIZES < NEAREST / 2, 1, _posterior(*fitted, shapes, slice(None))[1])
        return np.minimum.accumulate(honest, axis=-1)

    return Candidates(evidence, claimed, sigma[..., 0], weights)


def _imbalance(claimed: Array, evidence: Array, known: Array) -> Array:
    """Return the log-likelihood lost by a side that claims more than its part of the errors."""
    found = np.vecdot(softmax(evidence, axis=1), claimed)[:, None]
    parts = known[:, SIZES > NEAREST - 1].sum(axis=1, keepdims=True) + 1e-9
    expected = (claimed + found.sum() - found) * parts / parts.sum()
    return rel_entr(claimed, expected + 1e-9).clip(0)


def _density_of(counts: Array) -> Array:
    """Smooth a histogram into a density times √(2π), without the part that a core would hide."""
    smooth = gaussian_filter1d(counts, 3.0) * (SIZES > NEAREST - 1)
    return smooth / (smooth.sum(axis=1, keepdims=True) + 1e-9) * (np.sqrt(2 * np.pi) / _WIDTHS)


def _first_cut(counts: Array, rows: Array, most: float, shapes: slice, nodes: Array) -> Array:
    """Mark the nodes beyond the likeliest cut into honest values and a component."""
    roots = _ROOTS[nodes]
    below, squares = counts.cumsum(-1), (counts * _STRETCHED[shapes, nodes] ** 2).cumsum(-1)
    running = [(counts * roots**power).cumsum(-1) for power in range(3)]
    above, first, second = (sums[..., -1:] - sums + 1e-9 for sums in running)
    sigma = _sigma(squares, below, rows, shapes)
    _, spread, variance = _component(above, first, second, sigma, shapes)
    value = (counts * np.log(4 * _SLOPES[shapes, nodes] * roots)).cumsum(-1)
    value += below * np.log((below + 1e-9) / rows / sigma) - squares / (2 * sigma**2)
    fit = np.log(np.minimum(above, most + 1e-9) / rows / spread) - variance / (2 * spread**2)
    value += above * (fit - ROW_PENALTY)
    starts_out = np.append(SIZES[nodes[1:]], 0) > NEAREST - 1
    value = np.where(starts_out & (above > 0.5), value, -np.inf)
    cut = np.where(value.max(-1) > -np.inf, value.argmax(-1), len(nodes))
    return np.arange(len(nodes)) > cut[..., None]


def _sigma(squares: Array, mass: Array, rows: Array, shapes: slice) -> Array:
    estimate = np.sqrt((squares + PRIOR_ROWS * _UNITS[shapes] ** 2) / (mass + PRIOR_ROWS))
    is_free = shapes.stop > 1 or rows.sum() >= FEW_ROWS
    return np.maximum(estimate * is_free, _LEAST_SIGMAS[shapes])


def _component(
    mass: Array, first: Array, second: Array, sigma: Array, shapes: slice
) -> tuple[Array, Array, Array]:
    """Return a component's centre and spread in √a, and its rows' mean square about the centre."""
    knee, tau, mean = KNEES[shapes], TAUS[shapes], first / mass
    nearest = knee + np.expm1(np.minimum(tau * (NEAREST * sigma - knee), 100)) / tau
    centre = np.maximum(mean, np.sqrt(nearest))
    variance = second / mass + centre * (centre - 2 * mean)
    return centre, np.sqrt(np.maximum(variance, (LEAST_SPREAD * centre) ** 2)), variance


def _posterior(
    sigma: Array,
    share: Array,
    centre: Array,
    spread: Array,
    fixed: Array | None,
    rows: Array,
    shapes: slice,
    nodes: Array | slice,
) -> tuple[Array, Array, Array]:
    """Return the density at the nodes times √(2π), and the honest and the component's shares."""
    deviations = _STRETCHED[shapes, nodes] / sigma
    # A lone outlier has a Pareto density, so that no size is too gross for it.
    beyond = np.maximum(deviations, NEAREST)
    lone = np.exp(-(NEAREST**2) / 2 * np.square(beyond - deviations)) / np.square(beyond)
    lone *= np.sqrt(2 * np.pi) * NEAREST * LONE_ROWS / np.maximum(rows, PRIOR_ROWS) / sigma
    honest, apart = _bell(deviations) * (2 * (1 - share) / sigma), np.zeros(lone.shape)
    roots, slopes = _ROOTS[nodes], _SLOPES[shapes, nodes]
    free = _bell((roots - centre[:, 1]) / spread[:, 1])
    apart[:, 1] = free * (share[:, 1] / spread[:, 1]) / (2 * roots)
    if fixed is not None:
        apart[:, 2] = share[:, 2] * fixed[:, None, nodes]
    density = (honest + lone) * slopes + apart
    return density, honest * slopes / density, apart / density


def _bell(values: Array) -> Array:
    # Underflow is many times slower than arithmetic.
    return np.exp(-0.5 * np.minimum(np.square(values), 400))


def locate(values: Array) -> tuple[Array, Array]:
    """Return the node under each value, in a flattened table, and the way on to the next."""
    position = np.fmin(np.arcsinh(2 * np.abs(values)) / SPACING, len(SIZES) - 1.000001)
    node = position.astype(np.intp)
    return node + len(SIZES) * (values > 0), position - node
