"""The plots of average predictions and of coefficients draw what the tables hold."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from mixed_sample import frame
from numpy.testing import assert_allclose

import robustmodels as rm

Figure = pytest.importorskip("matplotlib.figure").Figure


def test_curves_and_bands_span_the_kept_rows():
    data, ax = frame(), Figure().add_subplot()
    data.loc[0, "x"] = 999
    results = rm.RobustModel.from_formula("y ~ x * g + t", data).fit()
    assert results.plot_means("x", by="g", ax=ax, alpha=0.1) is ax.figure
    grid, kept = ax.lines[0].get_xdata(), data.x[results.weights >= 0.5]
    assert_allclose(grid[[0, -1]], [kept.min(), kept.max()])
    table = results.means("x", by="g", values=grid, alpha=0.1)
    for line, band, (level, rows) in zip(
        ax.lines, ax.collections, table.groupby("g"), strict=False
    ):
        assert line.get_label() == level
        assert_allclose(line.get_ydata(), rows.estimate)
        edge = band.get_paths()[0].vertices[:, 1]
        assert_allclose([edge.min(), edge.max()], [rows.conf_low.min(), rows.conf_high.max()])
    assert len(ax.lines) == 3 and ax.get_xlabel() == "x"


def test_a_factor_gets_a_point_for_each_level_and_class():
    results, ax = rm.RobustModel(smf.mnlogit("I(k % 3) ~ x + g", frame())).fit(), Figure().gca()
    results.plot_means("g", ax=ax)
    drawn = [bars.lines[0].get_ydata(orig=False) for bars in ax.containers]
    assert_allclose(np.ravel(drawn), results.means("g").estimate)
    assert [label.get_text() for label in ax.get_xticklabels()] == list("abc")


def test_both_fits_coefficients_are_drawn_with_their_intervals():
    results, ax = rm.RobustModel.from_formula("y ~ x + t", frame()).fit(), Figure().gca()
    results.plot_coefficients(ax=ax)
    for bars, fit in zip(ax.containers, [results, results.classical], strict=True):
        assert_allclose(np.array(bars.lines[2][0].get_segments())[:, :, 0], fit.conf_int()[1:])
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x", "t"]
    with pytest.raises(ValueError, match="no term 'w'"):
        results.plot_coefficients("w", ax)
