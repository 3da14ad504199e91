"""Describe a fit in words that can go into a paper."""

from importlib.metadata import version
from typing import Any

import numpy as np

from robustmodels.calibration.labels.mislabelling import LabelModel
from robustmodels.data import RegressionData
from robustmodels.families import Family
from robustmodels.weighting import Entropy, Quadratic, Trimmed

# What each rule does, and the work to cite for it.
SEARCHES: dict[Any, tuple[str, str]] = {
    Entropy: (
        "entropy-constrained weights on the observations (Osama et al., 2020)",
        "Osama, M., Zachariah, D. and Stoica, P. (2020). Robust risk minimization for statistical "
        "learning. arXiv:1910.01544.",
    ),
    Quadratic: (
        "quadratically regularised weights on the observations (Vainsencher et al., 2017)",
        "Vainsencher, D., Mannor, S. and Xu, H. (2017). Ignoring is a bliss: learning with large "
        "noise through reweighting-minimization. Proceedings of the 2017 Conference on Learning "
        "Theory, PMLR 65, 1849-1881.",
    ),
    Trimmed: ("weights that trim the observations of largest loss", ""),
}
LABELS = {
    "auto": "without recording errors. Labels count as wrong only where a missing term cannot "
    "explain them as well.",
    "noisy": "on the true labels, of which some were declared to be recorded wrongly.",
    "trusted": "on the labels as they are, without errors in the covariates.",
}


def methods_paragraph(results: Any) -> str:
    """Describe the fit, its settings and its findings for a paper, with the work to cite."""
    package = f"the Python package robustmodels (version {version('robustmodels')})"
    labels = results.problem.labels
    dropped = labels.supplied - len(labels.rows)
    rows = f"{results.nobs:,.10g} observations"
    if dropped:
        rows += f" (after leaving out {_rows(dropped)} that the model could not use)"
    if results.settings.is_classical:
        opening = f"We estimated {results._subject} from {rows} by the classical method"
        sentences, reference = [f"{opening}, with no down-weighting, using {package}."], ""
    else:
        custom = "weights on the observations given by a custom rule", ""
        search, reference = SEARCHES.get(type(results.settings.rule), custom)
        sentences = [f"We robustly estimated {results._subject} from {rows}, using {package}."]
        sentences += _search(results, search) + _findings(results)
    sentences += [errors] if (errors := results._errors_sentence()) else []
    if results.fit_.exceeds(results.eps):
        sentences.append("The rows that were rejected are more than eps allows.")
    if not results.converged:
        sentences.append(f"The iteration did not converge ({results.status}).")
    return "\n\n".join(filter(None, [" ".join(sentences), reference]))


def estimand(results: Any) -> str:
    """Say what a calibrated fit estimates."""
    found, assume = results.fit_.calibration, results.settings.assume
    opening = "The estimate is of what the ordinary fit would give"
    if results._estimand or isinstance(found, LabelModel):
        return f"{opening} {results._estimand or LABELS[assume.labels]}"
    if assume.tails == "family":
        reading = "whose tails were assumed to be normal; of skewed data, that is the typical case."
    elif np.all(found.normal):
        reading = "which were found to have normal tails."
    else:
        reading = "whose tails were learned from the data, so that honest skew is kept."
    return f"{opening} on the rows free of errors, {reading}"


def regression_subject(data: RegressionData, family: Family) -> str:
    """Name a regression's kind, response and terms."""
    if family.is_linear:
        kind = "a linear regression"
    else:
        name = "negative binomial" if data.estimates_alpha else family.name
        kind = f"a regression ({name} family, {family.link.name.lower()} link)"
    subject = f"{kind} of {data.response_name}"
    if data.formula:
        subject += f" on {' '.join(data.formula.partition('~')[2].split())}"
    extras = {
        "an offset": data.offset,
        "an exposure": data.log_exposure,
        "prior weights": data.var_weights,
        "frequency weights": data.counts,
    }
    used = [name for name, values in extras.items() if values is not None]
    return f"{subject} with {' and '.join(used)}" if used else subject


def _search(results: Any, weights: str) -> list[str]:
    settings, rule = results.settings, results.settings.rule
    if not isinstance(settings.start, str):
        start = "given parameters"
    elif settings.start == "classical" or results.n_starts == 1:
        start = "the classical fit"
    else:
        start = f"the best of {results.n_starts} starts (random seed {settings.seed})"
    budget = f"for a contaminated share of at most eps = {results.eps:g}"
    if isinstance(rule, Quadratic) and (beta := rule.beta) is not None:
        budget = f"with beta = {beta:g}" if beta != "mean" else "with beta set to the mean loss"
    if rule.constraints is not None:
        budget += " and under further constraints on the weights"
    sentences = [f"A search alternated a weighted fit with {weights}, {budget}, from {start}."]
    bulk = results.fit_.bulk
    if results.fit_.calibrated and bulk is not None and bulk.eps > results.eps:
        sentences.append(f"That budget proved too small, and was widened to {bulk.eps:g}.")
    return sentences


def _findings(results: Any) -> list[str]:
    fit, count = results.fit_, results._count_outliers()
    if not fit.calibrated:
        return [
            "The search's result is reported without calibration, so it describes the observations "
            "that fit best, and down-weights some even if none is contaminated. "
            f"{_rows(count).capitalize()} had less than a tenth of the average weight."
        ]
    method = (
        "The estimate was then calibrated: each observation was weighted by its estimated "
        "probability of being uncontaminated, and the fit was iterated with these weights."
    )
    if isinstance(fit.calibration, LabelModel):
        method = (
            "The estimate was then calibrated by modelling the probability that a label was "
            "recorded wrongly, averaging over several patterns of such errors; an observation's "
            "weight is the probability that its label and covariates are right."
        )
        if results.settings.assume.labels == "trusted":
            method = "The labels were trusted, and only errors in the covariates were looked for."
    return [
        method,
        estimand(results),
        f"The estimated contamination was {fit.contamination:.1%}, and {_rows(count)} had a "
        "weight below one half.",
    ]


def _rows(count: int) -> str:
    return {0: "no row", 1: "one row"}.get(count, f"{count:,} rows")
