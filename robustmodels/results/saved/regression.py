"""Saved regressions: of any family, penalised, constrained or multinomial."""

from types import SimpleNamespace
from typing import Any

from robustmodels.arrays import Array
from robustmodels.backends.design import Design
from robustmodels.data import RegressionData
from robustmodels.families import Family
from robustmodels.inference.new_rows import Dispersion
from robustmodels.models.regression import Regression
from robustmodels.results.constrained import ConstrainedResults
from robustmodels.results.instrumented import InstrumentedResults
from robustmodels.results.multinomial import MultinomialResults
from robustmodels.results.penalized import PenalizedResults
from robustmodels.results.regression import RegressionResults
from robustmodels.results.saved import weights
from robustmodels.results.saved.archive import Record
from robustmodels.results.saved.base import LoadedCoefficients, refused, stored
from robustmodels.results.saved.encoders import write_data
from robustmodels.results.saved.families import read_family, write_family
from robustmodels.results.saved.frames import shaped


class EmptyRegression(Regression):
    """A regression of no rows, which is copied to hold new ones. Its penalty is as fitted."""

    def __init__(self, data: RegressionData, family: Family, penalty: float = 0.0) -> None:
        self.data, self.family, self.design = data, family, Design(data.exog)
        self.endog, self.nobs, self.offset, self.size = data.endog, 0, 0.0, 1.0
        self.is_free, self._penalty = not penalty, penalty

    def penalty(self, params: Array) -> float:
        return self._penalty


class LoadedRegression(LoadedCoefficients, RegressionResults):
    """A loaded regression."""

    @classmethod
    def _write(cls, results: Any) -> Record:
        problem, fit, weighs = results._regression, results.fit_, results._weighs_new_rows
        own = {
            "design": write_data(problem.data, results.settings.columns, weighs),
            "family": write_family(results._family),
            "aliased": results._aliased,
            "penalty": problem.penalty(fit.params),
            "dispersion": results._dispersion.level,
            "variance_function": weights.write_variance(results._dispersion.variance),
            "weights": weights.write_weights(results._weigher) if weighs else None,
        }
        return super()._write(results) | own

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        data = self._read_design(record, record["columns"])
        family, ncols = read_family(record["family"]), len(record["columns"])
        self.problem = self._regression = EmptyRegression(data, family, record["penalty"])
        self._aliased = shaped(record, "aliased", ncols)
        variance = weights.read_variance(record["variance_function"])
        self._dispersion = Dispersion(record["dispersion"], variance)
        if self._weighs_new_rows and family.is_binary:
            self._weigher = weights.read_label_weights(record["weights"])
        elif self._weighs_new_rows:
            self._weigher = weights.read_residual_weights(record["weights"], variance, ncols)


class LoadedPenalized(LoadedRegression, PenalizedResults):
    """A loaded penalised regression."""


class LoadedConstrained(LoadedRegression, ConstrainedResults):
    """A loaded constrained regression. The constraints' work is done, so they are not stored."""


class LoadedInstrumented(LoadedRegression, InstrumentedResults):
    """Loaded two-stage least squares."""

    # A fit sets these on itself, so its class does not show them.
    first_stage, first_stage_f = refused("first_stage"), stored("first_stage_f")


class LoadedMultinomial(LoadedCoefficients, MultinomialResults):
    """A loaded multinomial logit."""

    @classmethod
    def _write(cls, results: Any) -> Record:
        design = write_data(results.problem.data, {}, has_response=False)
        return super()._write(results) | {"design": design, "aliased": results._aliased}

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        data = self._read_design(record, record["columns"])
        self.problem = SimpleNamespace(labels=data.labels, names=data.classes)
        self._aliased = shaped(record, "aliased", len(self._names))
