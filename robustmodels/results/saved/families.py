"""Store a response's distribution and link."""

from statsmodels.genmod.families import links

from robustmodels.families import Family
from robustmodels.families.binomial import Binary, Binomial, Proportion
from robustmodels.families.counts import Counts
from robustmodels.families.gaussian import Gaussian
from robustmodels.families.links import read_link, stock_class
from robustmodels.families.tweedie import Tweedie, tweedie
from robustmodels.results.saved.archive import Record

PLAIN = {"gaussian": Gaussian, "binary": Binary, "binomial": Binomial, "proportion": Proportion}
LINKS = """Identity Log LogC Logit Probit Cauchy CLogLog LogLog Sqrt InversePower InverseSquared
    Power NegativeBinomial""".split()
LINK_PARAMETERS = {"Power": "power", "NegativeBinomial": "alpha"}


def write_family(family: Family) -> Record:
    """Describe a family, if its link is one of statsmodels' own."""
    source = family.link.source
    stock = stock_class(source, links, ["__call__", "inverse", "deriv"])
    link = stock.__name__ if stock and family.link.name != "Probit" else family.link.name
    if link not in LINKS:
        raise ValueError(f"the link {family.link.name} is code of your own")
    parameter = getattr(source, LINK_PARAMETERS[link]) if link in LINK_PARAMETERS else None
    record = {"link": link, "link_parameter": parameter}
    if isinstance(family, Counts):
        return record | {"distribution": "counts", "alpha": family.alpha}
    if isinstance(family, Tweedie):
        return record | {"distribution": "tweedie", "power": family.power}
    return record | {"distribution": {kind: name for name, kind in PLAIN.items()}[type(family)]}


def read_family(record: Record) -> Family:
    """Invert `write_family`."""
    name, distribution = record["link"], record["distribution"]
    if name not in LINKS:
        raise ValueError(f"it names the unknown link {name!r}")
    link = read_link(getattr(links, name)(*[record["link_parameter"]] * (name in LINK_PARAMETERS)))
    if distribution == "counts":
        return Counts(link, alpha=record["alpha"])
    if distribution == "tweedie":
        return tweedie(link, record["power"], "Tweedie")
    return PLAIN[distribution](link)
