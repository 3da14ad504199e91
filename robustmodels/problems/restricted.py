"""What penalised and constrained regressions share: a GLM whose coefficients are not free."""

from dataclasses import replace
from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.complaints import EstimabilityWarning
from robustmodels.fit import Fit
from robustmodels.inference.regression_fit import RegressionFit
from robustmodels.problems.regression import Regression
from robustmodels.reading import RegressionData, read_model


class Restricted(Regression):
    """A regression read from a statsmodels model, with one coefficient per column."""

    is_free = False

    def __init__(self, model: Any) -> None:
        data = model if isinstance(model, RegressionData) else read_model(model)
        if data.family is None or data.estimates_alpha:
            raise TypeError(
                f"{type(self).__name__} takes a model with one coefficient per column, which "
                f"{data.model_name} is not. Use a GLM; it has a NegativeBinomial family."
            )
        super().__init__(data)


def with_inestimable(fit: Fit, lost: Array, names: list[str], cause: str) -> Fit:
    """Complain of the parameters that `lost` marks, and withhold their standard errors."""
    if not lost.any():
        return fit
    complaint = EstimabilityWarning(f"Not estimable: {', '.join(np.array(names)[lost])}. {cause}")
    fit = replace(fit, inestimable=lost) if isinstance(fit, RegressionFit) else fit
    return replace(fit, complaints=(*fit.complaints, complaint))
