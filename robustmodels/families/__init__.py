"""What differs by response family. To add one, write its class and list it here."""

from typing import Any

from statsmodels.genmod import families as sm

from robustmodels.arrays import Array, PerRow
from robustmodels.families.binomial import binomial
from robustmodels.families.counts import Counts
from robustmodels.families.family import Family
from robustmodels.families.gaussian import Gaussian
from robustmodels.families.links import read_link
from robustmodels.families.tweedie import tweedie

__all__ = ["Family", "read_family"]


def read_family(family: Any, endog: Array, size: PerRow) -> Family:
    """Translate a statsmodels family, for this response with these prior weights."""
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
