"""Fit rival accounts of the flips as far as each deserves, and average them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from robustmodels.arrays import Array, blockwise, mean_of
from robustmodels.calibration.labels.accounts import (
    EVEN_FLIPS,
    FAR_FLIPS,
    NO_FLIPS,
    SUREST,
    UNEVEN_FLIPS,
    out_of,
)
from robustmodels.calibration.labels.classifier import Labelled
from robustmodels.calibration.labels.flip_likelihood import Channel, Derivatives
from robustmodels.calibration.labels.flip_model import FlipModel, Point
from robustmodels.complaints import BudgetWarning
from robustmodels.core.driver import Control, Run, alternate, has_settled, one_step

# With flips to excuse every mistake, slopes could grow for ever. The prior that stops them costs
# mean(eta²) times this, or times PRIOR_ROWS / n in small samples.
LEAST_PRIOR, PRIOR_ROWS = 0.1, 20.0
START_RATE, FAR_START_RATE = 0.03, 0.3
# Flips that a pilot saw no sign of are few, or else so hard to see that one step finds them.
UNSEEN_RATE = 0.001
# An account this far behind the best holds under 1% of the average.
NEGLIGIBLE = 5.0
# One that a subsample puts this far behind will not recover on more rows.
RULED_OUT = 11.0
# Only the accounts that matter are iterated beyond this tolerance.
ROUGH_TOLERANCE = 0.1
# With more rows than this, the accounts that trail keep no derivatives in memory.
LIGHTENED_ROWS = 100_000
# An estimated share of flips is this uncertain, so it may pass eps by as much.
BUDGET_MARGIN = 0.03
# Past this rate a class's labels would be mostly wrong, and its slopes could be anything.
MAJORITY = 0.5


class Verdict(NamedTuple):
    """What a fit keeps of an account: its evidence less the best's, and its estimates."""

    evidence: float
    params: Array
    rates: Array


class Account(NamedTuple):
    """A fitted flip model. Its evidence is its penalised log-likelihood less its charges."""

    model: FlipModel
    run: Run
    charge: float

    @property
    def point(self) -> Point:
        return self.run.params

    @property
    def evidence(self) -> float:
        return self.point.value - self.charge

    def lightened(self) -> "Account":
        """Let go of what only a further step would need."""
        return self._replace(run=self.run._replace(params=self.point.lightened()))


@dataclass(frozen=True)
class Average:
    """The accounts averaged by their probabilities.

    Attributes
    ----------
    fields : dict
        The arguments of a `Fit`.
    best, root, inverse : Derivatives, ndarray, ndarray
        The most probable account's derivatives, the root of its information, and its inverse
        information: one row per coefficient and rate, and one column per coefficient.
    accounts : dict
        The `Verdict` on each account, by name.
    """

    fields: dict[str, Any]
    covariance: Array
    best: Derivatives
    root: Array
    inverse: Array
    accounts: dict[str, Verdict]


class Contest:
    """The accounts fitted so far."""

    def __init__(
        self, labels: Labelled, far: Array, control: Control, pilot: dict[str, Verdict]
    ) -> None:
        self.labels, self.far, self.control, self.pilot = labels, far, control, pilot
        self.accounts: dict[str, Account] = {}
        strength = 2 * max(LEAST_PRIOR, PRIOR_ROWS / labels.mass.sum())
        self._shrinkage = labels.mass * ~far
        self._shrinkage *= strength / self._shrinkage.sum()
        flows = [out_of(source, labels.nclasses) for source in range(labels.nclasses)]
        self._far_channels = [Channel(flow, far, 0.0, True) for flow in flows] if far.any() else []

    @property
    def leader(self) -> str:
        """The name of the most probable account."""
        return max(self.accounts, key=lambda name: self.accounts[name].evidence)

    @property
    def best(self) -> Point:
        """The estimates of the most probable account."""
        return self.accounts[self.leader].point

    @property
    def lead(self) -> float:
        """The evidence of the most probable account."""
        return self.accounts[self.leader].evidence

    def is_open(self, name: str) -> bool:
        """Whether the pilot leaves an account a chance. One that it skipped goes with no flips."""
        if not self.pilot:
            return True
        stand_ins = [name] if name in self.pilot else self.pilot.keys() & {NO_FLIPS, FAR_FLIPS}
        return any(self.pilot[key].evidence > -RULED_OUT for key in stand_ins)

    def enter_plain(self, start: Array) -> Account | None:
        """Fit the accounts with no flips among the near rows, and return the better."""
        if self._far_channels and self.is_open(FAR_FLIPS):
            start = self.enter(FAR_FLIPS, [], 0.0, start).point.params
        if self.is_open(NO_FLIPS):
            self.enter(NO_FLIPS, [], 0.0, start)
        plain = {name: account.evidence for name, account in self.accounts.items()}
        plain = plain or {name: verdict.evidence for name, verdict in self.pilot.items()}
        # The other accounts set the far rows apart only if those rows have shown cause.
        if plain.get(NO_FLIPS, -np.inf) > plain.get(FAR_FLIPS, -np.inf):
            self._far_channels, self.far = [], np.zeros_like(self.far)
        return self.accounts[self.leader].lightened() if self.accounts else None

    def enter(
        self, name: str, channels: list[Channel], charge: float, start: Array, rates: Any = None
    ) -> Account:
        """Fit an account roughly. Of two with one name, the better stays."""
        far = [] if name == NO_FLIPS else self._far_channels
        model = FlipModel(self.labels, far + channels, self._shrinkage if channels else None)
        rates = rates or [UNSEEN_RATE if self.pilot else START_RATE] * len(channels)
        rates = np.array([FAR_START_RATE] * len(far) + rates)
        point = model.at(*self._nearest_start(name, start, rates))
        rough = self.control._replace(tol=max(2 * self.control.tol, ROUGH_TOLERANCE))
        first = model.solve(point.clean, point)
        run = one_step(model, point.clean, first, first.move, "calibration")
        # One short step has already shown what the account is worth.
        if first.is_read:
            run = alternate(model, model, run, rough, "calibration")
        account = Account(model, run, charge + model.far_charge(run.params))
        if name not in self.accounts or account.evidence > self.accounts[name].evidence:
            self.accounts[name] = account
        if len(self.far) > LIGHTENED_ROWS:
            for beaten in self.accounts.keys() - {self.leader}:
                self.accounts[beaten] = self.accounts[beaten].lightened()
        return account.lightened()

    def _nearest_start(self, name: str, params: Array, rates: Array) -> tuple[Array, Array]:
        """Improve on a start by what the pilot and the leader have found."""
        leader = self.best if self.accounts else None
        if leader and (name, self.leader) == (UNEVEN_FLIPS, EVEN_FLIPS):
            return leader.params, np.pad(leader.rates, (0, len(rates) - len(leader.rates)), "edge")
        if name in self.pilot and len(self.pilot[name].rates) == len(rates):
            _, params, rates = self.pilot[name]
            # The accounts share most of the pilot's sampling error.
            if leader and self.leader in self.pilot and self.labels.problem.is_free:
                params = params + leader.params - self.pilot[self.leader].params
        elif self.pilot and self._far_channels and FAR_FLIPS in self.accounts and name != NO_FLIPS:
            rates[: self.labels.nclasses] = self.accounts[FAR_FLIPS].point.rates
        return params, rates

    def average(self, far: Array, eps: float) -> Average:
        """Finish the accounts that matter, and average them by exp(evidence)."""
        complaints = self._enforce_budget(eps)
        lead = self.lead
        finalists = [
            account._replace(run=self._finish(account, lead))
            for account in self.accounts.values()
            if account.evidence >= lead - NEGLIGIBLE
        ]
        finalists.sort(key=lambda account: -account.evidence)
        chances = softmax([account.evidence for account in finalists])
        estimates = np.array([account.point.params for account in finalists])
        params = chances @ estimates
        cleans = [account.point.clean for account in finalists]
        weights = blockwise(lambda *parts: (chances @ parts).clip(0, 1), *cleans)
        inverses = [np.empty((0, 0))] * len(finalists)
        if self.labels.problem.has_covariance:
            inverses = [account.point.information.inverse() for account in finalists]
        reported = inverses[0].shape[1]
        gaps = (estimates - params)[:, :reported]
        covariance = (gaps.T * chances) @ gaps
        covariance += np.tensordot(chances, [inverse[:reported] for inverse in inverses], 1)

        share = 1 - mean_of(weights, self.labels.mass)
        best = finalists[0]
        fields = {
            "params": params,
            "weights": weights,
            "status": best.run.status,
            "history": best.run.history,
            "calibrated": True,
            "contamination": share,
            "rejected_share": share,
            "far": far,
            "complaints": complaints,
        }
        closed = {name: verdict for name, verdict in self.pilot.items() if not self.is_open(name)}
        accounts = closed | {
            name: Verdict(account.evidence - lead, account.point.params, account.point.rates)
            for name, account in self.accounts.items()
        }
        slopes = (
            best.point.derivatives or best.model.at(best.point.params, best.point.rates).derivatives
        )
        return Average(
            fields, covariance, slopes, best.point.information.root, inverses[0], accounts
        )

    def _enforce_budget(self, eps: float) -> tuple[Warning, ...]:
        """Drop the lopsided accounts that flip more than `eps` of the labels, or most of a class.

        A missing term in the model looks just like them. Even flips are harder to mimic, and stay.
        """
        objections = {name: self.objection(name, eps) for name in self.accounts}
        leader, lead = self.leader, self.lead
        self.accounts = {name: self.accounts[name] for name, text in objections.items() if not text}
        return (BudgetWarning(objections[leader]),) if lead >= self.lead + NEGLIGIBLE else ()

    def objection(self, name: str, eps: float) -> str:
        """Say why an account is not to be believed, however well it fits; nothing if it is."""
        if name in (NO_FLIPS, FAR_FLIPS, EVEN_FLIPS):
            return ""
        account = self.accounts[name]
        share = 1 - mean_of(account.point.clean, self.labels.mass)
        if share > eps + BUDGET_MARGIN:
            return (
                f"The labels would fit better if {share:.1%} of them had been flipped, mostly one "
                f"way. That is more than eps = {eps:g}, so the fit does not assume it. Raise eps "
                "if so many may be wrong; otherwise the model may lack a term."
            )
        rate = np.max(account.point.rates * (1 - account.model.likelihood.is_far))
        if rate > MAJORITY and not name.startswith(SUREST):
            return (
                f"The labels would fit better if {rate:.0%} of one class had been mislabelled. "
                "The fit assumes that most of each class is labelled rightly, so the model may "
                "lack a term, or its link may not suit the data."
            )
        return ""

    def _finish(self, account: Account, lead: float) -> Run:
        """Iterate an account until its error, times its share of the average, is within tol."""
        tol = self.control.tol * np.exp(lead - account.evidence)
        if tol >= ROUGH_TOLERANCE or has_settled(account.run.history, tol):
            return account.run
        control = self.control._replace(tol=tol)
        return alternate(account.model, account.model, account.run, control, "calibration")
