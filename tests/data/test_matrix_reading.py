import numpy as np
import pytest
from numpy.testing import assert_array_equal

from robustmodels.data import MatrixEncoder, read_matrix


def test_matrices(df):
    matrix, labels = read_matrix(df[["x", "z"]])
    encoder = MatrixEncoder.of(labels)
    assert_array_equal(encoder.exog(df[["z", "g", "x"]])[0], matrix)
    assert_array_equal(encoder.exog(matrix[0])[0], matrix[:1])
    assert read_matrix([1, None, 3])[0].tolist() == [[1], [3]]
    for call, message in [
        (lambda: encoder.exog(df[["x"]]), "lacks the column 'z'"),
        (lambda: encoder.exog(np.ones((2, 3))), "3 columns"),
        (lambda: read_matrix(df), "column 'g'"),
        (lambda: read_matrix([[1, np.inf]]), "'x2' is infinite at row 0"),
        (lambda: read_matrix(df[["x"]][:0]), "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
