"""Named estimates with their covariance: intervals and Wald tests.

A covariance is kept as a root F, with FFᵀ the matrix. Columns such as x + 1e9 leave the matrix
itself too few digits for a prediction or a test, and the root has twice as many.
"""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from patsy import DesignInfo, PatsyError
from scipy.special import stdtr, stdtrit
from statsmodels.stats.contrast import ContrastResults

from robustmodels.arrays import Array, PerRow, blocks
from robustmodels.data.columns import abridged

# A direction with less than this share of the largest one's spread holds only rounding.
REDUNDANT = 1e-12
# Terms that cancel to this share of their size cancel altogether.
CANCELLED = 1e-6


@dataclass(frozen=True)
class Estimates:
    """Estimates that are normal, or Student's t, about the truth.

    Attributes
    ----------
    root : ndarray of shape (p, r)
    df : float or ndarray
        The degrees of freedom, of all or of each; infinite for the normal distribution.
    invalid : ndarray of bool
        Marks the estimates that have no standard error.
    inestimable : ndarray of shape (p, m)
        The directions in which the covariance says nothing. A combination that is orthogonal to
        them has a standard error, even if its parts have none.
    """

    names: list[str]
    values: Array
    root: Array
    df: PerRow
    invalid: Array
    inestimable: Array

    @classmethod
    def of(cls, names: list[str], values: Array, root: Array, df: PerRow) -> "Estimates":
        """Describe estimates that are all estimable."""
        return cls(names, values, root, df, np.zeros(len(values), bool), np.empty((len(values), 0)))

    @property
    def use_t(self) -> bool:
        return bool(np.isfinite(self.df).all())

    @property
    def covariance(self) -> Array:
        return np.where(self.invalid | self.invalid[:, None], np.nan, self.root @ self.root.T)

    @property
    def bse(self) -> Array:
        return np.where(self.invalid, np.nan, np.sqrt((self.root**2).sum(axis=1)))

    @property
    def tvalues(self) -> Array:
        return self.values / np.where(self.bse > 0, self.bse, np.nan)

    @property
    def pvalues(self) -> Array:
        return 2 * stdtr(self.df, -np.abs(self.tvalues))

    def conf_int(self, alpha: float = 0.05) -> Array:
        """Return the lower and upper ends, one row per estimate."""
        return self.values[:, None] + np.outer(self.bse * critical_value(alpha, self.df), [-1, 1])

    def tidy(self, alpha: float = 0.05) -> pd.DataFrame:
        """Tabulate the estimates with their tests and intervals."""
        low, high = self.conf_int(alpha).T
        columns = {"estimate": self.values, "std_error": self.bse, "statistic": self.tvalues}
        columns |= {"p_value": self.pvalues, "conf_low": low, "conf_high": high}
        return pd.DataFrame(columns, index=pd.Index(self.names, name="term"))

    def ratios(self, name: str, alpha: float) -> pd.DataFrame:
        """Tabulate the exponentials, under this `name`, with their intervals and p-values."""
        table = self.tidy(alpha)
        with np.errstate(over="ignore"):
            ratios = np.exp(table[["estimate", "conf_low", "conf_high"]])
        return ratios.rename(columns={"estimate": name}).assign(p_value=table["p_value"].to_numpy())

    def transformed(self, names: list[str], values: Array, jacobian: Array) -> "Estimates":
        """Describe functions of the first so many estimates, by the delta method."""
        used, df = slice(jacobian.shape[1]), self.df
        lost = self.inestimable[used]
        seen = np.abs(jacobian @ lost) > CANCELLED * (np.abs(jacobian) @ np.abs(lost))
        if isinstance(df, np.ndarray):  # The harmonic mean, by each part's variance.
            parts = jacobian**2 * (self.root[used] ** 2).sum(axis=1) + np.finfo(float).tiny
            df = parts.sum(axis=1) / (parts @ (1 / df[used]))
        root = jacobian @ self.root[used]
        return Estimates(names, values, root, df, np.any(seen, axis=1), root[:, :0])

    def given_zero(self, aliased: Array) -> "Estimates":
        """Take the marked estimates as the known zeros that aliased columns' coefficients are."""
        inestimable = self.inestimable.copy()
        inestimable[np.flatnonzero(aliased)] = 0
        return replace(self, inestimable=inestimable)

    def errors(self, combinations: Array) -> Array:
        """Return the standard error of each row's linear combination, however many there are."""
        parts = (combinations[rows] for rows in blocks(*combinations.shape))
        return np.concatenate([[], *(self.transformed([], part[:, 0], part).bse for part in parts)])

    def t_test(self, hypotheses: Any) -> ContrastResults:
        """Test each linear restriction on its own."""
        effects, targets = self._restrict(hypotheses)
        statistic = (effects.values - targets) / effects.bse
        shared = {"effect": effects.values, "sd": effects.bse, "df_denom": effects.df}
        if self.use_t:
            return ContrastResults(t=statistic, **shared)
        return ContrastResults(statistic=statistic, distribution="norm", **shared)

    def wald_test(self, hypotheses: Any) -> ContrastResults:
        """Test linear restrictions jointly."""
        effects, targets = self._restrict(hypotheses)
        # In standard units, the rank does not depend on those of the data.
        vectors, spreads, _ = np.linalg.svd(effects.root / effects.bse[:, None])
        gaps = vectors.T @ ((effects.values - targets) / effects.bse)
        rank = int(np.sum(spreads > REDUNDANT * spreads[0]))
        chi2 = float(np.sum((gaps[:rank] / spreads[:rank]) ** 2))
        if np.sum(gaps[rank:] ** 2) > CANCELLED * max(gaps @ gaps, 1):
            raise ValueError(
                f"the {len(gaps)} restrictions have a covariance of rank {rank}: they contradict "
                "one another, or outnumber the clusters. Test fewer at once."
            )
        if self.use_t:
            return ContrastResults(F=chi2 / rank, df_denom=np.min(effects.df), df_num=rank)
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


def critical_value(alpha: float, df: PerRow) -> Any:
    """Return the half-width, in standard errors, of an interval that misses a share `alpha`."""
    if not (isinstance(alpha, Real) and 0 < alpha < 1):
        raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does; got {alpha!r}")
    return -stdtrit(df, alpha / 2)


def covariance_root(covariance: Array) -> Array:
    """Return a root, without the directions whose variance is negative or only rounding."""
    if not np.isfinite(covariance).all():
        return np.full((len(covariance), 1), np.nan)
    units = np.sqrt(np.abs(covariance.diagonal()))
    divisors = np.where(units > 0, units, 1)
    values, vectors = np.linalg.eigh(covariance / divisors / divisors[:, None])
    distinct = values > REDUNDANT * values.max(initial=0)
    return units[:, None] * vectors[:, distinct] * np.sqrt(values[distinct])


def added(*roots: Array) -> Array:
    """Return a root of the sum of covariances, with no more columns than rows."""
    return np.transpose(np.linalg.qr(np.hstack(roots).T, mode="r"))
