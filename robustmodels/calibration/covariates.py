"""Find errors in a covariate: values that stand apart in their column, and that the response
does not follow.

Standing apart only makes a value suspect, since honest columns have extreme values too. It is wrong
if the responses fit better with an ordinary value in its place than under any refit that keeps it.
"""  # noqa: D205

import re
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from robustmodels.arrays import Array, PerRow, common_value, pick, weighted_sum
from robustmodels.backends.storage import column_blocks, column_of, sorted_columns, with_column
from robustmodels.calibration.tails import (
    NEAREST,
    SIZES,
    SLIP,
    WIDE_GAP,
    fit_candidates,
    histogram,
    interpolate,
    rounded,
    wide_gaps,
)

# A column is looked at only if some value lies this many of its deviations from the median.
LEAST_DEVIATIONS = 4.0
# The last rows stand far apart in a spline's last column, where a code bends no other row's fit.
SPLINE = r"\b(bs|cr|cc|te)\("
# Each group of suspects costs a refit, so only the plainest are followed up.
MOST_GROUPS = 10
# Columns are less regular than residuals, so a free component pays this much more for each row.
ROW_PENALTY = 0.4
# Labels say little row by row, so under them it must first gain this much by the column alone.
LEAST_GAIN_FOR_LABELS = 4.0
# A column is skewed if one outer decile is this many times as far from the median as the other.
# Its long tail can pass for errors, but in real columns gains no more than about 6 by that.
SKEWED, PLAIN_GAIN = 1.3, 8.0
# The responses can tell slips one by one, so the column may speak against them by this much.
SLIP_FAVOUR = 2.0
# The log-odds that a group which stands apart is wrong, before the response is heard: one of
# various values, and one that repeats a value or lies this many deviations out, as codes do.
LOG_ODDS, CODE_LOG_ODDS, GROSS = -1, 3, 100
# A power of a skewed variable has honest values so far out. So the gap before them must
# be this unlikely, in logs, under the tail that so many of the next values show.
GAP_EVIDENCE, TAIL_ROWS = 5.0, 10
# A row whose scaled loss passes this with either value is wrong in some other way.
UNEXPLAINED = 16.0
# One row's word on its own value is taken under Student's t, since honest residuals are heavy too.
STUDENT_DF = 6
# A group is wrong too if it misses together, by this many of its own deviations, and a refit to it
# costs this much: each row may be plausible alone, but at their leverage they bend the fit far.
JOINT_MISS, JOINT_COST = 2.0, 12.0


class Suspects(NamedTuple):
    """The values at one end of a column that stand apart from the rest.

    Attributes
    ----------
    centre, unit : float
        What standardises the column. The unit is negative for its lower end.
    table : ndarray
        The probability, by the column alone, that a standardised value belongs with the rest.
    ordinary : ndarray
        Evenly spaced quantiles of the rest.
    log_odds : float
        That they are wrong, by the column alone.
    are_slips : bool
        Whether they lie where slipped decimals would, and so overlap the rest.
    is_tail : bool
        Whether they may be no more than the long tail of a skewed column.
    limit : float
        The size past which values belong to another group, beyond a wide gap.
    """

    column: int
    centre: float
    unit: float
    table: Array
    ordinary: Array
    log_odds: float
    are_slips: bool
    is_tail: bool
    limit: float = np.inf

    def sizes(self, covariates: Array) -> Array:
        """Return how many deviations each value lies towards this end."""
        return (column_of(covariates, self.column) - self.centre) / self.unit

    def weights(self, covariates: Array) -> Array:
        """Return the probability that each value belongs with the rest."""
        return rounded(self.probabilities(covariates))

    def probabilities(self, covariates: Array) -> Array:
        """Return the same without rounding."""
        sizes = self.sizes(covariates)
        return np.where(sizes > self.limit, 1, interpolate(self.table, sizes))


def find_suspects(problem: Any, eps: float, least_gain: float = 0.0) -> list[Suspects]:
    """Look over each column that has more than two values."""
    found, names = list[Suspects](), problem.covariate_names
    splines = [j for j, name in enumerate(names) if re.search(SPLINE, str(name))]
    for first, block in column_blocks(problem.covariates):
        ordered = sorted_columns(block)
        for column in first + _far_reaching(ordered):
            if column not in splines:
                found += _suspects_in(int(column), ordered[column - first], eps, least_gain)
    return sorted(found, key=lambda group: -group.log_odds)[:MOST_GROUPS]


def _far_reaching(ordered: Array) -> Array:
    """List the sorted columns, given one per row, that reach further than normal ones would."""
    nrows = ordered.shape[1]
    varied = np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1) > 1
    # A normal column's outer deciles lie 1.3 deviations out; this passes over most columns.
    places = np.array([0, min(2, nrows - 1), nrows // 10, nrows // 4])
    lower, upper, centre = ordered[:, places].T, ordered[:, -1 - places].T, ordered[:, nrows // 2]
    first, third = np.maximum(upper[:2] - centre, centre - lower[:2])
    spread = np.minimum((upper[2] - lower[2]) / 2.56, (upper[3] - lower[3]) / 1.35)
    # One value passes the normal extreme in a sixth of normal columns, but three do not.
    reach, least = np.sqrt(2 * np.log(nrows)), 0.9 * LEAST_DEVIATIONS
    is_far = (first > max(reach + 1, least) * spread) | (third > max(reach, least) * spread)
    return np.flatnonzero(varied & is_far)


def _suspects_in(column: int, values: Array, eps: float, least_gain: float) -> list[Suspects]:
    centre = values[len(values) // 2]
    offsets = values[values != common_value(values)] - centre
    if np.mean(offsets == 0) > 0.5:  # The median is the less common value of a dummy.
        offsets = values[values != centre] - centre
    sizes = np.sort(np.abs(offsets))
    unit = sizes[int(0.6 * len(sizes))] / 0.84
    for _ in range(2 if unit > 0 else 0):
        unit *= np.sqrt(np.mean((sizes[sizes < 3.5 * unit] / unit) ** 2))
    if not sizes[-1] > LEAST_DEVIATIONS * unit > 0:
        return []
    counts, found = histogram(offsets / unit), []
    # Codes beyond an outlying but honest group would condemn it too, so each is judged alone.
    limits = np.array([_last_gap(side) for side in counts])
    for side in np.flatnonzero(limits < np.inf):
        table, counts[side] = 1.0 * (limits[side] > SIZES), counts[side] * (limits[side] > SIZES)
        found.append(_group(column, values, centre, unit if side else -unit, table))

    sides = np.flatnonzero(counts[:, SIZES > LEAST_DEVIATIONS].sum(axis=1) > 0.5)
    slips = histogram((SLIP * values[values != 0] - centre) / unit)
    models = fit_candidates(counts[sides], eps * len(values), known=slips[sides])
    for side, evidence, weights in zip(sides, models.penalised(), models.weights(), strict=True):
        gains = np.logaddexp.reduce(evidence, axis=1)
        gains -= gains[0]
        best = int(np.argmax(gains - [0, least_gain, -SLIP_FAVOUR]))
        table, signed = softmax(evidence[best]) @ weights[best], unit if side else -unit
        table[(LEAST_DEVIATIONS - 1) * (best < 2) > SIZES] = 1
        inside = values[(values - centre) / signed < limits[side]]
        if group := _group(column, inside, centre, signed, table):
            gains[1] -= ROW_PENALTY * (counts[side] @ (table < 0.5))
            log_odds = min(group.log_odds, gains[best] if best else np.inf)
            group = group._replace(is_tail=group.is_tail and gains.max() < PLAIN_GAIN)
            found.append(group._replace(log_odds=log_odds, are_slips=best == 2, limit=limits[side]))
    return [group for group in found if group]


def _last_gap(counts: Array) -> float:
    """Return the middle of the last wide gap between extreme values; infinity if there is none."""
    middles = wide_gaps(counts * (SIZES > LEAST_DEVIATIONS))
    return middles[-1] if len(middles) else np.inf


def _group(column: int, values: Array, centre: float, unit: float, kept: Array) -> Suspects | None:
    """Describe the values that stand apart, given the probability of each size that does not."""
    sizes, table = (values - centre) / unit, np.array([np.ones_like(kept), kept])
    apart = interpolate(table, sizes) < 0.5
    if not 0 < apart.mean() < 0.4:
        return None
    # A heap beside the rest is a ceiling, and no code.
    nearest, edge = sizes[apart].min(), sizes[~apart].max()
    is_code = np.ptp(sizes[apart]) == 0 and apart.sum() > 2 and nearest > edge + 1
    log_odds = CODE_LOG_ODDS if is_code or _is_gross(sizes[apart], sizes[~apart]) else LOG_ODDS
    rest = values[~apart]
    ordinary = rest[(np.arange(1, 10, 2) * len(rest)) // 10]
    # The values are in order, so their deciles can be read off.
    places = np.array([0.1, 0.9]) * (len(sizes) - 1)
    near, far = np.abs(np.interp(places, np.arange(len(sizes)), sizes[:: 1 if unit > 0 else -1]))
    adjoins = not is_code and nearest < WIDE_GAP * max(edge, NEAREST)
    is_tail = adjoins and far >= SKEWED * near
    return Suspects(column, centre, unit, table, ordinary, log_odds, False, is_tail)


def _is_gross(apart: Array, rest: Array) -> bool:
    """Tell whether some sizes lie far out, beyond a gap too wide for the tail of the rest."""
    if apart.min() <= GROSS:
        return False
    top = np.log(np.sort(rest)[-TAIL_ROWS:].clip(1))
    # Hill's estimate. Under a Pareto tail the gap, times its rank, is exponential with this mean.
    mean_gap = np.mean(top - top[0])
    return len(apart) * (np.log(apart.min()) - top[-1]) > GAP_EVIDENCE * mean_gap


def confirm(
    problem: Any, suspects: list[Suspects], weights: Array, params: Array, scale: float
) -> list[Suspects]:
    """Return the groups that are wrong. `scale` is the variance by which a loss is divided."""
    apart = [group.weights(problem.covariates) < 0.5 for group in suspects]
    ncolumns = np.sum(apart, axis=0)
    weights = weights * (ncolumns == 0)
    params, is_numeric = problem.solve(weights, params), problem.classifier() is None
    losses, wrong, lost = problem.loss(params) / scale, [], np.zeros(problem.nobs, bool)
    limit = UNEXPLAINED + problem.penalty(params) / scale if is_numeric else np.inf
    for group, marks in zip(suspects, apart, strict=True):
        # A row that is far out in another column too may be predicted wildly whatever this value.
        alone = marks & (ncolumns == 1)
        rows = np.flatnonzero(alone if 2 * alone.sum() > marks.sum() else marks)
        # A wrong variable shows in each term that is made of it, so all are replaced together.
        cells = [(other, also[rows]) for other, also in zip(suspects, apart, strict=True)]
        replaced = _replaced_loss(problem, rows, cells, params, scale)
        if not is_numeric:  # Across a sharp boundary, a few ordinary values may all miss a label.
            replaced = np.minimum(replaced, UNEXPLAINED)
        telling = np.fmin(losses[rows], replaced) < limit
        with_them = weights.copy()
        with_them[rows[telling]] = 1
        # From `params` these rows' predictions may be too wild for a solve to recover.
        refit = problem.loss(problem.solve(with_them, None)) / scale
        cost = weighted_sum(with_them, refit) - weighted_sum(weights, losses)
        if not group.log_odds + (cost - replaced[telling].sum()) / 2 <= 0 or (
            is_numeric and _miss_together(problem.take(rows[telling]), params, scale, cost)
        ):
            wrong.append(group)
            lost |= marks * (group.log_odds == CODE_LOG_ODDS)
    # A code shows in each term of its variable, and the responses may speak in only one of them.
    return [
        group
        for group, marks in zip(suspects, apart, strict=True)
        if any(group is each for each in wrong)
        or (group.log_odds == CODE_LOG_ODDS and np.any(marks & lost))
    ]


def _miss_together(group: Any, params: Array, scale: float, cost: float) -> bool:
    if group.nobs <= JOINT_COST / 2:
        return False
    residuals = group.residuals(params)[0] / np.sqrt(scale)
    spread = max(residuals.std(), 1)
    is_plain = cost - group.nobs * (spread**2 + group.penalty(params) / scale) > JOINT_COST
    return is_plain and abs(residuals.mean()) > JOINT_MISS * spread


def cell_weights(
    problem: Any, groups: list[Suspects], params: Array | None = None, scale: PerRow = 1.0
) -> PerRow:
    """Return the probability that each row's covariates are right."""
    product: PerRow = 1.0
    for group in groups:
        weights = group.weights(problem.covariates)
        if group.are_slips and params is not None:
            prior = group.probabilities(problem.covariates)
            rows = np.flatnonzero(prior < 1)
            log_odds = logit(prior[rows]) - _log_ratios(problem, group, rows, params, scale)
            weights[rows] = rounded(expit(log_odds))
        product = product * weights
    return product


def blamed_columns(suspects: list[Suspects], wrong: list[Suspects], covariates: Array) -> Array:
    """Return the column in which each row stands furthest apart; -1 if it does in none."""
    columns, worst = np.full(len(covariates), -1), np.zeros(len(covariates))
    for group in suspects + wrong:
        sizes = group.sizes(covariates)
        blamed = group.weights(covariates) < (1 if group.are_slips else 0.5)
        blamed &= sizes > worst
        columns[blamed], worst[blamed] = group.column, sizes[blamed]
    return columns


def _log_ratios(problem: Any, group: Suspects, rows: Array, params: Any, scale: PerRow) -> Array:
    """Return the log-likelihood of each row with its decimal put back, less that as it is."""
    part, scale = problem.take(rows), pick(scale, rows)
    put_back = column_of(part.covariates, group.column) / SLIP
    versions = part, part.with_covariates(with_column(part.covariates, group.column, put_back))
    own, replaced = ((each.loss(params) - problem.penalty(params)) / scale for each in versions)
    least = np.minimum(own, replaced).clip(max=0)  # A partial likelihood has no floor at all.
    ratios = np.log1p((own - least) / STUDENT_DF) - np.log1p((replaced - least) / STUDENT_DF)
    return ((STUDENT_DF + 1) / 2 * ratios).clip(-30, 30)


def _replaced_loss(
    problem: Any, rows: Array, cells: list[tuple[Suspects, Array]], params: Array, scale: PerRow
) -> Array:
    """Return the rows' scaled loss, with the likelihood averaged over ordinary values."""
    part, losses = problem.take(rows), []
    for values in zip(*(group.ordinary for group, _ in cells), strict=True):
        covariates = part.covariates
        for (group, marks), value in zip(cells, values, strict=True):
            column = np.where(marks, value, column_of(covariates, group.column))
            covariates = with_column(covariates, group.column, column)
        losses.append(part.with_covariates(covariates).loss(params) / scale)
    return 2 * (np.log(len(losses)) - np.logaddexp.reduce(np.array(losses) / -2))
