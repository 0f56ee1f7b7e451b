"""Classification problems whose Bayes error is known, because their posteriors are."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_ndtr, logsumexp, softmax
from scipy.stats import multivariate_normal, special_ortho_group


@dataclass
class Problem:
    rows: Callable  # from a generator and a count
    posteriors: Callable  # from rows
    noise_columns: int = 0
    rotated: bool = True

    def bayes_error(self, count=200_000):
        return 1 - self.posteriors(self.rows(np.random.default_rng(0), count)).max(axis=1).mean()

    def sample(self, count, seed):
        """Labelled rows, in columns whose units differ up to a hundredfold."""
        random = np.random.default_rng(seed)
        X = self.rows(random, count)
        y = (random.random((count, 1)) > self.posteriors(X).cumsum(axis=1)[:, :-1]).sum(axis=1)
        X = np.hstack([X, random.normal(size=(count, self.noise_columns))])
        X = X @ special_ortho_group.rvs(X.shape[1], random_state=random) if self.rotated else X
        return random.permutation(X, axis=1) * 10 ** random.uniform(-1, 1, X.shape[1]), y


def mixture(means, covariances, labels=None, weights=None, **options):
    """Normal components, by default one for each class. A covariance may be given by its diagonal, or one variance."""
    parts = [multivariate_normal(mean, covariance) for mean, covariance in zip(means, covariances, strict=True)]
    labels = np.arange(len(parts)) if labels is None else np.asarray(labels)
    weights = np.full(len(parts), 1 / len(parts)) if weights is None else np.asarray(weights)

    def rows(random, count):
        sizes = zip(parts, random.multinomial(count, weights), strict=True)
        return random.permutation(np.vstack([part.rvs(size, random).reshape(size, part.dim) for part, size in sizes]))

    def posteriors(X):
        of_parts = softmax(np.transpose([part.logpdf(X) for part in parts]) + np.log(weights), axis=1)
        return of_parts @ np.eye(labels.max() + 1)[labels]

    return Problem(rows, posteriors, **options)


def two_classes(width, chance, uniform=False, **options):
    """Standard normal rows, or uniform ones of variance 1. `chance` takes their columns and gives class 1's."""

    def rows(random, count):
        return random.uniform(-(3**0.5), 3**0.5, (count, width)) if uniform else random.normal(size=(count, width))

    return Problem(rows, lambda X: np.c_[1 - chance(*X.T), chance(*X.T)], **options)


def waveform():
    triangles = np.maximum(6 - np.abs(np.arange(1, 22) - np.array([[7], [11], [15]])), 0)
    starts, spans = triangles, np.roll(triangles, 1, axis=0) - triangles

    def rows(random, count):
        labels = random.integers(3, size=count)
        return starts[labels] + random.random((count, 1)) * spans[labels] + random.normal(size=(count, 21))

    def posteriors(X):
        logs = []
        for start, span in zip(starts, spans, strict=True):
            length = np.linalg.norm(span)
            along = (X - start) @ span / length
            near = np.minimum(along, length - along)
            on_segment = logsumexp([log_ndtr(near), log_ndtr(near - length)], axis=0, b=[[1], [-1]])
            logs.append((along**2 - np.sum((X - start) ** 2, axis=1)) / 2 + on_segment - np.log(length))
        return softmax(np.transpose(logs), axis=1)

    return Problem(rows, posteriors)


def checkerboard(cells, flipped, **options):
    def chance(*columns):
        is_odd = np.floor((np.array(columns) / 12**0.5 + 0.5) * cells).sum(axis=0) % 2
        return np.where(is_odd, 1 - flipped, flipped)

    return two_classes(2, chance, uniform=True, **options)


def _scattered(seed, count, width, spread):
    return np.random.default_rng(seed).normal(0, spread, (count, width))


_A = np.full(20, 2 / 20**0.5)
# The two-class Gaussian ones as (means, variances).
GAUSSIANS = {
    "Fukunaga I-I": ([np.zeros(8), 2.56 * np.eye(8)[0]], [np.ones(8), np.ones(8)]),
    "Fukunaga I-4I": ([np.zeros(8), np.zeros(8)], [np.ones(8), np.full(8, 4)]),
    "Fukunaga I-Λ": (
        [np.zeros(8), [3.86, 3.10, 0.84, 0.84, 1.64, 1.08, 0.26, 0.01]],
        [np.ones(8), [8.41, 12.06, 0.12, 0.22, 1.49, 1.77, 0.35, 2.73]],
    ),
    "twonorm": ([_A, -_A], [np.ones(20), np.ones(20)]),
    "ringnorm": ([np.zeros(20), _A / 2], [np.full(20, 4), np.ones(20)]),
}
STANDARD = {
    **{name: mixture(*parameters) for name, parameters in GAUSSIANS.items()},
    "threenorm": mixture([_A, -_A, _A * (-1) ** np.arange(20)], [1, 1, 1], [0, 0, 1], [0.25, 0.25, 0.5]),
    "waveform": waveform(),
}
# The estimator was tuned on these and on the standard ones.
DESIGN = {
    "4×4 checkerboard, 10% flipped": checkerboard(4, 0.1, rotated=False),
    "the same among 6 noise columns": checkerboard(4, 0.1, noise_columns=6, rotated=False),
    "sine among 8 noise columns": two_classes(
        2, lambda a, b: expit(4 * (b - np.sin(2.5 * a))), noise_columns=8, rotated=False
    ),
    "ball among 12 noise columns, rotated": two_classes(
        3, lambda a, b, c: expit(2.5 * (a * a + b * b + c * c - 2.4)), noise_columns=12
    ),
    "8 classes in 10 columns": mixture(_scattered(1, 8, 10, 0.9), np.exp(_scattered(2, 8, 10, 0.4))),
    "12 clusters in 3 classes, 4 + 6 columns": mixture(
        _scattered(3, 12, 4, 2), np.ones(12), np.arange(12) % 3, noise_columns=6
    ),
    "10 clusters in 2 classes, 12 columns": mixture(_scattered(4, 10, 12, 0.8), np.ones(10), np.arange(10) % 2),
    "15% minority, 12 columns": mixture(_scattered(5, 2, 12, 0.4), [1, 1.6], weights=[0.85, 0.15]),
}
