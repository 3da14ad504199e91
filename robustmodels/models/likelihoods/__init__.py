"""statsmodels' likelihood models. To add one, write its `Outcome` and list it here."""

from typing import Any

from statsmodels.base.model import GenericLikelihoodModel

from robustmodels.data import read_model
from robustmodels.data.models import LIKELIHOODS
from robustmodels.models.likelihood import LikelihoodProblem
from robustmodels.models.likelihoods.beta import Beta
from robustmodels.models.likelihoods.generic import GenericProblem
from robustmodels.models.likelihoods.hurdle import Hurdle
from robustmodels.models.likelihoods.negative_binomial import NegativeBinomialP
from robustmodels.models.likelihoods.ordered import Ordered
from robustmodels.models.likelihoods.problem import OutcomeProblem
from robustmodels.models.likelihoods.zero_inflated import ZeroInflated

OUTCOMES: dict[str, Any] = {
    "OrderedModel": Ordered,
    "BetaModel": Beta,
    "NegativeBinomialP": NegativeBinomialP,
    "ZeroInflatedPoisson": ZeroInflated,
    "ZeroInflatedNegativeBinomialP": ZeroInflated,
    "HurdleCountModel": Hurdle,
}


def is_likelihood(model: Any) -> bool:
    """Tell whether `read_likelihood` takes this model."""
    return type(model) in LIKELIHOODS or isinstance(model, GenericLikelihoodModel)


def read_likelihood(model: Any, scope: Any) -> LikelihoodProblem:
    """Read one of statsmodels' own likelihoods, or a user's subclass of its generic one."""
    if type(model) not in LIKELIHOODS:
        return GenericProblem(model)
    data = read_model(model, scope)
    return OutcomeProblem(OUTCOMES[data.model_name](model, data), data)
