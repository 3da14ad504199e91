"""What reading yields: clean arrays, and the labels that put results back in the user's terms."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import pandas as pd

from robustmodels.arrays import Array


@dataclass(frozen=True)
class Labels:
    """The user's names for the rows and columns in use.

    Attributes
    ----------
    rows : pandas.Index
        The label of each row in use. For unlabelled input, its position in that input.
    columns : list of str
        The name of each column.
    pandas : bool
        Whether the input was labelled, so that results should be.
    positions : ndarray or None
        Where each row in use stood in the input, or None if no row was dropped.
    supplied : int
        The number of rows in the input, before any was dropped.
    """

    rows: pd.Index
    columns: list[str]
    pandas: bool
    positions: Array | None
    supplied: int

    @property
    def selection(self) -> Array | slice:
        """The index that takes the rows in use from an array of all those supplied."""
        return slice(None) if self.positions is None else self.positions


class Encoder(Protocol):
    """Turns new data into the columns that a model was fitted on."""

    def exog(self, data: Any) -> tuple[Array, pd.Index | None]:
        """Return one row per row of `data` (NaN where a value is missing), and their labels."""

    def endog(self, data: Any) -> tuple[Array, Array | None]:
        """Return the response and trials of new rows, coded as in `RegressionData`.

        `data` is a frame for a formula, and the response itself otherwise.
        """


@dataclass(frozen=True)
class RegressionData:
    """A regression as finite float64 arrays, without missing or zero-weight rows.

    The arrays may be views of the user's, and are never written to.

    Attributes
    ----------
    exog : ndarray of shape (n, p)
    endog : ndarray of shape (n,)
        A binomial response is a proportion, and a multinomial one the position of its class.
    family : statsmodels family or None
        A private copy; None for ``MNLogit``. ``Logit`` has ``Binomial``, ``OLS`` ``Gaussian``.
    model_name : str
        The statsmodels class, such as ``"OLS"``, ``"GLM"`` or ``"NegativeBinomial"``.
    estimates_alpha : bool
        Whether the negative binomial's alpha is a parameter.
    offset, log_exposure, var_weights, trials, counts : ndarray of shape (n,) or None
        `var_weights` also holds the weights of ``WLS``; `counts` are frequency weights.
    classes : list or None
        The labels of a categorical response, in coded order: for two, the event is last.
    terms : dict
        The columns of each formula term; without a formula, each column is a term.
    covariates : pandas.DataFrame or None
        The variables that a formula's right side names, on the rows in use.
    """

    exog: Array
    endog: Array
    family: Any
    model_name: str
    response_name: str
    labels: Labels
    encoder: Encoder
    terms: dict[str, list[int]] = field(default_factory=dict)
    estimates_alpha: bool = False
    offset: Array | None = None
    log_exposure: Array | None = None
    var_weights: Array | None = None
    trials: Array | None = None
    counts: Array | None = None
    classes: list[Any] | None = None
    formula: str | None = None
    covariates: pd.DataFrame | None = None
