"""Which columns a model's predictions depend on."""

import numpy as np
from scipy.special import softmax

from vicinal.learned.model import Model
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import split

QUERIES = 8_000  # in all
LEAST_ROWS = 32
MOST_ROWS = 500
MOST_VALUES = 2**22  # of the queries that are held at once
MOST_TESTED = 250  # variables. Beyond that, those with the least weight and trend are taken not to matter
MOST_TESTED_VALUES = 500_000  # those variables × all columns


def _predictions(model: Model, positions: Array) -> Array:
    scores = np.vstack([poll.scores for poll in model.polls_at(positions)])
    return softmax(scores, axis=1) if model.cases.classes else scores


def _candidates(model: Model) -> Array:
    learned = model.learned
    owners = learned.variables[learned.segments.columns]
    trends = np.abs(learned.trend_rises).sum(axis=1)
    sizes = np.bincount(owners, learned.steps / learned.steps.sum() + trends / (trends.sum() or 1))
    return np.argsort(-sizes, kind="stable")[: min(MOST_TESTED, MOST_TESTED_VALUES // len(learned.variables) + 1)]


def importances(model: Model) -> Array:
    """Each column's share of the squared change in predictions when it alone takes another row's value.

    A category changes as a whole, and its flags divide its share by how much they vary.
    """
    variables = model.learned.variables
    cases = model.cases
    tested = _candidates(model)
    count = int(np.clip(QUERIES // len(tested), LEAST_ROWS, MOST_ROWS))
    drawn = np.random.default_rng(0).choice(cases.cells, (2, count), p=cases.weights / cases.weights.sum())
    rows, donors = cases.positions[drawn]
    before = _predictions(model, rows)
    changes = np.zeros(variables.max() + 1)
    for block in split(len(tested), MOST_VALUES // rows.size, 1):
        is_swapped = variables == tested[block, None, None]
        after = _predictions(model, np.vstack(np.where(is_swapped, donors, rows)))
        changes[tested[block]] = np.sum((after.reshape(-1, *before.shape) - before) ** 2, axis=(1, 2))
    spreads = cases.positions.var(axis=0, dtype=np.float64) + 1e-300
    shares = changes[variables] * (spreads / np.bincount(variables, spreads)[variables])
    return shares / (shares.sum() or 1)
