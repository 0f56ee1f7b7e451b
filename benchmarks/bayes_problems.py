"""Classification problems whose Bayes error is known, because their posteriors are."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_ndtr, logsumexp, softmax
from scipy.stats import multivariate_normal, multivariate_t, special_ortho_group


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
_GAUSSIANS = {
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
    **{name: mixture(*parameters) for name, parameters in _GAUSSIANS.items()},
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


def _student(means, freedom, **options):
    parts = [multivariate_t(mean, df=freedom) for mean in means]

    def rows(random, count):
        return parts[0].rvs(count, random) - means[0] + means[random.integers(len(parts), size=count)]

    return Problem(rows, lambda X: softmax(np.transpose([part.logpdf(X) for part in parts]), axis=1), **options)


def _tilted(seed, count, width):
    factors = np.random.default_rng(seed).normal(0, width**-0.5, (count, width, width))
    return factors @ factors.mT + 0.3 * np.eye(width)


def _arcs(arms, turns, blur, **options):
    """A spiral arm for each class."""
    along = np.linspace(0.15, 1, 40)
    points = (2 * along * np.exp(2j * np.pi * (turns * along + np.arange(arms)[:, None] / arms))).ravel()
    return mixture(
        np.c_[points.real, points.imag], np.full(len(points), blur**2), np.arange(arms).repeat(40), **options
    )


def _friedman(a, b, c, d, e):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


# Written once the estimator was final. Tuning on one of these moves it to DESIGN.
FRESH = {
    "5% minority, 10 columns": mixture(
        _scattered(11, 2, 10, 0.5), _tilted(12, 2, 10) / 2 + np.eye(10), None, [0.95, 0.05]
    ),
    "4 classes of 70% to 3%, 15 columns": mixture(
        _scattered(13, 4, 15, 0.45), np.ones(4), None, [0.7, 0.2, 0.07, 0.03]
    ),
    "12 classes in 6 columns": mixture(_scattered(14, 12, 6, 1.5), _tilted(15, 12, 6)),
    "20 classes in 16 columns": mixture(_scattered(16, 20, 16, 0.9), np.ones(20)),
    "6 tilted clusters in 2 classes, 6 columns": mixture(
        _scattered(17, 6, 6, 0.9), _tilted(18, 6, 6), np.arange(6) % 2
    ),
    "20 clusters in 4 classes, 5 + 10 columns": mixture(
        _scattered(19, 20, 5, 1.9), np.ones(20), np.arange(20) % 4, noise_columns=10
    ),
    "3 heavy-tailed classes, 8 columns": _student(_scattered(20, 3, 8, 0.8), 3),
    "2 spirals among 8 noise columns": _arcs(2, 1.25, 0.2, noise_columns=8, rotated=False),
    "3 arcs among 6 noise columns, rotated": _arcs(3, 0.5, 0.3, noise_columns=6),
    "saddle among 17 noise columns, rotated": two_classes(
        3, lambda a, b, c: expit(3 * (a * b + c / 2)), noise_columns=17
    ),
    "ring among 13 noise columns": two_classes(
        2, lambda a, b: expit(10 * (0.45 - np.abs(np.hypot(a, b) - 1.2))), noise_columns=13, rotated=False
    ),
    "Friedman's surface among 5 noise columns": two_classes(
        5,
        lambda *x: expit(_friedman(*(np.array(x) / 12**0.5 + 0.5)) - 14.4),
        uniform=True,
        noise_columns=5,
        rotated=False,
    ),
}
BEYOND_REACH = {
    "parity of 7 among 8 noise columns": two_classes(
        7, lambda *x: np.where(np.prod(x, axis=0) > 0, 0.95, 0.05), noise_columns=8, rotated=False
    ),
    "8×8 checkerboard among 10 noise columns, rotated": checkerboard(8, 0.1, noise_columns=10),
}


def _timed(width):
    """A plain problem, and two that call on the slowest models."""
    return {
        "2 Gaussian classes": mixture(_scattered(6, 2, width, 2 / width**0.5), [1, 1.3]),
        "30 clusters in 10 classes": mixture(_scattered(7, 30, width, 3 / width**0.5), np.ones(30), np.arange(30) % 10),
        "a curved boundary among noise": two_classes(
            5,
            lambda a, b, c, d, e: expit(3 * (np.sin(2 * a) * b + (c > 0) * d - e * e + 1)),
            noise_columns=width - 5,
            rotated=False,
        ),
    }


TIMED = {(2_000, 3): _timed(20), (100_000, 60): _timed(50)}  # by rows and target seconds
