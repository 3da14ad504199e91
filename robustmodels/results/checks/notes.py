"""The summary's notes on what the rejected rows change, and on what the kept ones decide."""

import numpy as np
import pandas as pd

from robustmodels.arrays import Array, blocks, counted, map_blocks, pick
from robustmodels.calibration.residuals import ResidualModel
from robustmodels.core.fit import Fit, InferredFit
from robustmodels.core.problem import BaseProblem, Estimating
from robustmodels.data.columns import abridged
from robustmodels.inference.estimates import Estimates
from robustmodels.inference.influence import RowInfluence

# Noise whose scale varies by less than this factor is not worth a note.
NOTABLE_SPREAD = 2.0
# The rejected rows lie on one side if this share of them does.
ONE_SIDED = 0.9


def disagreement(
    problem: BaseProblem, fit: Fit, estimates: Estimates, terms: dict[str, list[int]]
) -> list[str]:
    """Name the terms that the classical fit moves by over a standard error, as DFBETAS would."""
    if fit.weights.min() >= 1 or np.isnan(estimates.bse).all():
        return []
    moved = np.abs(classical_params(problem, fit) - estimates.values) > estimates.bse
    names = dict(enumerate(estimates.names)) | {j: term for term, at in terms.items() for j in at}
    if not moved.any():
        return []
    return [
        "The classical fit disagrees by more than a standard error on "
        f"{abridged(dict.fromkeys(names[int(j)] for j in np.flatnonzero(moved)))}. "
        "Compare `classical`."
    ]


def classical_params(problem: BaseProblem, fit: Fit) -> Array:
    """Solve the problem with every row taken to be clean, starting from the robust fit."""
    return problem.solve(np.ones(problem.nobs) * fit.sampling, fit.params)


def variance(problem: Estimating, fit: InferredFit, columns: list[str]) -> list[str]:
    """Describe the variance function, given the covariates' names if they have any."""
    found = fit.calibration
    if fit.is_exact or not isinstance(found, ResidualModel):
        return []
    if not len(found.variance.terms):
        return []
    # The residuals are quoted and not the function, which can overshoot them at its ends.
    scales = pick(found.scales(problem, fit.eta), fit.kept)
    residuals = problem.residuals(fit.params)[0][fit.kept]
    low, high = np.quantile(scales, [0.05, 0.95])
    quiet, noisy = np.mean(residuals[scales <= low] ** 2), np.mean(residuals[scales >= high] ** 2)
    if not (ratio := np.sqrt(noisy / max(quiet, 1e-300))) > NOTABLE_SPREAD:
        return []
    causes = found.variance.causes(problem.covariates.shape[1], columns)
    return [
        f"The noise fans out: its standard deviation varies about {ratio:.0f}-fold with "
        f"{', '.join(causes)}. Noisy rows are judged by their own spread, and the intervals allow "
        "for this."
    ]


def rejected_mass(problem: Estimating, fit: Fit, residuals: Array) -> list[str]:
    """Say whether the rejected rows lie on one side, and how much of the response they hold."""
    rows, facts, caveat = np.flatnonzero(~fit.kept), [], ""
    if not len(rows):
        return []
    s = "s" * (len(rows) == 1)
    above = np.average(residuals[rows] > 0, weights=pick(problem.counts, rows))
    if max(above, 1 - above) >= ONE_SIDED:
        side, bias = ("above", "understates") if above > 0.5 else ("below", "overstates")
        where = "" if s else f"{'mostly ' * (0 < float(above) < 1)}on one side, "
        facts.append(f"lie{s} {where}{side} the fit")
        caveat = f" If such values are real, the fit {bias} the mean."
    amounts = counted(problem.endog * problem.size, problem.counts)
    part, whole = amounts[rows].sum(), amounts.sum()
    # A total in which the signs largely cancel has no shares.
    if 2 * whole > np.abs(amounts).sum() and 0 <= part <= whole:
        facts.append(f"hold{s} {part / whole:.1%} of the response's total")
    subject = "The down-weighted row" if len(rows) == 1 else "The down-weighted rows"
    return [f"{subject} {', and '.join(facts)}.{caveat}"] if facts else []


def influential(
    influence: RowInfluence, estimates: Estimates, kept: Array, labels: pd.Index
) -> list[str]:
    """Name the `kept` rows whose removal moves some coefficient notably, in standard errors."""
    errors = np.where(estimates.bse > 0, estimates.bse, np.inf)
    scaled = influence._replace(basis=influence.basis / errors[:, None])
    parts = blocks(*influence.moves.shape)
    sizes = np.concatenate(map_blocks(lambda at: abs(scaled.deletions(at)).max(axis=1), parts))
    # A sandwich holds each row's own move, so a row that matches all the rest makes half of it.
    rows = np.flatnonzero(kept & (sizes**2 > 0.5))
    if not len(rows):
        return []
    rows = rows[np.argsort(-sizes[rows])]
    moved = np.abs(scaled.deletions(rows)).argmax(axis=1)
    terms = abridged(dict.fromkeys(estimates.names[j] for j in moved))
    amount = " to ".join(dict.fromkeys(f"{size:.1f}" for size in sizes[rows[[-1, 0]]]))
    named, many = abridged(labels[rows].tolist()), len(rows) > 1
    subject = f"Rows {named} are kept, and each" if many else f"Row {named} is kept, and"
    return [
        f"{subject} alone moves a coefficient ({terms}) by about {amount} standard errors. "
        f"Check {'them' if many else 'it'}."
    ]
