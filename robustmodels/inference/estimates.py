"""Named estimates with their covariance: intervals and Wald tests."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from patsy import DesignInfo, PatsyError
from scipy.special import stdtr, stdtrit
from statsmodels.stats.contrast import ContrastResults

from robustmodels.arrays import Array
from robustmodels.data.columns import abridged

# Restrictions whose correlations leave less variance than this repeat one another.
REDUNDANT = 1e-12
# Terms that cancel to this share of their size cancel altogether.
CANCELLED = 1e-6


@dataclass(frozen=True)
class Estimates:
    """Estimates that are normal, or Student's t, about the truth.

    Attributes
    ----------
    covariance : ndarray
        NaN in the row and column of an estimate that has no valid standard error.
    df : float
        The degrees of freedom; infinite for the normal distribution.
    known, inestimable : ndarray, optional
        Estimates with no standard error may combine into one that has. These are the covariance
        without its NaNs, and the directions, one per column, in which it says nothing.
    root : ndarray, optional
        F with FFᵀ = `known`, for estimates so correlated that the matrix itself has lost digits.
    """

    names: list[str]
    values: Array
    covariance: Array
    df: float
    known: Array | None = None
    inestimable: Array | None = None
    root: Array | None = None

    @property
    def bse(self) -> Array:
        return np.sqrt(self.covariance.diagonal().clip(0))

    @property
    def tvalues(self) -> Array:
        return self.values / np.where(self.bse > 0, self.bse, np.nan)

    @property
    def pvalues(self) -> Array:
        return 2 * stdtr(self.df, -np.abs(self.tvalues))

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return the lower and upper ends, one row per estimate."""
        return self.values[:, None] + np.outer(self.bse, [-1, 1]) * critical_value(alpha, self.df)

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the estimates with their tests and intervals."""
        low, high = self.conf_int(alpha).T
        columns = {"estimate": self.values, "std_error": self.bse, "statistic": self.tvalues}
        columns |= {"p_value": self.pvalues, "conf_low": low, "conf_high": high}
        return pd.DataFrame(columns, index=pd.Index(self.names, name="term"))

    def transformed(self, names: list[str], values: Array, jacobian: Array) -> "Estimates":
        """Describe functions of the estimates, by the delta method."""
        root = None if self.root is None else jacobian @ self.root
        known = jacobian @ self.finite_covariance @ jacobian.T if root is None else root @ root.T
        covariance = blanked(known, self.undetermined(jacobian))
        return Estimates(names, values, covariance, self.df, root=root)

    @property
    def finite_covariance(self) -> Array:
        """The covariance, for use on the combinations that are not `undetermined`."""
        return np.nan_to_num(self.covariance if self.known is None else self.known)

    def undetermined(self, combinations: Array) -> Array:
        """Mark the linear combinations, one per row, that have no standard error."""
        lost = self.inestimable
        lost = np.eye(len(self.values))[:, np.isnan(self.bse)] if lost is None else lost
        lost = lost[: combinations.shape[1]]
        seen = np.abs(combinations @ lost) > CANCELLED * (np.abs(combinations) @ np.abs(lost))
        return np.asarray(seen.any(axis=1))

    def t_test(self, hypotheses: Any) -> ContrastResults:
        """Test each linear restriction on its own."""
        effects, targets = self._restrict(hypotheses)
        statistic = (effects.values - targets) / effects.bse
        shared = {"effect": effects.values, "sd": effects.bse, "df_denom": self.df}
        if np.isfinite(self.df):
            return ContrastResults(t=statistic, **shared)
        return ContrastResults(statistic=statistic, distribution="norm", **shared)

    def wald_test(self, hypotheses: Any, use_f: bool) -> ContrastResults:
        """Test linear restrictions jointly."""
        effects, targets = self._restrict(hypotheses)
        # In standard units, the rank does not depend on those of the data.
        root = covariance_root(effects.covariance) if effects.root is None else effects.root
        vectors, spreads, _ = np.linalg.svd(root / effects.bse[:, None])
        gaps = vectors.T @ ((effects.values - targets) / effects.bse)
        rank = int(np.sum(spreads > REDUNDANT * spreads[0]))
        chi2 = float(np.sum((gaps[:rank] / spreads[:rank]) ** 2))
        if np.sum(gaps[rank:] ** 2) > np.sqrt(REDUNDANT) * max(gaps @ gaps, 1):
            raise ValueError(
                f"the {len(gaps)} restrictions have a covariance of rank {rank}: they contradict "
                "one another, or outnumber the clusters. Test fewer at once."
            )
        if use_f:
            return ContrastResults(F=chi2 / rank, df_denom=self.df, df_num=rank)
        return ContrastResults(
            chi2=chi2, statistic=chi2, df_denom=rank, distribution="chi2", distargs=(rank,)
        )

    def _restrict(self, hypotheses: Any) -> tuple["Estimates", Array]:
        """Read hypotheses as statsmodels does, and estimate their left sides."""
        # Text cannot name a column that shares its name, but a matrix can still test it.
        shared = pd.Index(self.names).duplicated(keep=False)
        distinct = [f"{name}[{j}]" if shared[j] else name for j, name in enumerate(self.names)]
        try:
            parsed = DesignInfo(distinct).linear_constraint(hypotheses)
        except (PatsyError, ValueError) as error:
            raise ValueError(
                f"cannot read the hypothesis; the parameters are {abridged(distinct)}\n{error}"
            ) from None
        matrix = parsed.coefs
        effects = self.transformed([""] * len(matrix), matrix @ self.values, matrix)
        if not (effects.bse > 0).all():
            involved = matrix[~(effects.bse > 0)].any(axis=0) & ~(self.bse > 0)
            names = abridged(np.array(self.names)[involved].tolist()) or "the restriction"
            raise ValueError(
                f"no test applies, since {names} has no valid standard error; summary() says why"
            )
        return effects, parsed.constants.ravel()


def critical_value(alpha: float, df: float) -> float:
    """Return the half-width, in standard errors, of an interval that misses a share `alpha`."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does; got {alpha!r}")
    return float(-stdtrit(df, alpha / 2))


def covariance_root(covariance: Array) -> Array:
    """Return F with FFᵀ = `covariance`, without the directions whose variance is rounding."""
    units = np.sqrt(covariance.diagonal().clip(0))
    divisors = np.where(units > 0, units, 1)
    values, vectors = np.linalg.eigh(covariance / divisors / divisors[:, None])
    distinct = values > REDUNDANT * values.max()
    return units[:, None] * vectors[:, distinct] * np.sqrt(values[distinct])


def blanked(covariance: Array, lost: Array) -> Array:
    """Put NaN in the rows and columns that `lost` marks."""
    return np.where(lost | lost[:, None], np.nan, covariance)
