"""`RobustModel`: declare a problem and a budget, then fit."""

from typing import Any

from robustmodels.driver import Control
from robustmodels.estimation import estimate
from robustmodels.problems.declare import problem_for
from robustmodels.reading import read_formula
from robustmodels.results import results_for
from robustmodels.weighting import Entropy, Quadratic, Rule, Trimmed
from robustmodels.weighting.rule import DEFAULT_EPS, Unset, check_eps

RULES = {"entropy": Entropy, "quadratic": Quadratic, "trimmed": Trimmed}


class RobustModel:
    """A model to be fitted so that outliers cannot bend it.

    Parameters
    ----------
    model : statsmodels model or problem
        An unfitted ``OLS``, ``WLS``, ``GLM``, ``Logit``, ``Probit``, ``Poisson``,
        ``NegativeBinomial`` or ``MNLogit``; one of this package's problems, such as `Covariance`;
        or your own `Problem`. It is never changed.
    eps : float
        The most contamination that the fit is built to withstand, from 0 to 0.5. It is not a
        share that is thrown away: clean data keeps all its rows. ``eps=0`` is the classical fit.
    weighting : {"entropy", "quadratic", "trimmed"} or rule
        How the search turns losses into weights.
    backend : {"auto", "statsmodels"}
        What makes a regression's weighted fits: a blocked Newton method, or ``WLS`` and ``GLM``.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> data = sm.datasets.stackloss.load_pandas()
    >>> results = RobustModel(sm.OLS(data.endog, sm.add_constant(data.exog))).fit()
    >>> 20 in results.outliers.index
    True
    """

    def __init__(
        self,
        model: Any,
        eps: float = DEFAULT_EPS,
        *,
        weighting: str | Rule = "entropy",
        backend: str = "auto",
    ) -> None:
        self.rule = _read_rule(weighting, eps)
        self.eps = float(self.rule.eps)
        self.problem = problem_for(model, backend)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        eps: float = DEFAULT_EPS,
        *,
        weighting: str | Rule = "entropy",
        backend: str = "auto",
        **options: Any,
    ) -> "RobustModel":
        """Declare a linear model, or with ``family=`` a generalised one, by formula.

        Parameters
        ----------
        formula : str
            A formula as statsmodels reads it, such as ``"murder ~ poverty + urban"``.
        data : DataFrame or mapping
            The columns that the formula names.
        eps, weighting, backend
            As for `RobustModel`.
        **options
            ``family``, ``offset``, ``exposure``, ``weights``, ``var_weights``, ``freq_weights``,
            ``subset`` and ``missing``, as in statsmodels. A per-row option may name a column.

        Returns
        -------
        RobustModel
        """
        regression = read_formula(formula, data, depth=1, **options)
        return cls(regression, eps, weighting=weighting, backend=backend)

    def fit(
        self,
        *,
        calibrate: bool = True,
        start: Any = "robust",
        maxiter: int = 500,
        tol: float | None = None,
        seed: Any = 0,
    ) -> Any:
        fit = estimate(
            self.problem,
            self.rule,
            Control(maxiter, tol or 1e-3),
            calibrate=calibrate,
            start=start,
            seed=seed,
        )
        return results_for(self.problem, fit)


def _read_rule(weighting: str | Rule, eps: float) -> Rule:
    check_eps(eps, most=0.5)
    if isinstance(weighting, str) and weighting in RULES:
        return RULES[weighting](eps=float(eps))
    if not isinstance(weighting, Rule):
        error = ValueError if isinstance(weighting, str) else TypeError
        raise error(f"weighting must be one of {list(RULES)} or a rule; got {weighting!r}")
    if not isinstance(eps, Unset) and not isinstance(weighting.eps, Unset) and eps != weighting.eps:
        raise ValueError(f"eps is {eps} here but {weighting.eps} in the rule; give it only once")
    check_eps(weighting.eps, most=0.5)
    return weighting.adjusted(eps=float(weighting.eps if isinstance(eps, Unset) else eps))
