"""`RobustModel`: declare a problem and a budget, then fit."""

import warnings
from copy import copy, deepcopy
from typing import Any

import numpy as np

from robustmodels.core.problem import BaseProblem
from robustmodels.data import caller_scope
from robustmodels.data.lazy import Deferred, cannot_run, is_dask
from robustmodels.fitting.settings import DEFAULT_MAXITER, Settings, read_assumptions, read_seed
from robustmodels.inference.survey import with_sampling_weights
from robustmodels.models.declare import model_from_formula, problem_for
from robustmodels.results import fit_results
from robustmodels.threads import row_threads
from robustmodels.weighting import Entropy, Quadratic, Rule, Trimmed
from robustmodels.weighting.rule import DEFAULT_EPS, Unset, check_eps

RULES = {"entropy": Entropy, "quadratic": Quadratic, "trimmed": Trimmed}


class RobustModel:
    """A model to be fitted so that outliers cannot bend it.

    Parameters
    ----------
    model : statsmodels model or problem
        An unfitted ``OLS``, ``WLS``, ``GLM``, ``Logit``, ``Probit``, ``Poisson``,
        ``NegativeBinomial``, ``NegativeBinomialP``, ``MNLogit``, ``OrderedModel``, ``BetaModel``,
        ``ZeroInflatedPoisson``, ``ZeroInflatedNegativeBinomialP``, ``HurdleCountModel``,
        ``MixedLM`` or ``PHReg``; one of this package's problems, such as `Covariance`; or your own
        ``GenericLikelihoodModel``, `Likelihood` or `Problem`. It is never changed.
    eps : float
        The most contamination that the fit is built to withstand, from 0 to 0.5. It is not a
        share that is thrown away: clean data keeps all its rows. ``eps=0`` is the classical fit.
    weighting : {"entropy", "quadratic", "trimmed"} or rule
        How the search turns losses into weights.
    backend : {"auto", "statsmodels"}
        What makes a regression's weighted fits: a blocked Newton method, or ``WLS`` and ``GLM``.
    tails : {"learned", "family"}
        "learned" takes the tails of the honest rows from the data, so skew is kept. "family" takes
        the residuals to be normal, as the family implies: it finds nearer outliers, and describes
        the typical case of skewed data and not its mean.
    labels : {"auto", "trusted", "noisy"}
        For a response of classes. "auto" allows for wrong labels only where the data is decisive,
        and "trusted" never. "noisy" says that some are known to be wrong, perhaps one way.
    sampling_weights : array_like, Series or str, optional
        Survey or inverse-probability weights, in any unit, or the name of their column. They weight
        the estimating equations, never make a row an outlier, and make the errors design-based.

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
        tails: str = "learned",
        labels: str = "auto",
        sampling_weights: Any = None,
    ) -> None:
        self.rule = _read_rule(weighting, eps)
        self.assume = read_assumptions(tails, labels)
        self.eps = float(self.rule.eps)
        if isinstance(model, Deferred):
            from robustmodels.partitioned import PartitionedModel  # It imports Dask.

            self.problem: Any = PartitionedModel(model, backend)
        else:
            with row_threads():
                self.problem = problem_for(model, backend, caller_scope())
        # A formula's table, in which `cov_kwds` may name a column; the results do not keep it.
        self._table = getattr(getattr(model, "data", None), "frame", None)
        self._columns: dict[str, str] = {}
        self._weigh(sampling_weights)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        eps: float = DEFAULT_EPS,
        *,
        weighting: str | Rule = "entropy",
        backend: str = "auto",
        tails: str = "learned",
        labels: str = "auto",
        sampling_weights: Any = None,
        **options: Any,
    ) -> "RobustModel":
        """Declare a linear model, or with ``family=`` a generalised one, by formula.

        Parameters
        ----------
        formula : str
            A formula as statsmodels reads it, such as ``"murder ~ poverty + urban"``. Absorbed
            effects and instruments follow bars, as in ``"y ~ x | firm + year | d ~ z"``. A term
            such as ``(1 + x | subject)`` makes a linear mixed model, as in lme4.
            ``"Surv(time, event) ~ x + strata(g)"`` is a Cox model, which takes ``ties``.
        data : DataFrame or mapping
            The columns that the formula names. A Dask DataFrame is fitted where it lies.
        eps, weighting, backend, tails, labels, sampling_weights
            As for `RobustModel`.
        **options
            ``family``, ``offset``, ``exposure``, ``weights``, ``var_weights``, ``freq_weights``,
            ``subset`` and ``missing``, as in statsmodels. A per-row option may name a column.

        Returns
        -------
        RobustModel
        """
        if is_dask(data):
            declared = Deferred(formula, data, (), options, caller_scope())
        else:
            with row_threads():
                declared = model_from_formula(formula, data, caller_scope(), options)
        model = cls(declared, eps, weighting=weighting, backend=backend, tails=tails, labels=labels)
        model._table = data
        model._weigh(sampling_weights)
        model._columns = {name: text for name, text in options.items() if isinstance(text, str)}
        return model

    def fit(
        self,
        *,
        calibrate: bool = True,
        start: Any = "robust",
        cov_type: str | None = None,
        cov_kwds: dict[str, Any] | None = None,
        use_t: bool | None = None,
        maxiter: int = DEFAULT_MAXITER,
        tol: float | None = None,
        seed: Any = 0,
        progress: bool | None = None,
    ) -> Any:
        """Find the bulk of the data, and fit the model to it.

        Parameters
        ----------
        calibrate : bool
            Whether to go on from the search to the calibrated fit, which keeps clean rows and has
            valid standard errors. ``calibrate=False, start="classical"`` is the papers' algorithm.
        start : {"robust", "classical"} or parameters
            Where the search begins: the best of several starts, the ordinary fit, or your own.
        cov_type : {"sandwich", "cluster", "HAC", "Driscoll-Kraay", "bootstrap", "HC0", ..., "HC3"}
            The default allows for unequal variances, and takes the rows to be independent.
        cov_kwds : dict, optional
            For "cluster", ``groups``: one or two arrays, Series or column names. For "HAC",
            ``maxlags`` and ``kernel``. For "Driscoll-Kraay", those and ``time``. For all three,
            ``use_correction``. For "bootstrap", ``reps`` (200) and ``groups`` to resample. For
            the default and "cluster", a survey's ``strata``.
        use_t : bool, optional
            Whether tests and intervals use Student's t, as most fits do, or the normal.
        maxiter : int
            The most iterations of each stage.
        tol : float, optional
            How far the weights and parameters may still be from settling. The default is 1e-3
            (of a standard error) when calibrated, and otherwise 1e-6 (of the parameters' size).
            A calibrated fit's tolerance widens past 1,000 rows, up to tenfold.
        seed : int, numpy.random.Generator or None
            Decides the random starts, subsamples and resamples.
        progress : bool, optional
            Whether to show a progress bar. By default, only on a terminal and after two seconds.

        Returns
        -------
        RobustResults
            Of the subclass that suits the model, such as `RegressionResults`.

        Warns
        -----
        BudgetWarning, EstimabilityWarning, ConvergenceWarning
        """
        settings = Settings(
            self.rule,
            self.assume,
            calibrate=calibrate,
            start=deepcopy(start),
            maxiter=maxiter,
            tol=tol,
            seed=read_seed(seed),
            progress=progress,
            use_t=use_t,
            columns=self._columns,
        )
        if isinstance(self.problem, BaseProblem):
            results = fit_results(self.problem, settings, cov_type, cov_kwds, self._table)
        else:
            results = self.problem.fit(settings, cov_type, cov_kwds)
        for warning in results.fit_.warnings:
            # The results keep the warning, so the one that may be raised is a copy.
            warnings.warn(copy(warning), stacklevel=2)
        return results

    def _weigh(self, sampling_weights: Any) -> None:
        if sampling_weights is not None:
            if not isinstance(self.problem, BaseProblem):
                raise cannot_run("sampling_weights")
            self.problem = with_sampling_weights(self.problem, sampling_weights, self._table)
            is_even = np.allclose(self.problem.sampling, 1)
            self.assume = self.assume._replace(tests_core=is_even)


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
