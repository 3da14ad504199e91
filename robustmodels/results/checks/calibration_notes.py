"""Say what a calibrated regression estimates, what it learned, and which rows it leans on."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array, blocks, counted
from robustmodels.calibration.residuals import ResidualModel
from robustmodels.core.equations import SOLE_SUPPORT
from robustmodels.data.columns import abridged

# Overdispersion under this, or within two standard errors of none, is not worth a note.
NOTABLE_DISPERSION = 1.05
# Nor is noise whose scale varies by less than this factor.
NOTABLE_SPREAD = 2.0
ONE_SIDED = 0.9


def noise_notes(results: Any) -> list[str]:
    """Describe an exact fit, overdispersion, and a scale that varies."""
    fit, problem, notes = results.fit_, results._regression, []
    if fit.is_exact:
        return ["Exact fit: the kept rows have no residual, so the scale is 0 and no test applies."]
    if results.dispersion > max(NOTABLE_DISPERSION, 1 + 2 * np.sqrt(2 / fit.df_resid)):
        notes.append(
            f"The response is overdispersed: its variance is about {results.dispersion:.3g} times "
            f"what the {results._family.name} family implies. The weights and the intervals allow "
            "for this."
        )
    if isinstance(fit.calibration, ResidualModel) and len(fit.calibration.variance.terms):
        scales = results._scales
        columns = problem.labels.columns if problem.has_cells else []
        causes = fit.calibration.variance.causes(problem.covariates.shape[1], columns)
        if (ratio := scales.max() / scales.min()) > NOTABLE_SPREAD:
            notes.append(
                f"The noise fans out: its standard deviation varies about {ratio:.0f}-fold with "
                f"{', '.join(causes)}. Noisy rows are judged by their own spread, and the "
                "intervals allow for this."
            )
    return notes


def side_notes(results: Any) -> list[str]:
    """Say whether the rejected rows lie on one side, and how much of the response they hold."""
    problem, rows = results._regression, np.flatnonzero(~results.fit_.kept)
    if not len(rows) or results._family.is_binary:
        return []
    above = np.mean(problem.endog[rows] > results._mean[rows])
    if 1 - ONE_SIDED < above < ONE_SIDED:
        return []
    side, bias = ("above", "understates") if above > 0.5 else ("below", "overstates")
    subject = "The down-weighted row lies" if len(rows) == 1 else "The down-weighted rows lie"
    note = f"{subject} {'' if above % 1 == 0 else 'mostly '}on one side, {side} the fit"
    amounts = counted(problem.endog * problem.size, problem.counts)
    if amounts.min() >= 0 and amounts.any():
        verb = "holds" if len(rows) == 1 else "hold"
        note += f", and {verb} {amounts[rows].sum() / amounts.sum():.1%} of the response's total"
    return [f"{note}. If such values are real, the fit {bias} the mean."]


def influence_notes(results: Any) -> list[str]:
    """Name the kept rows that alone move a coefficient by a standard error of the other rows."""
    fit = results.fit_
    if fit.is_exact or not fit.covariance.size:
        return []
    design = results._design_of_scores()
    # A sandwich holds each row's own move, so a row that matches all the rest makes half of it.
    limits = fit.covariance.diagonal() / (2 if fit.cov_type == "sandwich" else 1)
    limits = np.where(np.isnan(results._estimates.bse) | (limits <= 0), np.inf, limits)
    found: list[tuple[float, int, int]] = []
    for rows in blocks(*design.shape):
        free = np.maximum(1 - fit.weights[rows] * fit.leverage[rows], SOLE_SUPPORT)
        moves: Array = design[rows] @ fit.influence.inverse[: design.shape[1]]
        ratios = (
            moves * (fit.influence.scores[rows] * fit.kept[rows] / free)[:, None]
        ) ** 2 / limits
        for row in np.flatnonzero(ratios.max(axis=1) > 1):
            found.append((-ratios[row].max(), rows.start + row, ratios[row].argmax()))
    if not found:
        return []
    _, positions, columns = map(list, zip(*sorted(found), strict=True))
    labels = results.problem.labels.rows[positions].tolist()
    terms = abridged(dict.fromkeys(results._names[column] for column in columns))
    subject = "is kept, and alone moves" if len(labels) == 1 else "are kept, and each alone moves"
    return [
        f"Row{'s' * (len(labels) > 1)} {abridged(labels)} {subject} a coefficient by over a "
        f"standard error ({terms}). Check {'it' if len(labels) == 1 else 'them'}."
    ]
