"""The Bayes error's own k-means, EM and network, against scikit-learn's in their place."""

import sys
import time
import warnings
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPClassifier

import vicinal
from benchmarks.bayes import FIRST_SEED, ROWS
from benchmarks.bayes_problems import DESIGN, FRESH
from benchmarks.harness import duration, markdown
from vicinal.bayes import candidate_models, mixtures, network

SEEDS = 3
PROBLEMS = [*DESIGN.values(), *FRESH.values()]


def _clusters(rows, count, random):
    model = KMeans(count, n_init=1, max_iter=6, random_state=random.integers(2**31))
    return np.eye(count)[:, model.fit_predict(rows)]


def _mixture_scores(X, labels, Q, random, components, shared):
    """A mixture for each class: scikit-learn cannot share a covariance between them."""
    scores = []
    for label in range(labels.max() + 1):
        rows = X[labels == label]
        model = GaussianMixture(
            min(components, len(rows) // mixtures.ROWS_PER_COMPONENT + 1),
            covariance_type="tied" if shared else "full",
            reg_covar=1e-3,
            max_iter=mixtures.MOST_ROUNDS,
            random_state=random.integers(2**31),
        )
        scores.append(model.fit(rows).score_samples(Q) + np.log(len(rows)))
    return np.transpose(scores)


def _network_scores(X, labels, Q, random, sparsity):
    options = {"alpha": sparsity, "max_fun": network.MOST_STEPS, "random_state": random.integers(2**31)}
    model = MLPClassifier([network.UNITS], "tanh", solver="lbfgs", **options)
    model.fit(np.clip(X, -6, 6, dtype=np.float32), labels)
    return np.log(np.maximum(model.predict_proba(np.clip(Q, -6, 6)), 1e-30))


VARIANTS = {
    "Vicinal's own": nullcontext(),
    "`KMeans`": patch.object(mixtures, "_clusters", _clusters),
    "`GaussianMixture`": patch.object(candidate_models, "mixture_scores", _mixture_scores),
    "`MLPClassifier`": patch.object(candidate_models, "network_scores", _network_scores),
}


def bayes_models(options):
    warnings.simplefilter("ignore")  # that the fits stop at their limits
    samples = [problem.sample(ROWS, FIRST_SEED + seed) for problem in PROBLEMS for seed in range(SEEDS)]
    truths = np.array([problem.bayes_error() for problem in PROBLEMS])
    vicinal.estimate_bayes_error(*samples[0])  # imports, and loads the kernels
    rows = []
    for name, replacement in VARIANTS.items():
        start = time.process_time()
        with replacement:
            estimates = [vicinal.estimate_bayes_error(X, y).estimate for X, y in samples]
        seconds = (time.process_time() - start) / len(samples)
        misses = 100 * (np.reshape(estimates, (-1, SEEDS)) - truths[:, None])
        errors = np.sqrt(np.mean(misses**2, axis=1))
        rows.append([name, duration(seconds), f"{errors.mean():.2f}", f"{errors.max():.2f}"])
        print(*rows[-1], np.round(errors, 1), sep="  ", file=sys.stderr)
    return [
        "### Bayes error: with scikit-learn's models in the place of Vicinal's",
        f"The {len(PROBLEMS)} design and fresh problems, {SEEDS} samples of {ROWS:,} rows each, in percentage points.",
        markdown(["models", "CPU time of an estimate", "mean RMSE", "worst problem's RMSE"], rows),
    ]
