"""Calibrating and blending the models' held-out posteriors."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from vicinal.bayes.decision import log_normalised
from vicinal.runtime.arrays import Array

MOST_MEMBERS = 3
WORTH_A_MEMBER = 4.0  # in log likelihood: more than the best of several useless models gains by chance


@dataclass
class Blend:
    posteriors: Array
    log_likelihood: float


def blend(members: list[Array], labels: Array) -> Blend:
    """The likeliest product of powers of the members' posteriors, with a share of labels that are pure chance."""
    count, classes = members[0].shape
    shares = np.bincount(labels, minlength=classes) / count
    log_shares = np.broadcast_to(np.log(np.maximum(shares, 0.5 / count)), (count, classes))
    logs = np.array([member.T for member in [*members, log_shares]])
    rows = np.arange(count)
    own_logs = logs[:, labels, rows]

    def product(powers: Array) -> Array:
        return np.exp(log_normalised(np.tensordot(powers, logs, 1).T).T)

    def loss(parameters: Array) -> tuple[float, Array]:
        posteriors = product(parameters[:-1])
        noise = parameters[-1] ** 2
        own = posteriors[labels, rows]
        likelihoods = (1 - noise) * own + noise * shares[labels]
        slopes = (own_logs - np.einsum("mcr,cr->mr", logs, posteriors)) @ ((1 - noise) * own / likelihoods)
        noise_slope = 2 * parameters[-1] * np.sum((shares[labels] - own) / likelihoods)
        return -np.log(likelihoods).mean(), -np.append(slopes, noise_slope) / count

    # The parameters: a power for each member, one for the classes' shares, and the root of the share of noise.
    start = [*[1 / len(members)] * len(members), 0, 0.1]
    bounds = [*[(0, 20)] * len(members), (-5, 5), (1e-3, 1)]
    fitted = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6}).x
    powers = fitted[:-1]
    noise = fitted[-1] ** 2
    posteriors = (1 - noise) * product(powers).T + noise * shares
    return Blend(posteriors, float(np.log(posteriors[rows, labels]).sum()))


def best_members(candidates: list[Array], labels: Array, repeats: float) -> list[int]:
    """Add the most helpful candidate for as long as one helps. `repeats` rows are one row's worth of evidence."""
    chosen: list[int] = []
    best = -np.inf
    while len(chosen) < min(MOST_MEMBERS, len(candidates)):
        likelihoods = {
            place: blend([candidates[member] for member in [*chosen, place]], labels).log_likelihood
            for place in range(len(candidates))
            if place not in chosen
        }
        winner = max(likelihoods, key=likelihoods.__getitem__)
        if likelihoods[winner] < best + WORTH_A_MEMBER * repeats:
            break
        chosen.append(winner)
        best = likelihoods[winner]
    return chosen
