"""From a query's neighbours to its scores. Fitting and predicting both go this way."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from vicinal.learned import kernels
from vicinal.runtime.arrays import Array

NEIGHBOURS = 32  # the last has no share, so it does not matter which of several tied ones it is
MOST_TRUST = 1 - 1e-6


class Neighbours(NamedTuple):
    """Tables with a line for each query, nearest first. A place that is empty has no mass."""

    distances: Array
    voters: Array
    masses: Array


class Shares(NamedTuple):
    shares: Array
    log_totals: Array  # of each query's weights, before they became shares
    floors: Array

    @classmethod
    def of(cls, distances: Array, masses: Array) -> Shares:
        result = cls(np.empty_like(distances), np.empty(len(distances)), np.empty(len(distances)))
        kernels.share(distances, masses, *result)
        return result


def mixed(shares: Array, voters: Array, values: Array) -> Array:
    """For each query, the sum of its voters' values times their shares. `values` must be padded."""
    means = np.empty((len(shares), values.shape[1]))
    kernels.mix(shares, voters, values, means)
    return means


class Tally(NamedTuple):
    """Each but the first has a line for each class, or one for a number, and a column for each query."""

    trust: Array  # the neighbours' part of the vote. The rest goes to the background
    votes: Array
    scores: Array  # unnormalised log probabilities, or the standardised prediction


@dataclass(eq=False)
class Blend:
    """How the neighbours' vote is shrunk, sharpened and adjusted."""

    background: Array  # the classes' shares of all rows. For a number, which is standardised, one 0
    threshold: float  # trust is a logistic function of the logarithm of the neighbours' total weight
    steepness: float
    sharpness: float  # the power to which a vote on classes is raised
    carry: float  # how much of the neighbours' own trend is taken to be in their vote already
    intercepts: Array

    @property
    def has_classes(self) -> bool:
        return len(self.background) > 1

    def values(self, means: Array, trends: Array) -> Array:
        """What each voter brings to a tally: its mean target less the background, and its trend."""
        return kernels.padded(np.hstack([means - self.background, trends]), kernels.LANES, np.float64)

    def split(self, means: Array) -> tuple[Array, Array]:
        """The two parts of mixed values, with a column for each query, as NumPy reduces short rows slowly."""
        count = len(self.background)
        return means[:, :count].T.copy(), means[:, count : 2 * count].T.copy()

    def tally(self, log_totals: Array, offsets: Array, their_trends: Array, own_trends: Array) -> Tally:
        trust = MOST_TRUST * expit(self.steepness * log_totals - self.threshold)
        background = self.background[:, None]
        votes = background + trust * offsets
        scores = self.sharpness * np.log(votes / background) + np.log(background) if self.has_classes else votes
        return Tally(trust, votes, scores + own_trends - self.carry * trust * their_trends + self.intercepts[:, None])
