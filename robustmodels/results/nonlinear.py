"""The results of `Nonlinear`."""

from typing import Any

from robustmodels.inference.curves import curve_predictor
from robustmodels.inference.predictors import Predictor
from robustmodels.results.base import Unavailable
from robustmodels.results.regression import RegressionResults


class NonlinearResults(RegressionResults):
    """A fitted curve. `predict` and `get_prediction` take new x in the form that `f` does."""

    _title = "Robust Nonlinear Regression Results"
    _subject = "a nonlinear regression"
    # No value of its parameters need make a curve constant.
    _overall_test = None

    compare_f_test: Any = Unavailable(
        "curves cannot be checked for nesting; state the restriction to f_test"
    )
    get_margeff: Any = Unavailable(
        "a curve has no columns, and so no marginal effects; use effects()"
    )

    @property
    def df_model(self) -> int:
        """The number of parameters less one, as if one of them were a constant."""
        return self.problem.dimension - 1

    def _predictor(self) -> Predictor:
        return curve_predictor(self.problem.curve, self.fit_.params, self.problem.labels.supplied)
