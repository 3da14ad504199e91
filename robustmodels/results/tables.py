"""Results for stargazer, which lays out only the classes that are registered with it."""

from typing import Any

from robustmodels.results.coefficients import CoefficientResults
from robustmodels.results.regression import RegressionResults

STARGAZER_COLUMNS = {
    "cov_values": "estimate",
    "cov_std_err": "std_error",
    "p_values": "p_value",
    "conf_int_low_values": "conf_low",
    "conf_int_high_values": "conf_high",
}


def register_stargazer() -> None:
    """Let stargazer's ``Stargazer`` take robust fits, alone or beside those of statsmodels."""
    from stargazer.translators import register_class

    register_class(CoefficientResults, _coefficients)
    register_class(RegressionResults, _regression)


def _coefficients(results: CoefficientResults) -> dict[str, Any]:
    table = results.tidy().set_index("term")
    return {key: table[column] for key, column in STARGAZER_COLUMNS.items()} | {
        "cov_names": table.index,
        "dependent_variable": results.model.endog_names,
        "nobs": round(results.nobs),
        "degree_freedom_resid": results.df_resid,
        "resid_std_err": None,
        "f_statistic": None,
    }


def _regression(results: RegressionResults) -> dict[str, Any]:
    if not results.fit_.calibrated:
        return _coefficients(results)
    if not results._family.is_linear:
        return _coefficients(results) | {"pseudo_r2": results.rsquared}
    fit = {"r2": results.rsquared, "r2_adj": results.rsquared_adj}
    return _coefficients(results) | fit | {"resid_std_err": results.scale**0.5}
