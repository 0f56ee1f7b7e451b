"""A small neural network, whose penalty switches off the columns that it does not need.

With scikit-learn's `MLPClassifier` in its place, the whole Bayes-error estimate is as accurate, and takes 1.4 times as
long on average: see benchmarks/bayes_models.py.
"""

import numpy as np
from scipy.optimize import minimize

from vicinal.bayes.decision import log_normalised
from vicinal.runtime.arrays import Array

UNITS = 20
MOST_STEPS = 200
FEW_ROWS = 500  # for which half as many steps do as well


def _inputs(rows: Array) -> Array:
    """One column a row, with a constant for the biases. Outliers are clipped, as they would steer the fit."""
    return np.vstack([np.clip(rows.T, -6, 6), np.ones(len(rows))], dtype=np.float32)


def network_scores(X: Array, labels: Array, Q: Array, random: np.random.Generator, sparsity: float) -> Array:
    """Log posteriors for the queries, from one hidden layer of tanh units."""
    inputs = _inputs(X)
    width, count = inputs.shape
    classes = labels.max() + 1
    truth = np.eye(classes, dtype=np.float32)[:, labels].copy()

    def layers(parameters: Array) -> tuple[Array, Array, Array]:
        flat = parameters.astype(np.float32)
        first = flat[: UNITS * width].reshape(UNITS, width)
        second = flat[UNITS * width : -classes].reshape(classes, UNITS)
        return first, second, flat[-classes:, None]

    def loss(parameters: Array) -> tuple[float, Array]:
        first, second, biases = layers(parameters)
        hidden = np.tanh(first @ inputs)
        log_posteriors = log_normalised((second @ hidden + biases).T).T
        residuals = np.exp(np.maximum(log_posteriors, -30)) - truth  # denormal numbers would be slow
        first_slope = ((second.T @ residuals) * (1 - hidden * hidden)) @ inputs.T
        # The group lasso: a column's weights cost their length, so a useless column's all go to zero together.
        lengths = np.sqrt((first[:, :-1] ** 2).sum(axis=0) + 1e-3)
        first_slope[:, :-1] += sparsity * first[:, :-1] / lengths
        penalty = sparsity * lengths.sum() + 0.05 * np.vdot(second, second)
        slopes = first_slope.ravel(), (residuals @ hidden.T + 0.1 * second).ravel(), residuals.sum(axis=1)
        return float(penalty - np.vdot(log_posteriors, truth)) / count, np.concatenate(slopes, dtype=float) / count

    first = random.normal(0, [*[1.5 / width**0.5] * (width - 1), 1], (UNITS, width))
    start = np.concatenate([first.ravel(), random.normal(0, 0.1, classes * (UNITS + 1))])
    steps = MOST_STEPS // 2 if count < FEW_ROWS else MOST_STEPS
    fitted = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxfun": steps, "ftol": 1e-6})
    first, second, biases = layers(fitted.x)
    return (second @ np.tanh(first @ _inputs(Q)) + biases).T.astype(np.float64)
