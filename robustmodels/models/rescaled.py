"""Judge labels by the scores of a classifier that has not seen them."""

from typing import Self

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from robustmodels.arrays import Array, mean_of
from robustmodels.calibration.labels.accounts import out_of
from robustmodels.calibration.labels.confusions import confusions
from robustmodels.calibration.labels.flip_likelihood import Channel
from robustmodels.calibration.labels.flip_model import FlipModel
from robustmodels.core.driver import Control, Run, alternate
from robustmodels.core.fit import Bulk, Fit
from robustmodels.core.search import subsample
from robustmodels.models.softmax import Softmax, contrasts, information_root

# A prior this weak only keeps the slope finite when the classes do not overlap.
PRECISION = 0.003
# So many rows place the slope, the biases and the rates more closely than the weights can show.
MOST_ROWS = 5000
START_RATE = 0.05
# The parameters are not reported, and this many standard errors do not show in the weights.
TOLERANCE = 0.02
# Explaining a whole class away as flips costs this much, which protects rare classes.
CLASS_COST = 1.0
# What flips must gain over none, since a sharp boundary with many flips looks much like classes
# that overlap. With more classes they are easier to tell apart, so it is shared among the others.
FLIP_CHARGE = 3.0
# What a rate for each class must gain, per class, over one rate for all.
RATE_CHARGE = 2.0
# A class that would keep fewer rows than this is one the classifier cannot learn, so it is spared.
LEAST_CLASS = 3


class Rescaled(Softmax):
    """The true class's logits are a slope times the scores' normal ranks, plus a bias per class.

    A classifier trained on flipped labels predicts the flips too, so its own chances fit them with
    no flips at all. Ranks keep only its ordering. A rate of error that stays level as the rank
    rises, and does not die away, is then read as flips.

    Parameters
    ----------
    scores : ndarray of shape (K, n)
        Higher for a likelier class.
    wary : bool
        Whether flips must beat an account with none, as they should where coefficients are read.
        Otherwise a rate falls to zero only if the surest rows are all right.
    """

    def __init__(
        self, scores: Array, classes: Array, counts: Array | None, wary: bool = False
    ) -> None:
        super().__init__(classes, len(scores), counts)
        self.wary = wary
        ranks = ndtri((rankdata(scores) - 0.5) / scores.size).reshape(scores.shape)
        self.feature = np.linalg.pinv(contrasts(self.nclasses)) @ ranks
        self.ridge = np.eye(self.nclasses) * (PRECISION / self.mass.sum())

    def predictor(self, params: Array) -> Array:
        return params[0] * self.feature + params[1:, None]

    def gradient(self, scores: Array) -> Array:
        slope = np.einsum("...jn,jn->...", scores, self.feature)
        return np.concatenate([slope[..., None], scores.sum(axis=-1)], axis=-1)

    def factor(self, curvature: Array, mass: float) -> Array:
        by_slope = np.einsum("jkn,kn->jn", curvature, self.feature)
        information = np.vstack([self.gradient(by_slope), self.gradient(curvature)])
        return information_root(information + mass * self.ridge)

    def take(self, rows: Array) -> Self:
        part = super().take(rows)
        part.feature = self.feature[:, rows]
        return part

    def calibrate(self, bulk: Bulk, control: Control, pilot: Fit | None) -> Fit:
        part = subsample(self, MOST_ROWS, np.random.default_rng(0))
        control = control._replace(tol=max(control.tol, TOLERANCE))
        run, flows = part._best_account(bulk.run.params, control)
        moved = sum(rate * flow for rate, flow in zip(run.params.rates, flows, strict=True))
        rates = np.eye(self.nclasses) + moved
        posterior = rates[self.classes].T * np.exp(self.log_chances(run.params.params))
        posterior /= posterior.sum(axis=0)
        clean = posterior[self.classes, np.arange(self.nobs)]
        kept = np.bincount(self.classes, self.mass * (clean >= 0.5))
        clean[kept[self.classes] < LEAST_CLASS] = 1
        return Fit(
            params=run.params.params,
            weights=clean,
            status=run.status,
            history=run.history,
            calibrated=True,
            contamination=1 - mean_of(clean, self.mass),
            rejected_share=mean_of(clean < 0.5, self.mass),
        )

    def _best_account(self, start: Array, control: Control) -> tuple[Run, list[Array]]:
        """Fit even flips, then the finer accounts that they suggest; keep the most probable."""
        nclasses = self.nclasses
        outflows = [out_of(source, nclasses) for source in range(nclasses)]
        even = np.sum(outflows, axis=0)
        first = self._fit([even], start, [START_RATE], control)
        params, (rate,) = first.params.params, first.params.rates.clip(START_RATE)
        finer = [(RATE_CHARGE * nclasses, outflows, [rate] * nclasses)]
        if nclasses > 2:
            chances = np.exp(self.log_chances(params))
            finer += [account[1:] for account in confusions(chances, self.classes, self.mass)]
        accounts = [(0.0, first, [even])] + [
            (charge, self._fit(flows, params, rates, control), flows)
            for charge, flows, rates in finer
        ]
        if self.wary:
            accounts.append((-FLIP_CHARGE / (nclasses - 1), self._fit([], start, [], control), []))
        return max(accounts, key=lambda account: account[1].params.value - account[0])[1:]

    def _fit(self, flows: list[Array], start: Array, rates: list[float], control: Control) -> Run:
        shares = np.bincount(self.classes, self.mass, self.nclasses).clip(1e-9) / self.mass.sum()
        rows = np.ones(self.nobs, bool)
        # A flow costs by the share of each label that it would explain.
        costs = [CLASS_COST * np.sum(flow.clip(0) @ shares / shares) for flow in flows]
        channels = [Channel(flow, rows, cost) for flow, cost in zip(flows, costs, strict=True)]
        model = FlipModel(self.problem, channels, None)
        return alternate(model, model, model.at(start, np.array(rates)), control, "calibration")
