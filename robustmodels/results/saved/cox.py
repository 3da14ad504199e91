"""A saved Cox model."""

from typing import Any

import numpy as np

from robustmodels.arrays import Array
from robustmodels.backends.risk_sets import Baseline, Spells
from robustmodels.data.survival import SurvivalData
from robustmodels.models.cox import Cox
from robustmodels.results.cox import CoxResults
from robustmodels.results.saved.archive import Record
from robustmodels.results.saved.base import LoadedCoefficients
from robustmodels.results.saved.encoders import read_factor, write_data, write_factor
from robustmodels.results.saved.frames import shaped


class EmptyCox(Cox):
    """A Cox model of no rows. Each stratum's baseline is the hazard at one of `predictors`."""

    def __init__(self, data: SurvivalData, predictors: Array) -> None:
        self.data = data
        self.origins = np.zeros((len(predictors), data.regression.exog.shape[1])), predictors


class LoadedCox(LoadedCoefficients, CoxResults):
    """A loaded Cox model."""

    @classmethod
    def _write(cls, results: Any) -> Record:
        data, (exog, offset) = results.problem.data, results.problem.origins
        keys, strata = results._baseline.keys, None
        if data.strata is not None:
            factors = [write_factor(f, data.regression.labels.supplied) for f in data.stratifiers]
            strata = {"levels": data.levels, "factors": factors}
        baseline = {
            "stratum": np.zeros(len(keys), int) if strata is None else keys.real.astype(int),
            "time": keys if strata is None else keys.imag,
            "cumulative_hazard": results._baseline.cumulative,
            "predictor": exog @ results._estimates.values + offset,
        }
        design = write_data(data.regression, results.settings.columns, has_response=False)
        return super()._write(results) | {"design": design, "strata": strata, "baseline": baseline}

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        strata, stored = record["strata"] or {"levels": [], "factors": []}, record["baseline"]
        times, nothing = shaped(stored, "time", None), np.empty(0)
        codes = shaped(stored, "stratum", len(times)) if strata["levels"] else None
        data = SurvivalData(
            regression=self._read_design(record, record["columns"]),
            event=nothing,
            entry=None,
            strata=None if codes is None else nothing,
            levels=strata["levels"],
            ties="",
            stratifiers=tuple(map(read_factor, strata["factors"])),
        )
        self.problem = EmptyCox(data, shaped(stored, "predictor", max(len(data.levels), 1)))
        keys = Spells(times, nothing, strata=codes).keys(times)
        cumulative = shaped(stored, "cumulative_hazard", len(times))
        self._baseline = Baseline(keys, cumulative, nothing, nothing)
