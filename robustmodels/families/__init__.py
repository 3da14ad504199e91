"""What differs by response family. To add one, write its class and list it here."""

from typing import Any

import numpy as np
from statsmodels.genmod.families import family as sm

from robustmodels.arrays import Array, PerRow
from robustmodels.families.binomial import binomial
from robustmodels.families.counts import Counts
from robustmodels.families.family import Family
from robustmodels.families.gaussian import Gaussian
from robustmodels.families.links import read_link, stock_class
from robustmodels.families.tweedie import tweedie

__all__ = ["Family", "read_family"]


def read_family(family: Any, endog: Array, size: PerRow) -> Family:
    """Translate a statsmodels family, for this response with these prior weights."""
    ours, name = _translate(family, endog, size), type(family).__name__
    if stock_class(family, sm, ["weights", "fitted", "predict"]) is None:
        raise TypeError(f"the family {name} redefines how it is fitted; use statsmodels' own")
    means = np.array([0.01, 0.3, 0.9] if isinstance(family, sm.Binomial) else [0.01, 0.9, 1e4])
    if not np.allclose(family.variance(means), ours.variance(means, 1.0)):
        raise ValueError(
            f"the variance function of this {name} family does not match its deviance, by which "
            "rows are judged. Make a new family in place of changing one: Tweedie(var_power=p) "
            "has the variance mean ** p, and NegativeBinomial(alpha=a) mean + a * mean ** 2."
        )
    return ours


def _translate(family: Any, endog: Array, size: PerRow) -> Family:
    link = read_link(family.link)
    match family:
        case sm.Gaussian():
            return Gaussian(link)
        case sm.Poisson():
            return Counts(link)
        case sm.NegativeBinomial():
            return Counts(link, name="Negative binomial", alpha=family.alpha)
        case sm.Binomial():
            return binomial(link, endog, size)
        case sm.Gamma():
            return tweedie(link, 2, "Gamma")
        case sm.InverseGaussian():
            return tweedie(link, 3, "Inverse Gaussian")
        case sm.Tweedie():
            return tweedie(link, family.var_power, f"Tweedie({family.var_power:g})")
    raise TypeError(f"the family {type(family).__name__} is not one of statsmodels' own")
