"""The accounts of how labels may have been flipped, and what each must pay to be believed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from robustmodels.arrays import Array
from robustmodels.calibration.labels.classifier import LEAST_CHANCE, Labelled
from robustmodels.calibration.labels.flip_likelihood import Channel

NO_FLIPS, FAR_FLIPS = "no flips", "far rows only"
EVEN_FLIPS, UNEVEN_FLIPS = "even flips", "uneven flips"
SUREST = "flips in the surest"
# What each account must gain in log-likelihood to be as probable as no flips at all. The more
# ways there are to tell a story, the more it pays. Even flips pay only the cost below.
EVEN_CHARGE, ONE_WAY_CHARGE, UNEVEN_CHARGE, SUREST_CHARGE = 0.0, 3.0, 4.5, 7.0
# Explaining a whole class away as flips costs this much, which protects rare classes.
CLASS_COST = 7.0
# The shares of the rows, surest first, to which targeted flips may be confined.
SUREST_SHARES = (0.02, 0.04, 0.08, 0.16)
# Flips are confined to such rows only if they are this many times as common there as elsewhere.
# A share above the second always passes, since a weak signal lets a wrong account flip very many.
CONCENTRATION, PLAIN_SHARE = 1.5, 0.15


def everywhere(labels: Labelled, near: Array) -> Iterator[tuple[str, float, list[Channel]]]:
    """List the accounts in which any near row's label may be flipped."""
    nclasses = labels.nclasses
    outflows = [out_of(source, nclasses) for source in range(nclasses)]
    even, *channels = costed_channels(labels, [np.sum(outflows, axis=0), *outflows], near)
    yield EVEN_FLIPS, EVEN_CHARGE, [even]
    for source, channel in enumerate(channels):
        yield f"flips out of class {source}", ONE_WAY_CHARGE, [channel]
    yield UNEVEN_FLIPS, UNEVEN_CHARGE + nclasses - 2, channels


class Suspicion(NamedTuple):
    """A channel, a rate to start it from, and what that gains with the coefficients held still."""

    channel: Channel
    rate: float
    gain: float


def among_the_surest(
    labels: Labelled, near: Array, mu: Array, explained: float
) -> Iterator[tuple[str, float, list[Suspicion]]]:
    """List the accounts confined to the surest rows: of one class, and of several at once.

    `mu` holds each class's chances, and `explained` is the share of all the labels that the best
    account so far takes to be flipped.
    """
    least = min(CONCENTRATION * explained, PLAIN_SHARE)
    by_class = [dict(_surest_of(labels, near, mu, k, least)) for k in range(labels.nclasses)]
    for source, suspicions in enumerate(by_class):
        for share, suspicion in suspicions.items():
            yield f"{SUREST} {share:.0%} of class {source}", SUREST_CHARGE, [suspicion]
    for share in SUREST_SHARES:
        together = [suspicions[share] for suspicions in by_class if share in suspicions]
        if len(together) > 1:
            charge = SUREST_CHARGE * len(together)
            yield f"{SUREST} {share:.0%} of each class", charge, together


def _surest_of(
    labels: Labelled, near: Array, mu: Array, source: int, least: float
) -> Iterator[tuple[float, Suspicion]]:
    """Yield the shares of a class's surest rows where other labels pass both chance and `least`."""
    # A probability near one rounds to ties; the other classes' chances still rank the rows.
    doubt = np.delete(mu, source, axis=0).sum(axis=0)
    ranks = (np.array(SUREST_SHARES) * (np.count_nonzero(near) - 1)).astype(int)
    cutoffs = np.sort(np.partition(doubt[near], ranks[-1])[: ranks[-1] + 1])[ranks]
    widest = np.flatnonzero(near & (doubt <= cutoffs[-1]) & (doubt < 0.5))
    doubt, chances, classes = doubt[widest], mu[:, widest], labels.classes[widest]
    flow, columns = out_of(source, labels.nclasses), np.arange(len(widest))
    relative = (flow @ chances)[classes, columns] / chances[classes, columns].clip(LEAST_CHANCE)
    # Where few rows are sure at all, the wider shares would only repeat a narrower one.
    counts = np.count_nonzero(doubt <= cutoffs[:, None], axis=1)
    for number in np.unique(counts, return_index=True)[1]:
        inside = doubt <= cutoffs[number]
        mass = labels.mass[widest] * inside
        surplus = mass @ ((classes != source) - doubt)
        if surplus > 0 and mass @ (classes != source) > least * mass.sum():
            rate = min(surplus / (mass @ (1 - doubt)), 0.95)
            rows = np.zeros(len(near), bool)
            rows[widest[inside]] = True
            (channel,) = costed_channels(labels, [flow], rows)
            gain = mass @ np.log1p(rate * relative) - rate * channel.cost
            yield SUREST_SHARES[number], Suspicion(channel, rate, gain)


def out_of(source: int, nclasses: int) -> Array:
    """Return the flow from one class, evenly, to the others."""
    flow = np.zeros((nclasses, nclasses))
    flow[:, source] = 1 / (nclasses - 1)
    flow[source, source] = -1
    return flow


def costed_channels(labels: Labelled, flows: list[Array], rows: Array) -> list[Channel]:
    """Make channels that pay for the share of each label that they would explain."""
    sizes = np.bincount(labels.classes, labels.mass, labels.nclasses).clip(1e-9)
    prices = CLASS_COST * (labels.mass @ rows) / sizes
    return [Channel(flow, rows, flow.clip(0).max(axis=1) @ prices) for flow in flows]


def rises(labels: Labelled, channel: Channel, mu: Array) -> bool:
    """Whether the likelihood's slope in a channel's rate, at zero, exceeds its cost."""
    seen = labels.classes * mu.shape[1] + np.arange(mu.shape[1])
    slopes = (channel.flow @ mu).take(seen) / np.maximum(mu.take(seen), LEAST_CHANCE)
    return bool((labels.mass * channel.rows) @ slopes > channel.cost)
