"""Judge a mixed model's groups: each random effect is calibrated as a regression's residual."""

import numpy as np

from robustmodels.arrays import Array
from robustmodels.calibration import residuals
from robustmodels.calibration.alternation import Assumptions
from robustmodels.core.driver import Control
from robustmodels.core.search import Search, search_size, subsample
from robustmodels.models.mixed.likelihood import Solution
from robustmodels.models.mixed.problem import BetweenGroups, Mixed
from robustmodels.weighting import Entropy

# Wrong groups inflate Θ and move their neighbours' effects, so all are judged again without them.
ROUNDS = 3
# An effect with this much more variance is free: it is measured, and says nothing of the others.
FREE_RATIO = 1e6
# A direction of β is refitted to the groups if they hold this share of its information.
BETWEEN_SHARE = 0.5


def judge_groups(
    fit: Solution, eps: float, assume: Assumptions, control: Control
) -> tuple[list[Array], Solution]:
    """Return the probability that each group is honest, and the fit without the others.

    The finest grouping goes first, or one wrong class would condemn its school.
    """
    problem, verdicts = fit.rows.problem, []
    for k, (codes, _) in enumerate(problem.effects.groupings):
        rows, wrong, seen = fit.rows, np.zeros(codes.max() + 1, bool), fit
        for _ in range(ROUNDS):
            if wrong.any():
                seen = Solution(rows, fit.ratios, {k: FREE_RATIO * wrong})
            effects = standardised_effects(seen, k, FREE_RATIO * wrong)
            honest = np.min([_weigh(problem, *e, eps, assume, control) for e in effects], axis=0)
            if np.array_equal(honest < 0.5, wrong):
                break
            wrong = honest < 0.5
            seen = fit = problem.reml(rows.weights * ~wrong[codes], fit.ratios, rough=True)
        verdicts.append(honest)
    return verdicts, fit


def standardised_effects(fit: Solution, k: int, added: Array) -> list[tuple[Array, Array]]:
    """Give each effect of grouping `k` over its own deviation, and that ratio's slopes in -β.

    The variance that `fit` `added` to a level is taken off. A level with no data gets NaN.
    """
    levels, span = fit.levels[k], fit.rows.problem.spans[k]
    ratios, width = fit.ratios[span, span], levels.scores.shape[1]
    parts = np.concatenate([levels.information, levels.scores[..., None], levels.exog], axis=2)
    free = added > 0
    undo = np.eye(width) - added[free, None, None] * levels.information[free]
    parts[free] = np.linalg.solve(undo, parts[free])
    parts = ratios @ parts
    variances = np.vecdot(parts[..., :width], ratios)
    has_data = variances > 1e-6 * np.median(variances, axis=0)
    scaled = parts[..., width:] / np.sqrt(np.where(has_data, variances, np.nan))[..., None]
    return [(scaled[:, c, 0] / np.sqrt(fit.scale), scaled[:, c, 1:]) for c in range(width)]


def _weigh(
    problem: Mixed, effects: Array, exog: Array, eps: float, assume: Assumptions, control: Control
) -> Array:
    """Search and calibrate the regression of one effect on the columns that can explain it."""
    weights, known = np.ones(len(effects)), np.isfinite(effects)
    shares, directions = np.linalg.eigh(exog[known].T @ exog[known])
    columns = exog[known] @ directions[:, shares >= min(BETWEEN_SHARE, shares.max())]
    between = BetweenGroups(problem, effects[known], columns)
    if between.has_spare_rows(eps):
        rng = np.random.default_rng(0)
        search = Search(subsample(between, search_size(between), rng), None, rng)
        bulk = search.find_bulk(Entropy(eps), control, search.starts(eps))
        # A few groups pass too easily for a normal core, and each that is lost costs many rows.
        assume = assume._replace(tests_core=False)
        weights[known] = residuals.calibrate(between, bulk, assume, control).weights
    return weights
