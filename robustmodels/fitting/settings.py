"""How a fit was asked for. Results keep this, so that their refits are made the same way."""

from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from tqdm import tqdm

from robustmodels.calibration.alternation import Assumptions
from robustmodels.core.driver import Control, Step
from robustmodels.core.fit import Fit
from robustmodels.core.problem import BaseProblem
from robustmodels.fitting.estimation import calibrated_form, estimate
from robustmodels.inference.cov_type import CovarianceRequest
from robustmodels.weighting import Rule

DEFAULT_MAXITER = 500
# A calibrated step is measured in standard errors, and a search's against the parameters.
CALIBRATED_TOLERANCE, SEARCH_TOLERANCE = 1e-3, 1e-6
# Work that ends within this many seconds needs no progress bar.
PROGRESS_DELAY = 2.0
# Why such a fit has no standard errors of any kind.
CONSTRAINED_WEIGHTS = "constraints on the weights rule out both calibration and a bootstrap"


@dataclass(frozen=True)
class Settings:
    """The arguments of `RobustModel` and of its `fit`, checked.

    Attributes
    ----------
    covariance : CovarianceRequest
        What ``cov_type`` and ``cov_kwds`` ask for.
    columns : dict
        The column of the data that held the ``"offset"`` or ``"exposure"``, where one was named.
    """

    rule: Rule
    assume: Assumptions = Assumptions()
    calibrate: bool = True
    start: Any = "robust"
    maxiter: int = DEFAULT_MAXITER
    tol: float | None = None
    seed: int = 0
    progress: bool | None = None
    use_t: bool | None = None
    covariance: CovarianceRequest = CovarianceRequest()
    columns: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.calibrate, bool | np.bool_):
            raise TypeError(f"calibrate must be True or False; got {self.calibrate!r}")
        for name, value in [("progress", self.progress), ("use_t", self.use_t)]:
            if not isinstance(value, bool | np.bool_ | None):
                raise TypeError(f"{name} must be True, False or None; got {value!r}")
        if isinstance(self.start, str) and self.start not in ("robust", "classical"):
            raise ValueError(
                f'start must be "robust", "classical" or parameters; got {self.start!r}'
            )
        if not isinstance(self.maxiter, Integral) or self.maxiter < 1:
            raise ValueError(f"maxiter must be a whole number, at least 1; got {self.maxiter!r}")
        if self.tol is not None and not (isinstance(self.tol, Real) and 0 < self.tol < np.inf):
            raise ValueError(f"tol must be a positive number; got {self.tol!r}")
        if self.covariance.kind is not None and not self.is_classical:
            self._check_cov_type(self.covariance.kind)

    @property
    def is_classical(self) -> bool:
        """Whether every row is to keep its full weight."""
        return self.rule.is_classical

    def with_eps(self, eps: float) -> "Settings":
        """Return the same settings under another budget."""
        # "nonrobust" only spells out the classical fit's default, so other fits get their own.
        covariance = CovarianceRequest() if self.covariance.kind == "nonrobust" else self.covariance
        return replace(self, rule=self.rule.adjusted(eps=eps), covariance=covariance)

    def estimate(self, problem: BaseProblem) -> Fit:
        """Fit `problem`, raising no warning."""
        calibrated = calibrated_form(problem, self.rule, self.calibrate)
        tol = self.tol or (CALIBRATED_TOLERANCE if calibrated else SEARCH_TOLERANCE)
        options = {"calibrate": self.calibrate, "start": self.start, "seed": self.seed}
        if self.progress is False:
            return estimate(problem, self.rule, self.assume, Control(self.maxiter, tol), **options)
        with self.bar(desc="Fitting", unit=" steps") as bar:

            def watch(step: Step) -> None:
                bar.set_postfix_str(step.stage, refresh=False)
                bar.update()

            return estimate(
                problem, self.rule, self.assume, Control(self.maxiter, tol, watch), **options
            )

    def bar(self, iterable: Any = None, **options: Any) -> tqdm:
        """Make a progress bar, which by default shows only on a terminal and after a delay."""
        if self.progress is None:
            return tqdm(iterable, disable=None, delay=PROGRESS_DELAY, leave=False, **options)
        return tqdm(iterable, disable=not self.progress, leave=False, **options)

    def _check_cov_type(self, kind: str) -> None:
        if self.rule.constraints is not None:
            raise ValueError(f"cov_type does not apply: {CONSTRAINED_WEIGHTS}")
        if kind == "nonrobust":
            raise ValueError(
                'cov_type="nonrobust" is valid only for the ordinary fit; leave cov_type out, '
                "or see the results' `classical`"
            )
        if kind != "bootstrap" and not self.calibrate:
            raise ValueError(
                f'cov_type={kind!r} needs a calibrated fit; with calibrate=False use "bootstrap"'
            )


def read_assumptions(tails: str = "learned", labels: str = "auto") -> Assumptions:
    """Check the ``tails`` and ``labels`` arguments."""
    for name, value, choices in [
        ("tails", tails, ["learned", "family"]),
        ("labels", labels, ["auto", "trusted", "noisy"]),
    ]:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"{name} must be one of {choices}; got {value!r}")
    return Assumptions(tails, labels)


def read_seed(seed: Any) -> int:
    """Reduce a seed, a generator or None to a number that repeats the fit."""
    if isinstance(seed, Integral) and int(seed) >= 0:
        return int(seed)
    try:
        return int(np.random.default_rng(seed).integers(2**63))
    except (TypeError, ValueError):
        raise ValueError(
            f"seed must be a whole number from 0, a NumPy generator or None; got {seed!r}"
        ) from None
