"""G(x) = log Γ(x) - x·log(x) + x, and its derivatives.

Likelihoods hold differences of log Γ at large arguments, whose leading terms cancel. With those
taken out by hand, what is left of them is G, which Stirling's series gives to full precision.
"""

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.special import digamma, gammaln

from robustmodels.arrays import Array

# From here on, the terms of the series that these Bernoulli numbers give leave twelve digits.
LARGE = 10
BERNOULLI, ORDERS = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66]), np.arange(2, 12, 2)


def remainder(x: Array) -> Array:
    """Return G(x)."""
    series = polyval(1 / (x * x), BERNOULLI / (ORDERS * (ORDERS - 1))) / x
    logs = np.log(x)
    return np.where(x < LARGE, gammaln(x) - x * logs + x, series + (np.log(2 * np.pi) - logs) / 2)


def remainder_slopes(x: Array) -> tuple[Array, Array]:
    """Return G'(x) = ψ(x) - log(x), and G''(x) = ψ'(x) - 1/x."""
    is_small = x < LARGE
    inverse = 1 / (x + LARGE * is_small)
    square = inverse * inverse
    first = -inverse / 2 - square * polyval(square, BERNOULLI / ORDERS)
    second = square / 2 + square * inverse * polyval(square, BERNOULLI)
    # SciPy's trigamma is ten times slower than this recurrence.
    small = x[is_small]
    first[is_small] = digamma(small) - np.log(small)
    second[is_small] += (
        sum(1 / (small + k) ** 2 for k in range(LARGE)) - inverse[is_small] * LARGE / small
    )
    return first, second
