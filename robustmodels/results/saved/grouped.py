"""Saved models with an effect for each group: absorbed effects, and mixed models."""

from typing import Any

import numpy as np

from robustmodels.data import grouping, panel
from robustmodels.data.factors import Factor
from robustmodels.data.response import Response
from robustmodels.inference.satterthwaite import MixedEstimates
from robustmodels.results.absorbed import AbsorbedResults
from robustmodels.results.instrumented import AbsorbedInstrumentedResults
from robustmodels.results.mixed import MixedResults
from robustmodels.results.saved import encoders
from robustmodels.results.saved.archive import Record
from robustmodels.results.saved.base import LoadedCoefficients
from robustmodels.results.saved.expressions import check
from robustmodels.results.saved.families import read_family, write_family
from robustmodels.results.saved.frames import read_index, shaped, write_index
from robustmodels.results.saved.regression import (
    EmptyRegression,
    LoadedInstrumented,
    LoadedRegression,
)

NO_ROWS = np.empty(0, int)


class LoadedAbsorbed(LoadedRegression, AbsorbedResults):
    """A loaded regression with absorbed effects."""

    @classmethod
    def _write(cls, results: Any) -> Record:
        effects, nrows = results.fixef(), results.problem.labels.supplied
        absorbed = [
            {
                "name": each.name,
                "factors": [encoders.write_factor(Factor(p, {}, None), nrows) for p in each.pieces],
                "levels": write_index(each.levels),
                "effects": effects[each.name].to_numpy(),
            }
            for each in results._groupings
        ]
        return super()._write(results) | {"absorbed": absorbed}

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        self._groupings, self._effects = [], {}
        for each in record["absorbed"]:
            pieces = [encoders.read_factor(factor).expression for factor in each["factors"]]
            for piece in pieces:  # These are run inside C(), even if they only name a column.
                check(piece.code, piece.columns)
            levels = read_index(each["levels"])
            self._groupings.append(panel.Grouping(each["name"], pieces, levels, NO_ROWS))
            self._effects[each["name"]] = shaped(each, "effects", len(levels))


class LoadedAbsorbedInstrumented(LoadedAbsorbed, LoadedInstrumented, AbsorbedInstrumentedResults):
    """Loaded two-stage least squares with absorbed effects."""


class LoadedMixed(LoadedCoefficients, MixedResults):
    """A loaded linear mixed model."""

    @classmethod
    def _write(cls, results: Any) -> Record:
        problem = results.problem
        groupings = [
            {
                "name": each.name,
                "variables": list(each.columns),
                "formulas": [
                    encoders.write_formula(term, problem.labels.supplied) for term in each.encoders
                ],
                "columns": list(each.names),
                "levels": write_index(each.levels),
                "effects": effects,
            }
            for each, effects in zip(problem.declared, results._effects, strict=True)
        ]
        return super()._write(results) | {
            "design": encoders.write_data(problem.data, results.settings.columns, False),
            "family": write_family(problem.family),
            "groupings": groupings,
            "satterthwaite_df": results._satterthwaite,
            "covariance_slopes": results._estimates.wobble,
        }

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        data = self._read_design(record, record["columns"])
        self.problem = EmptyRegression(data, read_family(record["family"]))
        self.problem.declared = [_read_grouping(each) for each in record["groupings"]]
        self._effects = [
            shaped(each, "effects", len(declared.levels), len(declared.names))
            for each, declared in zip(record["groupings"], self.problem.declared, strict=True)
        ]
        count, rank = self._estimates.root.shape
        self._satterthwaite = shaped(record, "satterthwaite_df", count)
        wobble = shaped(record, "covariance_slopes", None, rank, rank)
        self._estimates = MixedEstimates(**vars(self._estimates), wobble=wobble)


def _read_grouping(record: Record) -> grouping.Grouping:
    return grouping.Grouping(
        name=record["name"],
        levels=read_index(record["levels"]),
        codes=NO_ROWS,
        exog=NO_ROWS,
        names=record["columns"],
        terms=NO_ROWS,
        columns=tuple(record["variables"]),
        encoders=tuple(encoders.read_formula(each, Response([])) for each in record["formulas"]),
    )
