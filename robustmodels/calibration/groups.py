"""Judge a mixed model's groups by their random effects, whose shape is unknown.

Real effects are long-tailed, and a lost group costs many rows. So standing apart from the others
only makes a group suspect. It is wrong if the fit without the suspects finds it grossly far out.
"""

import numpy as np

from robustmodels.arrays import Array
from robustmodels.calibration.margins import column_margin
from robustmodels.core.driver import Control
from robustmodels.core.search import Search, search_size, subsample
from robustmodels.models.mixed.likelihood import Solution, Weighted
from robustmodels.models.mixed.problem import BetweenGroups, Mixed
from robustmodels.weighting import Entropy

# Wrong groups inflate Θ and move their neighbours' effects, so all are judged again without them.
ROUNDS = 3
# An effect with this much more variance is free: it is measured, and says nothing of the others.
FREE_RATIO = 1e6
# A direction of β is refitted to the groups if they hold this share of its information.
BETWEEN_SHARE = 0.5
# A wrong group lies this many deviations out. Noise and few groups blur an effect, so a higher
# figure would often miss errors of ten.
GROSS = 5.0

# One effect of each level over its own deviation, or NaN with no data; and its slopes in -β.
Effect = tuple[Array, Array]


def suspect_groups(fit: Solution, eps: float, control: Control) -> tuple[list[Array], Array]:
    """Mark the levels of each grouping that stand apart, and return Θ without them.

    The finest grouping goes first, or one wrong class would condemn its school.
    """
    problem, suspects = fit.rows.problem, []
    for k, (levels, _) in enumerate(problem.effects.shapes):
        rows, marks = fit.rows, np.zeros(levels, bool)
        effects = _standardised(fit, k, marks)
        for _ in range(ROUNDS):
            apart = np.any([_apart(problem, *each, eps, control) for each in effects], axis=0)
            if np.array_equal(apart, marks):
                break
            fit, effects = _without(rows, fit.ratios, k, marks := apart)
        suspects.append(marks)
    return suspects, fit.ratios


def wrong_groups(
    problem: Mixed, weights: Array, ratios: Array, suspects: list[Array]
) -> list[Array]:
    """Mark the suspects that lie grossly far out, under these weights of the rows."""
    wrong = list(suspects)
    for k, marks in enumerate(suspects):
        # Each group that comes back widens the spread by which the others are measured.
        while marks.any():
            others = [each & (j != k) for j, each in enumerate(wrong)]
            rows = Weighted(problem, weights * ~problem.rows_of(others))
            effects = _without(rows, ratios, k, marks)[1]
            wrong[k] = marks & np.any([_gross(*each, np.sum(~marks)) for each in effects], axis=0)
            if np.array_equal(wrong[k], marks):
                break
            marks = wrong[k]
    return wrong


def _without(rows: Weighted, ratios: Array, k: int, marks: Array) -> tuple[Solution, list[Effect]]:
    """Fit without some levels of grouping `k`, and measure every level's effects by that fit."""
    codes = rows.problem.effects.groupings[k].codes
    fit = rows.problem.reml(rows.weights * ~marks[codes], ratios, rough=True)
    return fit, _standardised(Solution(rows, fit.ratios, {k: FREE_RATIO * marks}), k, marks)


def _standardised(fit: Solution, k: int, free: Array) -> list[Effect]:
    """Standardise each effect of grouping `k`, as if `fit` had not set some levels `free`."""
    levels = fit.levels[k]
    width = levels.scores.shape[1]
    parts = np.concatenate([levels.information, levels.scores[..., None], levels.exog], axis=2)
    undo = np.eye(width) - FREE_RATIO * levels.information[free]
    parts[free] = np.linalg.solve(undo, parts[free])
    # This is near Θ, but still shows an effect whose variance is zero.
    spread = np.linalg.pinv(parts[..., :width].mean(axis=0))
    parts = spread @ parts
    variances = np.vecdot(parts[..., :width], spread)
    has_data = variances > 1e-6 * np.median(variances, axis=0)
    scaled = parts[..., width:] / np.sqrt(np.where(has_data, variances, np.nan))[..., None]
    return [(scaled[:, c, 0] / np.sqrt(fit.scale), scaled[:, c, 1:]) for c in range(width)]


def _apart(problem: Mixed, effects: Array, exog: Array, eps: float, control: Control) -> Array:
    """Mark the effects that stand apart, less what the columns that vary between groups explain."""
    marks, known = np.zeros(len(effects), bool), np.isfinite(effects)
    shares, directions = np.linalg.eigh(exog[known].T @ exog[known])
    columns = exog[known] @ directions[:, shares >= min(BETWEEN_SHARE, shares.max())]
    between = BetweenGroups(problem, effects[known], columns)
    if between.has_spare_rows(eps):
        rng = np.random.default_rng(0)
        search = Search(subsample(between, search_size(between), rng), None, rng)
        bulk = search.find_bulk(Entropy(eps), control)
        residuals = between.residuals(bulk.run.params)[0]
        marks[known] = column_margin(residuals, None, eps)(residuals) < 0.5
    return marks


def _gross(effects: Array, exog: Array, others: int) -> Array:
    """Mark the effects that lie grossly far out, allowing for the errors of β and of Θ."""
    student = max(others - 1, 2) / max(others - 3, 0.5)  # The variance of t, where it has one.
    return effects**2 > GROSS**2 * student * (1 + np.vecdot(exog, exog))
