"""Results offer only the names that work for them, and say what to use in place of the rest."""

import pytest
from saved_sample import MODELS, frame

import robustmodels as rm


@pytest.mark.parametrize(
    ("model", "name", "advice"),
    [
        ("absorbed", "get_prediction", "use predict"),
        ("absorbed", "plot_means", "use pairwise"),
        ("instrumented", "weights_for", "refit with the new rows"),
    ],
)
def test_a_name_that_does_not_apply_is_absent_and_explained(model, name, advice, tmp_path):
    fitted = MODELS[model](frame(100))
    fitted.save(tmp_path / "fit.zip")
    for results in (fitted, rm.load(tmp_path / "fit.zip")):
        assert not hasattr(results, name)
        assert {name, "predict"} & set(dir(results)) == {"predict"}
        with pytest.raises(ValueError, match=advice):
            getattr(results, name)()
