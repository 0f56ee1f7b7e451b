"""Conformal intervals: the leave-one-out errors, each in units of how much that row's neighbours disagree."""

import numpy as np
from scipy.optimize import nnls

from vicinal.learned import kernels
from vicinal.learned.model import Model, Poll
from vicinal.learned.voting import Shares, mixed
from vicinal.runtime.arrays import Array

MOST_ERRORS = 5000
LEAST_SCALE = 0.1  # of the mean error


class Disagreement:
    """How far a poll's neighbours lie from each other, once their trends are taken out."""

    def __init__(self, model: Model) -> None:
        residuals = model.values[:, 0] - model.values[:, 1]
        moments = np.c_[residuals, residuals**2 + model.electorate.variances]
        self._moments = kernels.padded(moments, kernels.LANES, np.float64)

    def of(self, poll: Poll) -> Array:
        """Two standard deviations: under the model's kernel, and under a broad one, as the first may see one row."""
        distances, voters, masses = poll.neighbours
        spreads = []
        for reach in 1, 1 / np.maximum(distances.max(axis=1, keepdims=True), 1):
            means = mixed(Shares.of(distances * reach, masses).shares, voters, self._moments)
            spreads.append(np.sqrt(np.maximum(means[:, 1] - means[:, 0] ** 2, 0)))
        return np.transpose(spreads)


class Margins:
    """How far the truth may lie from a standardised prediction."""

    def __init__(self, model: Model) -> None:
        cases = model.cases
        self._disagreement = Disagreement(model)
        chosen = np.sort(np.random.default_rng(1).permutation(len(cases.y))[:MOST_ERRORS])
        polls = list(model.left_out_polls(chosen))
        errors = np.abs(np.concatenate([poll.scores[:, 0] for poll in polls]) - cases.y[chosen])
        signs = np.vstack([self._signs(poll) for poll in polls])
        weights = cases.weights[chosen]
        roots = np.sqrt(weights)
        self._factors = nnls(signs * roots[:, None], errors * roots)[0]
        self._factors[0] = max(self._factors[0], LEAST_SCALE * np.average(errors, weights=weights), 1e-300)
        ratios = errors / (signs @ self._factors)
        order = np.argsort(ratios, kind="stable")
        # Each row was left out of its own vote, but not of the fitting, which flatters its error.
        self._ratios = np.r_[ratios[order] * (1 + model.learned.optimism), np.inf]
        self._coverages = np.cumsum(weights[order]) / (weights.sum() + weights.mean())  # a new row counts as one more

    def _signs(self, poll: Poll) -> Array:
        return np.c_[np.ones(len(poll.scores)), self._disagreement.of(poll)]

    def of(self, poll: Poll, coverage: float) -> Array:
        ratio = self._ratios[np.searchsorted(self._coverages, coverage - 1e-12)]
        return ratio * np.sum(self._signs(poll) * self._factors, axis=1)
