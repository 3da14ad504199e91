"""One Newton step on a family's dispersion."""

from typing import Any

import numpy as np
from scipy.optimize import nnls

from robustmodels.arrays import Array, PerRow, blocks, pick
from robustmodels.families import Family

# Overdispersion counts only once it is this many standard errors above none.
SIGNIFICANT = 2.0
# Enough rows to average a smooth function of the means.
EVIDENCE_ROWS = 20_000


def dispersion_step(
    family: Family,
    problem: Any,
    eta: Array,
    deviance: Array,
    mass: Array,
    expected: PerRow,
    df: float,
    least: float,
) -> tuple[Family, float]:
    """Move the dispersion towards the root of Σ w·u·(d - E[d]·df / Σw) = 0.

    Here d is the family's dispersion statistic and u the slope of its log variance; `expected`
    holds E[d]. Returns the new family, and the step's squared length in standard errors.
    """
    # Fitting the coefficients takes its share of the deviance, but not of a likelihood's score.
    spare = 1.0 if family.reports_dispersion else df / max(mass.sum(), df)
    if family.has_scale:
        total = mass @ expected if np.ndim(expected) else mass.sum() * expected
        scale = max(mass @ deviance / max(spare * total, 1e-300), least)
        return family.with_dispersion((scale,)), np.log(scale / family.scale) ** 2 * df / 2

    count, wanted = len(family.dispersion), mass * expected * spare
    information, gradient = np.zeros((count, count)), np.zeros(count)
    for rows in blocks(len(eta), 4):
        mean, size = family.mean(eta[rows]), pick(problem.size, rows)
        statistic = family.dispersion_statistic(problem.endog[rows], mean, size, deviance[rows])
        slopes = np.array(family.dispersion_slopes(mean, size))
        information += (slopes * wanted[rows]) @ slopes.T
        gradient += slopes @ (mass[rows] * statistic - wanted[rows])
    units = np.sqrt(information.diagonal())
    if not (np.all(units > 0) and np.isfinite(information).all() and np.isfinite(gradient).all()):
        return family, 0.0
    # Where all rows have one mean the parameters are confounded; the ridge keeps them put.
    factor = np.linalg.cholesky(information / units / units[:, None] + 1e-6 * np.eye(count))
    old = np.array(family.dispersion) * units
    new = nnls(factor.T, factor.T @ old + np.linalg.solve(factor, gradient / units))[0]
    if new.any() and not family.reports_dispersion:
        # Chance overdispersion would admit the nearest outliers, which would raise it further.
        rows = slice(None, None, len(eta) // EVIDENCE_ROWS + 1)
        trial = family.with_dispersion(new / units)
        logs = np.log(trial.inflation(family.mean(eta[rows]), pick(problem.size, rows)))
        evidence = wanted[rows] @ logs**2 * rows.step / 2
        new *= max(1 - SIGNIFICANT**2 / max(evidence, 1e-9), 0)
    return family.with_dispersion(new / units), float(np.sum((factor.T @ (new - old)) ** 2) / 2)
