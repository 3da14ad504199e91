"""What the plots draw, read back from their axes."""

import subprocess
import sys
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from checked_sample import FAMILIES, fit, frame
from labelled_sample import own_problem
from scipy.stats import norm

import robustmodels as rm
from robustmodels.results.plots import drawing

plt = pytest.importorskip("matplotlib.pyplot")
plt.switch_backend("Agg")
PANELS = [
    f"plot_{name}" for name in ["fit", "residuals", "qq", "leverage", "weights", "convergence"]
]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def points(figure, name="kept"):
    (drawn,) = [item for item in figure.axes[0].collections if item.get_label() == name]
    return np.asarray(drawn.get_offsets()).T


@pytest.mark.parametrize("response", FAMILIES)
@pytest.mark.parametrize("options", [{}, {"eps": 0}, {"calibrate": False}])
@pytest.mark.filterwarnings("ignore::robustmodels.EstimabilityWarning")
def test_every_row_is_in_every_panel(response, options):
    figure = fit(frame(200), response, **options).plot_diagnostics()
    figure.draw_without_rendering()
    shown = [sum(len(item.get_offsets()) for item in ax.collections) for ax in figure.axes[1:]]
    assert shown == [200, 200, 200, 200, 0]


@pytest.mark.parametrize("panel", PANELS)
def test_panel_draws_on_the_given_axes_alone(panel):
    figure, (ours, other) = plt.subplots(2)
    assert getattr(fit(frame()), panel)(ax=ours) is figure
    assert ours.has_data() and not other.has_data() and len(plt.get_fignums()) == 1


def test_classical_residuals_are_those_of_statsmodels():
    data = frame(share=0)
    ordinary = sm.OLS.from_formula("y ~ x + z + site", data).fit()
    x, y = points(fit(data, eps=0).plot_residuals())
    np.testing.assert_allclose([x, y], [ordinary.fittedvalues, ordinary.resid_pearson], atol=1e-9)


@pytest.mark.parametrize("response", FAMILIES)
def test_clean_rows_lie_on_the_qq_line_despite_the_outliers(response):
    expected, seen = points(fit(frame(2500), response).plot_qq())
    assert np.mean(np.abs(seen - expected)) < 0.08


def test_a_long_honest_tail_lies_nearer_the_learned_quantiles_than_the_normal_ones():
    data = frame(4000, 0.02)
    data["y"] = data.x + np.random.default_rng(1).standard_t(4, 4000) + 300 * data.bad
    figure = fit(data).plot_qq()
    expected, seen = np.sort(points(figure))
    normal = norm.ppf((np.arange(len(seen)) + 0.5) / len(seen))
    assert "learned tails" in figure.axes[0].get_xlabel()
    assert np.abs(seen - expected)[-40:].mean() < np.abs(seen - normal)[-40:].mean() / 2


def bins(figure):
    """Return each bin's fitted and observed means, and the half-length of its bar."""
    line, _, (bars,) = figure.axes[0].containers[0]
    return *line.get_xydata().T, np.ptp(np.array(bars.get_segments())[:, :, 1], axis=1) / 2


def test_binned_means_show_a_missing_bend_and_not_the_outliers():
    data = frame(2000)
    figure = fit(data).plot_fit()
    fitted, observed, reach = bins(figure)
    assert (np.abs(observed - fitted) < 2 * reach).all()
    np.testing.assert_allclose(reach, 2 / np.sqrt((~data.bad).sum() / len(reach)), rtol=0.25)
    assert np.mean(figure.axes[0].lines[-1].get_ydata() - observed) > 0.4
    fitted, observed, reach = bins(fit(data.assign(y=data.y + data.x**2 / 3)).plot_fit())
    assert (observed - fitted > reach)[[0, -1]].all()


def test_binned_means_of_all_the_rows_stay_in_view():
    data = frame(400)
    (ax,) = fit(data.assign(y=data.y + 1e6 * data.bad)).plot_fit().axes
    assert ax.lines[-1].get_ydata().max() == ax.get_ylim()[1]
    assert "off the scale" in ax.lines[-1].get_label()


def test_binned_means_count_frequency_weights_as_copies():
    data = frame(400, 0).assign(copies=4)
    counted = rm.RobustModel.from_formula("y ~ x", data, 0, freq_weights="copies").fit()
    reach = bins(fit(data, eps=0, terms="x").plot_fit())[2]
    np.testing.assert_allclose(bins(counted.plot_fit())[2], reach / 2)


def test_distance_separates_bad_leverage_and_falls_back_to_leverage():
    data = frame(share=0)
    data.loc[data.index[:20], "x"] += 10
    figure = fit(data).plot_leverage()
    assert (points(figure, "down-weighted")[0] > 1.5).sum() == 20
    assert np.mean(points(figure)[0] < 1) > 0.98
    assert fit(frame(), terms="site").plot_leverage().axes[0].get_xlabel() == "leverage"


def test_labels_are_plain_text_and_never_overlap():
    data = frame().rename(index=lambda label: f"$_{label}^$")
    results = fit(data)
    figure = results.plot_diagnostics()
    figure.draw_without_rendering()  # As mathematics, these labels would not parse.
    for ax in figure.axes[1:5]:
        labels = [text.get_text().replace("\\$", "$") for text in ax.texts]
        assert labels and set(labels) <= set(results.outliers.index[: drawing.LABELLED])
        boxes = [text.get_window_extent() for text in ax.texts]
        assert not any(one.overlaps(two) for one, two in combinations(boxes, 2))


@pytest.mark.parametrize("value", [1e4, 1e12, 1e200])
def test_gross_value_leaves_the_bulk_readable(value):
    data = frame(share=0)
    data.loc["row 3", "y"] = value
    figure = fit(data).plot_residuals()
    figure.draw_without_rendering()
    ax = figure.axes[0]
    low, high = (ax.transScale + ax.transLimits).transform([[0, -3], [0, 3]])[:, 1]
    assert high - low > 0.25


def test_thinning_keeps_strays_and_few_points():
    x, y = np.random.default_rng(0).normal(size=(2, 200_000))
    x[12345] = 9
    chosen = drawing.thin(x, y)
    assert 12345 in chosen and len(chosen) < 10_000


def test_problem_of_ones_own_gets_weights_and_convergence():
    values = np.append(np.random.default_rng(0).normal(size=50), 30)
    results = rm.RobustModel(own_problem(values)).fit()
    figure = results.plot_diagnostics()
    assert 50 in points(figure, "down-weighted")[0] and figure.axes[1].get_title() == "Convergence"
    assert results.eps_path().plot().axes[0].lines[0].get_ydata()[0] == pytest.approx(values.mean())


def test_path_plot_draws_the_table():
    path = fit(frame()).eps_path()
    figure = path.plot(["x", "z"])
    assert [ax.get_title() for ax in figure.axes] == ["x", "z", "Down-weighted rows"]
    np.testing.assert_array_equal(figure.axes[1].lines[0].get_ydata(), path.params["z"])
    _, ax = plt.subplots()
    assert path.plot("x", ax=ax).axes == [ax]
    with pytest.raises(ValueError, match="no term 'w'"):
        path.plot("w")
    with pytest.raises(ValueError, match="one term"):
        path.plot(ax=ax)


def test_dates_and_tuples_are_written_shortly():
    assert drawing.plain(("a", pd.Timestamp("2020-01-02"))) == "a, 2020-01-02"


def test_without_matplotlib_only_plotting_fails():
    script = (
        "import sys; sys.modules['matplotlib'] = None; import robustmodels as rm;"
        "fit = rm.RobustModel(rm.Location([1., 2, 3, 4, 5, 6])).fit(); fit.eps_path();"
        "fit.plot_weights()"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "robustmodels[plot]" in run.stderr.splitlines()[-1]
