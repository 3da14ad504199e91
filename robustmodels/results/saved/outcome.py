"""Saved ordinal, beta, zero-inflated, hurdle and NB-P models."""

from typing import Any

import numpy as np
from scipy import stats

from robustmodels.data import Labels, RegressionData
from robustmodels.models.likelihoods.beta import Beta
from robustmodels.models.likelihoods.counts import NegativeBinomial, Poisson
from robustmodels.models.likelihoods.hurdle import Hurdle
from robustmodels.models.likelihoods.latent import read_latent
from robustmodels.models.likelihoods.negative_binomial import NegativeBinomialP
from robustmodels.models.likelihoods.ordered import Ordered
from robustmodels.models.likelihoods.outcome import Outcome, Part, Second
from robustmodels.models.likelihoods.problem import OutcomeProblem
from robustmodels.models.likelihoods.zero_inflated import ZeroInflated
from robustmodels.results.outcome import OutcomeResults
from robustmodels.results.saved import weights
from robustmodels.results.saved.archive import Record
from robustmodels.results.saved.base import LoadedCoefficients
from robustmodels.results.saved.encoders import write_data
from robustmodels.results.saved.families import read_link, write_link
from robustmodels.results.saved.frames import shaped

LIKELIHOODS: dict[str, type[Outcome]] = {
    "ordered": Ordered,
    "beta": Beta,
    "negative binomial": NegativeBinomialP,
    "zero-inflated": ZeroInflated,
    "hurdle": Hurdle,
}
LATENTS = {"logit": stats.logistic, "probit": stats.norm, "cauchy": stats.cauchy}
LATENTS |= {"gumbel_l": stats.gumbel_l, "gumbel_r": stats.gumbel_r}


class EmptyOutcome(OutcomeProblem):
    """A likelihood of no rows, which is copied to hold new ones."""

    def __init__(
        self, model: Outcome, data: RegressionData, labels: Labels, name: str, extra: list[str]
    ) -> None:
        self.model, self.data, self.name, self.dimension = model, data, name, len(labels.columns)
        self._labels, self.covariate_names = labels, data.labels.columns + extra


class LoadedOutcome(LoadedCoefficients, OutcomeResults):
    """A loaded model of ratings, shares or counts."""

    @classmethod
    def _write(cls, results: Any) -> Record:
        problem, weighs = results.problem, results._weighs_new_rows
        own = {
            "name": problem.name,
            "design": write_data(problem.data, {}, weighs),
            "likelihood": _write_likelihood(problem.model, len(problem.covariate_names)),
            "main_columns": list(problem.data.labels.columns),
            "extra_columns": [list(pair) for pair in results._extra_columns.items()],
            "null_space": results._null_space,
            "largest_response": results._largest_kept,
            "variance_function": None,
            "weights": None,
        }
        if weighs:
            own["variance_function"] = weights.write_variance(results.fit_.calibration.variance)
            own["weights"] = weights.write_weights(results._weigher)
        return super()._write(results) | own

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        labels, self._extra_columns = self.problem.labels, dict(record["extra_columns"])
        ncols = len(record["main_columns"]) + len(self._extra_columns)
        self._null_space = shaped(record, "null_space", ncols, None)
        self._largest_kept = record["largest_response"]
        data = self._read_design(record, record["main_columns"])
        model = _read_likelihood(record["likelihood"])
        self.problem = EmptyOutcome(model, data, labels, record["name"], [*self._extra_columns])
        if self._weighs_new_rows:
            variance = weights.read_variance(record["variance_function"])
            self._weigher = weights.read_residual_weights(record["weights"], variance, ncols)


def _write_likelihood(model: Any, ncols: int) -> Record:
    record: Record = {
        "name": next(name for name, kind in LIKELIHOODS.items() if type(model) is kind),
        "predictors": [
            {
                "coefficients": list(at.indices(len(model.names))[:2]),
                "columns": None if columns is None else np.arange(ncols)[columns],
            }
            for at, columns, _ in model.parts
        ],
        "second_design": None,
    }
    if second := model.second:
        own = {"argument": second.argument, "names": second.names, "columns": second.columns}
        record["second_design"] = own
    if isinstance(model, Beta):
        return record | {"links": [write_link(link) for link in model.links]}
    if isinstance(model, Ordered | ZeroInflated):
        if type(model.latent.distr) is not type(LATENTS.get(model.latent.name)):
            raise ValueError(f"its distr must be one of {list(LATENTS)}")
        record["link"] = model.latent.name
    if isinstance(model, Ordered):
        return record | {"cumulative_shares": model.shares, "missing_codes": model.codes}
    if isinstance(model, Hurdle):
        record["hurdle_power"] = _power(model.hurdle)
    record["power"] = _power(model.count)
    return record | {"tail_end": model.reach, "least_log_zero": model.least_zero}


def _read_likelihood(record: Record) -> Outcome:
    # A likelihood's constructor reads a statsmodels model and its data.
    model: Any = object.__new__(LIKELIHOODS[record["name"]])
    model.parts = [Part(slice(*p["coefficients"]), p["columns"], 0.0) for p in record["predictors"]]
    if second := record["second_design"]:
        model.second = Second(second["argument"], second["names"], second["columns"], {})
    if isinstance(model, Beta):
        mean, precision = map(read_link, record["links"])
        model.links = mean, precision
        return model
    if isinstance(model, Ordered | ZeroInflated):
        model.latent = read_latent(LATENTS[record["link"]])
    if isinstance(model, Ordered):
        model.at = slice(model.parts[0].at.stop, None)
        model.shares = shaped(record, "cumulative_shares", None)
        model.codes = shaped(record, "missing_codes", len(model.shares) + 1)
        return model
    if isinstance(model, Hurdle):
        model.hurdle = _count(record["hurdle_power"])
    model.count, model.reach = _count(record["power"]), record["tail_end"]
    model.least_zero = record["least_log_zero"]
    return model


def _power(count: Poisson) -> float | None:
    return count.power if isinstance(count, NegativeBinomial) else None


def _count(power: float | None) -> Poisson:
    return Poisson() if power is None else NegativeBinomial(power)
