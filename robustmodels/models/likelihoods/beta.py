"""statsmodels' ``BetaModel``: y ~ Beta(μφ, (1 - μ)φ), with a link for each of μ and φ."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from robustmodels.arrays import DIFFERENCE, Array
from robustmodels.backends.gamma import remainder_slopes
from robustmodels.data import RegressionData
from robustmodels.families.links import Link, read_link
from robustmodels.models.likelihoods.outcome import Jet, Outcome, Part, read_second

# A precision at which no share is far out, whatever the mean.
FIRST_PRECISION = 4.0


class Beta(Outcome):
    """The likelihood is that of logit(y), since the density of y is vast near its ends."""

    predictions = {
        "mean": "logit",
        "linear": "identity",
        "precision": "log",
        "linear-precision": "identity",
        "var": "log",
    }

    def __init__(self, model: Any, data: RegressionData) -> None:
        self.check(data)
        if np.ptp(data.endog) == 0:
            raise ValueError(f"the response {data.response_name!r} is constant")
        ncols, self.names = data.exog.shape[1], list(map(str, model.exog_names))
        names = [name.removeprefix("precision-") for name in self.names[ncols:]]
        # The columns of an array are only numbered.
        names = [f"precision-{name}" if name.isdigit() else name for name in names]
        self.second = read_second(data, "exog_precision", model.exog_precision, names)
        self.links = mean, precision = read_link(model.link), read_link(model.link_precision)
        self.parts = [
            Part(slice(ncols), slice(ncols), float(mean.predictor(np.median(data.endog)))),
            Part(
                slice(ncols, None),
                self.second.columns,
                float(precision.predictor(np.array(FIRST_PRECISION))),
            ),
        ]
        self.models_spread = len(names) > 1
        self.facts = {"Link": mean.name, "Precision link": precision.name}

    def impossible(self, endog: Array) -> tuple[Array, str]:
        return (endog <= 0) | (endog >= 1), "strictly between 0 and 1"

    def loglike(self, y: Array, *eta: Any) -> Array:
        return _loglike(y, *self._moments(eta))

    def derivatives(self, y: Array, *eta: Any) -> Jet:
        mean, precision = self._moments(eta)
        rest = 1 - mean
        (psi_a, twice_a), (psi_b, twice_b), (psi, twice) = map(
            remainder_slopes, (mean * precision, rest * precision, precision)
        )
        in_a, in_b = np.log(y / mean) - psi_a, np.log((1 - y) / rest) - psi_b
        in_mean, in_precision = precision * (in_a - in_b), mean * in_a + rest * in_b + psi
        mean_twice = -precision * (precision * (twice_a + twice_b) + 1 / (mean * rest))
        precision_twice = twice - mean**2 * twice_a - rest**2 * twice_b
        cross = in_a - in_b - precision * (mean * twice_a - rest * twice_b)

        (slope, bend), (rise, turn) = map(_slopes, self.links, eta, (mean, precision))
        cross = cross * slope * rise
        second = [
            [mean_twice * slope**2 + in_mean * bend, cross],
            [cross, precision_twice * rise**2 + in_precision * turn],
        ]
        first = np.array([in_mean * slope, in_precision * rise])
        return Jet(_loglike(y, mean, precision), first, np.array(second))

    def residuals(self, y: Array, *eta: Any) -> Array:
        """Return the signed root of twice the fall in log-density from logit(μ) to logit(y)."""
        mean, precision = self._moments(eta)
        fall = mean * np.log(mean / y) + (1 - mean) * np.log((1 - mean) / (1 - y))
        return np.copysign(np.sqrt((2 * precision * fall).clip(0)), y - mean)

    def observed(self, y: Array) -> Array:
        return self.links[0].predictor(y)

    def predict(self, which: str, values: Array, *eta: Any) -> Array:
        mean, precision = self._moments(eta)
        variance = mean * (1 - mean) / (1 + precision)
        found = mean, eta[0], precision, eta[1], variance
        return dict(zip(self.predictions, found, strict=True))[which]

    def _moments(self, eta: Any) -> tuple[Array, Array]:
        return self.links[0].mean(eta[0]), self.links[1].mean(eta[1])


def _loglike(y: Array, mean: Array, precision: Array) -> Array:
    a, b = mean * precision, (1 - mean) * precision
    values = a * np.log(y) + b * np.log1p(-y) + gammaln(precision) - gammaln(a) - gammaln(b)
    return np.where((a > 0) & (b > 0), values, -np.inf)


def _slopes(link: Link, eta: Array, mean: Array) -> tuple[Any, Any]:
    """Differentiate an inverse link twice. A user's link need not have a second derivative."""
    step, slope = DIFFERENCE * (np.abs(eta) + DIFFERENCE**0.5), link.slope(eta, mean)
    return slope, (link.slope(eta + step, link.mean(eta + step)) - slope) / step
