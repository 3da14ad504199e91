"""Store a response's distribution and link."""

from statsmodels.genmod.families import links

from robustmodels.families import Family
from robustmodels.families.binomial import Binary, Binomial, Proportion
from robustmodels.families.counts import Counts
from robustmodels.families.gaussian import Gaussian
from robustmodels.families.links import Link, stock_class
from robustmodels.families.links import read_link as translate_link
from robustmodels.families.tweedie import Tweedie, tweedie
from robustmodels.results.saved.archive import Record

PLAIN: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binary": Binary,
    "binomial": Binomial,
    "proportion": Proportion,
}
LINKS = """
    Identity Log LogC Logit Probit Cauchy CLogLog LogLog Sqrt InversePower InverseSquared Power
    NegativeBinomial
""".split()  # noqa: SIM905
LINK_PARAMETERS = {"Power": "power", "NegativeBinomial": "alpha"}


def write_link(link: Link) -> Record:
    """Describe a link, if it is one of statsmodels' own."""
    stock = stock_class(link.source, links, ["__call__", "inverse", "deriv"])
    name = stock.__name__ if stock and link.name != "Probit" else link.name
    if name not in LINKS:
        raise ValueError(f"the link {link.name} is code of your own")
    parameter = getattr(link.source, LINK_PARAMETERS[name]) if name in LINK_PARAMETERS else None
    return {"name": name, "parameter": parameter}


def read_link(record: Record) -> Link:
    """Invert `write_link`."""
    if (name := record["name"]) not in LINKS:
        raise ValueError(f"it names the unknown link {name!r}")
    arguments = [record["parameter"]] if name in LINK_PARAMETERS else []
    return translate_link(getattr(links, name)(*arguments))


def write_family(family: Family) -> Record:
    """Describe a family."""
    record: Record = {"link": write_link(family.link)}
    if isinstance(family, Counts):
        return record | {"distribution": "counts", "alpha": family.alpha}
    if isinstance(family, Tweedie):
        return record | {"distribution": "tweedie", "power": family.power}
    return record | {"distribution": {kind: name for name, kind in PLAIN.items()}[type(family)]}


def read_family(record: Record) -> Family:
    """Invert `write_family`."""
    link, distribution = read_link(record["link"]), record["distribution"]
    if distribution == "counts":
        return Counts(link, alpha=record["alpha"])
    if distribution == "tweedie":
        return tweedie(link, record["power"], "Tweedie")
    return PLAIN[distribution](link)
