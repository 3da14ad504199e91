"""What penalised and constrained regressions share: a GLM whose coefficients are not free."""

from typing import Any

from robustmodels.data import caller_scope, read_model
from robustmodels.models.regression import Regression


class Restricted(Regression):
    """A regression read from a statsmodels model, with one coefficient per column."""

    is_free = False

    def __init__(self, model: Any) -> None:
        data = read_model(model, caller_scope(1))  # Past the subclass's __init__.
        if data.family is None or data.estimates_alpha:
            raise TypeError(
                f"{type(self).__name__} takes a model with one coefficient per column, which "
                f"{data.model_name} is not. Use a GLM; it has a NegativeBinomial family."
            )
        super().__init__(data)
