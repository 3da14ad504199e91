"""Turn what users have (models, formulas, frames, arrays) into clean labelled arrays."""

from robustmodels.data.columns import as_floats
from robustmodels.data.data import Encoder, Labels, RegressionData
from robustmodels.data.formula import read_formula
from robustmodels.data.matrix import MatrixEncoder, read_matrix
from robustmodels.data.models import read_model
from robustmodels.data.rows import align
from robustmodels.data.syntax import caller_scope

__all__ = [
    "Encoder",
    "Labels",
    "MatrixEncoder",
    "RegressionData",
    "align",
    "as_floats",
    "caller_scope",
    "read_formula",
    "read_matrix",
    "read_model",
]
