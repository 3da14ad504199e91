"""The path of a fit as its budget grows."""

import pickle

import numpy as np
import pytest
from checked_sample import FAMILIES, fit, frame

import robustmodels as rm
from robustmodels.calibration import residuals


@pytest.mark.parametrize("response", FAMILIES)
@pytest.mark.parametrize("n", [300, 6000])
def test_each_row_of_the_path_is_a_separate_fit(response, n):
    data = frame(n)
    path = fit(data, response).eps_path()
    assert path.params.index.tolist() == pytest.approx(np.arange(10) / 20)
    for eps in (0, 0.15, 0.3, 0.45):
        apart = fit(data, response, eps)
        assert ((path.params.loc[eps] - apart.params).abs() < 0.1 * apart.bse).all()
        ends = path.table.loc[eps, ["conf_low", "conf_high"]].to_numpy()
        assert (0.15 * apart.bse.to_numpy() > np.abs(ends - apart.conf_int().to_numpy()).T).all()
        assert len(path.outliers[eps].symmetric_difference(apart.outliers.index)) <= n / 500


@pytest.mark.parametrize("seed", range(4))
def test_path_shows_a_conclusion_that_depends_on_eps(seed):
    data = frame(400, 0, seed)
    # Nearly a third of the rows follow a steep slope in z, and only a wide budget sets them aside.
    second = np.arange(400) < 120
    data["y"] += np.where(second, 4 + 20 * data.z, -data.z)
    path = fit(data, eps=0.4, terms="x + z").eps_path()
    assert path.table.loc[(0.05, "z"), "conf_low"] > 0 > path.table.loc[(0.35, "z"), "conf_low"]
    assert "z" in path.sensitive
    assert "depends on eps" in str(path)


def test_path_marks_a_budget_that_is_exceeded_and_does_not_warn():
    path = fit(frame()).eps_path([0.3, 0.02, 0.3])
    assert path.fits["over_budget"].to_dict() == {0.02: True, 0.3: False}
    assert "at eps = 0.02" in str(path)


def test_path_passes_over_all_the_rows_once_when_the_budget_has_room(monkeypatch):
    results, sizes, calibrate = fit(frame(6000, 0.02)), [], residuals.calibrate
    monkeypatch.setattr(
        residuals, "calibrate", lambda rows, *a: sizes.append(rows.nobs) or calibrate(rows, *a)
    )
    results.eps_path()
    assert sizes.count(6000) == 1 and len(sizes) <= 3


def test_path_keeps_the_other_settings():
    data = frame().assign(town=np.arange(300) // 10)
    results = fit(data, cov_type="cluster", cov_kwds={"groups": "town"})
    row = results.eps_path(0.2, alpha=0.1).table.loc[0.2]
    np.testing.assert_allclose(row["conf_high"], results.conf_int(0.1)[1], rtol=1e-3)
    literal = fit(data, calibrate=False, start="classical")
    path = literal.eps_path([0.1, 0.2])
    np.testing.assert_allclose(path.params.loc[0.2], literal.params)
    assert path.bse.isna().all(axis=None) and "interval" not in str(path)


def test_path_from_the_ordinary_covariance_gives_robust_fits_their_own():
    path = fit(frame(), eps=0, cov_type="nonrobust").eps_path([0, 0.2])
    for eps in (0, 0.2):
        np.testing.assert_allclose(path.bse.loc[eps], fit(frame(), eps=eps).bse, rtol=1e-4)


def test_path_of_problems_without_a_response():
    data = frame()[["x", "z", "y"]]
    location, covariance, pca = (
        rm.RobustModel(problem).fit()
        for problem in (rm.Location(data), rm.Covariance(data), rm.PCA(data, 1))
    )
    np.testing.assert_allclose(location.eps_path().params.loc[0.0], data.mean())
    deviations = covariance.eps_path().params["std dev: y"]
    assert deviations[0.0] == pytest.approx(data["y"].std())
    assert deviations[0.3] == pytest.approx(np.sqrt(2), rel=0.1)
    variance = pca.eps_path([0.2]).params.loc[0.2, "variance: PC1"]
    assert variance == pytest.approx(pca.explained_variance.iloc[0], rel=0.01)


def test_path_stops_where_the_rows_run_out_and_refuses_bad_input():
    results = fit(frame(5, 0), eps=0, terms="x + z")
    assert results.eps_path().fits.index.max() == 0.35
    for eps, message in [([0.45], "too few rows"), ([0.7], "eps"), ([], "eps"), ([np.nan], "eps")]:
        with pytest.raises(ValueError, match=message):
            results.eps_path(eps)
    with pytest.raises(ValueError, match="alpha"):
        results.eps_path(alpha=95)


def test_path_survives_pickling_and_escapes_html():
    data = frame().rename(columns={"x": "<b>"})
    path = pickle.loads(pickle.dumps(fit(data, terms="Q('<b>')").eps_path([0.1])))
    assert "&lt;b&gt;" in path._repr_html_() and "<b>" not in path._repr_html_()
