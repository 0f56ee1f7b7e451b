"""Smoothing the votes of k-NN, which by themselves often give the true class a probability of 0."""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from vicinal.estimators.ballots import weighed
from vicinal.estimators.voters import Voters
from vicinal.estimators.votes import vote
from vicinal.index import Index
from vicinal.runtime.arrays import Array

MOST_ROWS = 2000


def likeliest_smoothing(
    estimator: Any, X: Array, y: Array, groups: Array, weights: Array | None, classes: int
) -> float:
    """For the first rows, each left out with its group. It is at least what one unforeseen row would call for."""
    k = min(estimator.n_neighbors, len(y) - np.bincount(groups).max())
    if k < 1:
        return 1 / (len(y) + 1)
    count = min(len(y), MOST_ROWS)
    voters = Voters(Index(X, estimator.metric, device=estimator.device), [y], weights)
    own_shares = np.empty(count)
    for poll in voters.nearest(None, int(k), groups, count):
        shares = vote(*next(weighed(poll.ballots, estimator.weights)), classes, False)[0]
        own_shares[poll.queries] = shares[np.arange(len(shares)), y[poll.queries]]

    def loss(smoothing: float) -> float:
        logs = np.log((1 - smoothing) * own_shares + smoothing / classes)
        return -np.average(logs, weights=None if weights is None else weights[:count])

    return float(minimize_scalar(loss, bounds=(1 / (count + 1), 0.999), method="bounded").x)
