import numpy as np
import pytest

import robustmodels as rm


class Direction:
    def __init__(self, angles):
        self.angles, self.nobs = angles, len(angles)

    def loss(self, params):
        return 1 - np.cos(self.angles - params)

    def solve(self, weights, start):
        return np.angle(weights @ np.exp(1j * self.angles))


class Divisible(Direction):
    dimension = 1

    def __init__(self, angles, sizes):
        super().__init__(angles)
        self.sizes = sizes
        sizes.append(self.nobs)

    def take(self, rows):
        return Divisible(self.angles[rows], self.sizes)


def angles(n):
    return np.random.default_rng(0).vonmises(1, 100, n) + 2 * (np.arange(n) < 0.15 * n)


@pytest.mark.parametrize("weighting", ["entropy", "quadratic", "trimmed"])
def test_three_members_are_enough(weighting):
    results = rm.RobustModel(Direction(angles(200)), weighting=weighting).fit()
    assert abs(results.params - 1) < 0.04 < abs(results.classical.params - 1)
    assert set(range(30)) <= set(results.outliers.index)
    assert "not calibrated" in str(results.summary())


def test_take_lets_the_search_use_a_sample():
    sizes = []
    results = rm.RobustModel(Divisible(angles(10_000), sizes)).fit()
    assert min(sizes) <= 2000
    assert abs(results.params - 1) < 0.01


@pytest.mark.parametrize(("losses", "message"), [(1.0, "one loss per row"), ([np.nan] * 50, "NaN")])
def test_a_faulty_loss_is_named(losses, message):
    problem = Direction(angles(50))
    problem.loss = lambda params: losses
    with pytest.raises(ValueError, match=message):
        rm.RobustModel(problem).fit()
