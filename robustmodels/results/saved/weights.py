"""Store what a regression's calibration learned, by which it weighs new rows."""

import numpy as np

from robustmodels.arrays import Array
from robustmodels.calibration.covariates import Suspects
from robustmodels.calibration.residuals import ResidualModel
from robustmodels.calibration.standardised import Learned
from robustmodels.calibration.studentise import Noise
from robustmodels.calibration.tails import SIZES, Tails
from robustmodels.calibration.ties import Ties
from robustmodels.calibration.variance import VarianceFunction
from robustmodels.core.outlyingness import Ellipsoid
from robustmodels.core.problem import no_distance
from robustmodels.inference.new_rows import LabelWeights, ResidualWeights
from robustmodels.results.saved.archive import Record
from robustmodels.results.saved.frames import shaped


def write_variance(variance: VarianceFunction) -> Record:
    """Describe a variance function."""
    return {
        "terms": variance.terms,
        "knots": variance.knots,
        "slopes": variance.slopes,
        "level": variance.level,
    }


def read_variance(record: Record) -> VarianceFunction:
    """Invert `write_variance`."""
    terms = shaped(record, "terms", None)
    knots, slopes = shaped(record, "knots", 4, len(terms)), shaped(record, "slopes", len(terms))
    return VarianceFunction(terms, knots, slopes, record["level"])


def read_tails(record: Record) -> Tails:
    """Read a table of weights. The candidate models behind it serve only to learn and to plot."""
    return Tails(_table(record), np.empty(0), np.empty(0))


def write_weights(weigher: LabelWeights | ResidualWeights) -> Record:
    """Describe how new rows are weighed."""
    if isinstance(weigher, LabelWeights):
        curves = {f"flips_{label}": curve for label, curve in enumerate(weigher.curves)}
        return curves | {"mean_weight": weigher.unit, "wrong_values": _write_wrong(weigher.wrong)}
    found, distance = weigher.calibration, weigher.robust_distance
    noise, ties, ellipsoid = found.noise, found.ties, None
    if distance is not no_distance:
        assert isinstance(distance, Ellipsoid)
        ellipsoid = {"centre": distance.centre, "root": distance.root}
        ellipsoid |= {"cluster": distance.towards_cluster}  # type: ignore[dict-item]
    return {
        "variance": noise.variance,
        "df": noise.df,
        "least_variance": noise.least,
        "df_per_row": noise.slack,
        "information_root": weigher.root,
        "tails": found.learned.tails.weights,
        "high_leverage": ellipsoid,
        "common_response": ties.common,
        "rating_scale": list(ties.scale),
        "fences": list(ties.fences),
        "bounds": [list(bound) for bound in found.learned.bounds.items()],
        "wrong_values": _write_wrong(found.wrong),
    }


def read_label_weights(record: Record) -> LabelWeights:
    """Invert `write_weights` for labels."""
    curves = [shaped(record, f"flips_{label}", 2, None) for label in (0, 1)]
    return LabelWeights(curves, [*map(_read_wrong, record["wrong_values"])], record["mean_weight"])


def read_residual_weights(
    record: Record, variance: VarianceFunction, ncols: int
) -> ResidualWeights:
    """Invert `write_weights` for any other response, on a design of `ncols` columns."""
    scale, fences = (tuple(record[name]) for name in ("rating_scale", "fences"))
    found = ResidualModel(
        ties=Ties(common=record["common_response"], scale=scale, fences=fences),
        suspects=[],
        wrong=[*map(_read_wrong, record["wrong_values"])],
        variance=variance,
        noise=Noise(*(record[k] for k in ("variance", "df", "least_variance", "df_per_row"))),
        normal=False,  # It says how the tails were learned, and the table is all that weighs.
        learned=Learned(read_tails(record), dict(record["bounds"])),
    )
    root = shaped(record, "information_root", ncols, None)
    if (far := record["high_leverage"]) is None:
        return ResidualWeights(found, no_distance, root)
    axes = shaped(far, "centre", ncols), shaped(far, "root", ncols, None)
    return ResidualWeights(found, Ellipsoid(*axes, far["cluster"]), root)


def _write_wrong(groups: list[Suspects]) -> list[Record]:
    return [
        {"column": group.column, "centre": group.centre, "unit": group.unit}
        | {"tails": group.table, "limit": group.limit, "slipped_decimals": group.are_slips}
        for group in groups
    ]


def _read_wrong(record: Record) -> Suspects:
    return Suspects(
        column=record["column"],
        centre=record["centre"],
        unit=record["unit"],
        table=_table(record),
        are_slips=record["slipped_decimals"],
        limit=record["limit"],
        # These served to decide that the group is wrong.
        ordinary=np.empty(0),
        log_odds=np.inf,
        is_tail=False,
    )


def _table(record: Record) -> Array:
    return shaped(record, "tails", 2, len(SIZES))
