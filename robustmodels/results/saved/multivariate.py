"""Saved fits of a location, a covariance or principal components."""

from typing import Any

import numpy as np

from robustmodels.backends.matrix import DataMatrix
from robustmodels.calibration.distances import Column, DistanceModel, State
from robustmodels.calibration.margins import Margin
from robustmodels.data import Labels
from robustmodels.models.multivariate.clusters import Cluster
from robustmodels.models.multivariate.columns import Columns
from robustmodels.models.multivariate.shapes import Scatter, Subspace
from robustmodels.results.covariance import CovarianceResults
from robustmodels.results.location import LocationResults
from robustmodels.results.multivariate import MultivariateResults
from robustmodels.results.pca import PCAResults
from robustmodels.results.saved.archive import Record
from robustmodels.results.saved.base import Loaded, LoadedCoefficients
from robustmodels.results.saved.frames import shaped
from robustmodels.results.saved.weights import read_tails


class EmptyMatrix:
    """A table of no rows. New ones are judged in the `standard` columns, if there are any."""

    def __init__(self, labels: Labels, shape: Scatter | Subspace, standard: Columns | None) -> None:
        self.labels, self.standard, self.n_components = labels, standard, len(shape.params) - 1
        self.matrix = DataMatrix(np.empty((0, len(labels.columns))), shape.columns.anchor)

    def as_judged(self, matrix: DataMatrix) -> DataMatrix:
        """Express rows in the units of the fit's shape."""
        if self.standard is None:
            return matrix
        return DataMatrix(self.standard.standardise(matrix.rows), matrix.anchor)


class LoadedMultivariate(Loaded, MultivariateResults):
    """A loaded fit to rows with no response."""

    @classmethod
    def _write(cls, results: Any) -> Record:
        problem, found = results.problem, results.fit_.calibration
        some = problem.matrix.take(slice(0))
        is_standardised = problem.as_judged(some) is not some
        own = {
            "standardised": _write_columns(problem.columns) if is_standardised else None,
            "distribution": _write_shape(results.fit_.shape),
            "weights": found and _write_weights(found),
        }
        return super()._write(results) | own

    def __init__(self, record: Record) -> None:
        super().__init__(record)
        labels, ncols = self.problem.labels, len(record["columns"])
        shape = _read_shape(record["distribution"], ncols)
        standard = record["standardised"] and _read_columns(record["standardised"], ncols)
        self.problem = EmptyMatrix(labels, shape, standard)
        self.fit_.shape, self.fit_.params = shape, shape.params
        if record["calibrated"]:
            self.fit_.calibration = _read_weights(record["weights"], shape, ncols)


class LoadedCovariance(LoadedMultivariate, CovarianceResults):
    """A loaded mean and covariance."""


class LoadedPCA(LoadedMultivariate, PCAResults):
    """Loaded principal components."""


class LoadedLocation(LoadedCoefficients, LoadedMultivariate, LocationResults):
    """A loaded mean."""


def _write_columns(columns: Columns) -> Record:
    return {"median": columns.centre, "spread": columns.unit, "scale_floor": columns.scale_floor}


def _read_columns(record: Record, ncols: int) -> Columns:
    return Columns(*(shaped(record, key, ncols) for key in ("median", "spread", "scale_floor")))


def _write_shape(shape: Scatter | Subspace) -> Record:
    record = {"mean": shape.location, "total_weight": shape.mass} | _write_columns(shape.columns)
    if isinstance(shape, Scatter):
        return record | {"covariance": shape.covariance}
    record |= {"components": shape.components, "variances": shape.variances}
    return record | {"effective_rows": shape.effective_n, "centred": shape.center}


def _read_shape(record: Record, ncols: int) -> Scatter | Subspace:
    mean, mass = shaped(record, "mean", ncols), record["total_weight"]
    columns = _read_columns(record, ncols)
    if "covariance" in record:
        return Scatter(mean, shaped(record, "covariance", ncols, ncols), mass, columns)
    axes = shaped(record, "components", None, ncols), shaped(record, "variances", None)
    return Subspace(mean, *axes, mass, record["effective_rows"], record["centred"], columns)


def _write_weights(found: DistanceModel) -> Record:
    columns = [each for each in found.projections if isinstance(each, Column)]
    clusters = [each for each in found.projections if isinstance(each, Cluster)]
    return {
        "distances": [_write_margin(margin) for margin in found.margins],
        "columns": [{"column": each.position} | _write_margin(each.margin) for each in columns],
        "clusters": [{"direction": each.direction, "border": each.border} for each in clusters],
    }


def _read_weights(record: Record, shape: Scatter | Subspace, ncols: int) -> DistanceModel:
    projections: list[Column | Cluster] = [
        *(Column(each["column"], _read_margin(each)) for each in record["columns"]),
        *(Cluster(shaped(each, "direction", ncols), each["border"]) for each in record["clusters"]),
    ]
    margins = [_read_margin(each) for each in record["distances"]]
    return DistanceModel(State(shape, 0.0), False, margins, projections)


def _write_margin(margin: Margin) -> Record:
    return {"centre": margin.centre, "unit": margin.unit, "tails": margin.tails.weights}


def _read_margin(record: Record) -> Margin:
    return Margin(read_tails(record), record["centre"], record["unit"])
