"""The arguments of `fit`."""

import numpy as np
import pytest
from labelled_sample import fit, frame

import robustmodels as rm


def test_a_complaint_points_at_the_callers_line():
    with pytest.warns(rm.ConvergenceWarning) as raised:
        results = rm.RobustModel.from_formula("y ~ x", frame()).fit(maxiter=1, calibrate=False)
    assert raised[0].filename == __file__
    assert not results.converged
    assert "did not converge" in str(results.summary())


@pytest.mark.parametrize(
    "options",
    [
        {"maxiter": 0},
        {"maxiter": 2.5},
        {"tol": 0},
        {"tol": np.nan},
        {"seed": -1},
        {"seed": "a"},
        {"start": "ols"},
        {"start": [1, 2, 3]},
        {"calibrate": "no"},
        {"progress": "yes"},
        {"cov_type": "HC9"},
        {"cov_type": "nonrobust"},
        {"cov_type": "cluster"},
        {"cov_type": "HAC", "calibrate": False},
        {"cov_kwds": {"groups": "g"}},
    ],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises((ValueError, TypeError), match=next(iter(options))):
        fit(options=options)


def test_use_correction_is_not_read_from_text():
    with pytest.raises(TypeError, match="use_correction"):
        fit(options={"cov_type": "HAC", "cov_kwds": {"use_correction": "no"}})


def test_progress_shows_only_when_asked_or_watched(capsys):
    fit()
    assert capsys.readouterr() == ("", "")
    fit(options={"progress": True})
    assert "Fitting" in capsys.readouterr().err


def test_a_cov_type_that_cannot_apply_is_refused_before_the_fit():
    class Unsolvable:
        nobs, loss, solve = 50, pytest.fail, pytest.fail

    with pytest.raises(ValueError, match="Unsolvable has no standard errors"):
        rm.RobustModel(Unsolvable()).fit(cov_type="bootstrap")
