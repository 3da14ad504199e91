"""Turn what users have (models, formulas, frames, arrays) into clean labelled arrays."""

from robustmodels.reading.columns import as_floats
from robustmodels.reading.data import Encoder, Labels, RegressionData
from robustmodels.reading.formula import read_formula
from robustmodels.reading.matrix import MatrixEncoder, read_matrix
from robustmodels.reading.models import read_model
from robustmodels.reading.rows import align

__all__ = [
    "Encoder",
    "Labels",
    "MatrixEncoder",
    "RegressionData",
    "align",
    "as_floats",
    "read_formula",
    "read_matrix",
    "read_model",
]
