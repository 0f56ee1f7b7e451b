"""Learning a model: a few rounds of finding each case's neighbours, and then improving the parameters for them."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from vicinal.index import Index
from vicinal.learned.cases import Cases
from vicinal.learned.likelihood import Batch, Likelihood, Parameters
from vicinal.learned.segments import Segments
from vicinal.learned.trend import MOST_TERMS
from vicinal.learned.voting import Blend
from vicinal.runtime.arrays import Array
from vicinal.runtime.threads import single_threaded_blas

ROUNDS = 3  # and one more if each sees only a sample of the cases
STEPS = 8  # of L-BFGS in each round
MOST_CASES = 60_000  # to learn from. All are neighbours afterwards
MOST_QUERIES = 6_000  # in a round, or a quarter of the cases if that is more
MOST_VALUES = 2**24  # cases × (terms + what classes need)
OBLIQUE = 4
CASES_PER_COLUMN = 40  # that it takes to learn oblique coordinates
# The standard deviations of the parameters' priors.
SCALE_SPREAD = 3.0
VARIABLE_SPREAD = 1.0
SEGMENT_SPREAD = 0.35
LEVEL_SPREAD = 0.5
BLEND_SPREADS = 3.0, 0.5, 0.5, 0.5
DIRECTION_SPREAD = 0.15  # of a direction's length
CROWDING = 4.0  # with fewer rows than this for each variable, the priors of the weights narrow
STRIDE = 1.0  # of a round's change in a weight's logarithm, after which the neighbours are out of date
CURVATURE = 0.05  # roughly, of one case's loss in the logarithms of all weights
DISTANCE_OPTIMISM = 1.5  # over the root of the rows, as measured on real tables. The slopes' part is counted exactly
FARTHEST_MOVE = 8.0  # in one round, so that no trial step overflows


@dataclass(eq=False)
class Learned:
    """All that is learned."""

    segments: Segments
    variables: Array  # of each column
    steps: Array  # each segment's length in the learned space
    oblique_rises: Array  # segments × oblique coordinates
    trend_rises: Array  # segments × outputs
    trend_starts: Array
    blend: Blend
    optimism: float  # by about what share the fitted rows' leave-one-out errors fall short of new rows'


def _first_parameters(likelihood: Likelihood, random: np.random.Generator) -> Parameters:
    width = len(likelihood.variables)
    count = likelihood.variable_count
    outputs = likelihood.cases.classes or 1
    rows = min(likelihood.cases.weights.sum(), len(likelihood.cases.positions))
    oblique = OBLIQUE if count > 1 and CASES_PER_COLUMN * width <= rows else 0
    return Parameters(
        scale=np.zeros(1),
        variables=np.zeros(count),
        segments=np.zeros(len(likelihood.siblings)),
        blend=np.zeros(len(BLEND_SPREADS)),
        directions=random.normal(0, DIRECTION_SPREAD / np.sqrt(count), (width, oblique)),
        intercepts=np.zeros(outputs),
        slopes=np.zeros((likelihood.terms.count, outputs)),
    )


def _filled(parameters: Parameters, *values: ArrayLike) -> Array:
    """A flat array, from what to give each part of the parameters."""
    parts = zip(parameters, values, strict=True)
    return np.concatenate([np.broadcast_to(value, part.shape).ravel() for part, value in parts])


def _improved(likelihood: Likelihood, start: Parameters, batch: Batch) -> tuple[Parameters, float]:
    """Better parameters for these neighbours, and how many slopes they determine."""
    cells = likelihood.electorate.cells[batch.neighbours.voters]
    curvature, pull, intercept_curvature = likelihood.quadratic_in_slopes(start, batch, cells)
    root, determined = likelihood.terms.update_priors(curvature, pull)
    count = likelihood.variable_count
    total = batch.weights.sum()
    crowding = max(1, CROWDING * count / total)
    segment_spreads = np.where(likelihood.is_level, LEVEL_SPREAD, SEGMENT_SPREAD)
    precisions = _filled(
        start,
        SCALE_SPREAD**-2,
        VARIABLE_SPREAD**-2 * crowding,
        np.where(
            likelihood.siblings > 1, segment_spreads**-2 * crowding, 100 * crowding
        ),  # a lone segment is its variable
        np.power(BLEND_SPREADS, -2),
        count / DIRECTION_SPREAD**2,
        1,
        likelihood.terms.precisions[:, None],
    )
    brakes = _filled(start, *[STRIDE**-2] * 3, 0, 0, 0, 0)
    # L-BFGS has only a few steps, so it works in units in which the loss curves about equally in all directions.
    rough = CURVATURE * total
    curvatures = 3 * rough, 3 * rough / count, rough / count / likelihood.siblings, rough * np.array([1, 3, 3, 3])
    units = (precisions + brakes + _filled(start, *curvatures, 3 * rough, intercept_curvature, 0)) ** -0.5
    reach = 0.2 * np.sqrt(total)  # the length of the first step
    origin = start.flat()
    slopes = slice(len(origin) - start.slopes.size, None)

    def move(steps: Array) -> Array:
        moves = np.clip(reach * steps * units, -FARTHEST_MOVE, FARTHEST_MOVE)
        moves[slopes] = (reach * root @ steps[slopes].reshape(start.slopes.shape)).ravel()
        return moves

    def objective(steps: Array) -> tuple[float, Array]:
        moves = move(steps)
        flat = origin + moves
        loss, by_parameters = likelihood.loss(start.like(flat), batch, cells)
        loss += (precisions @ flat**2 + brakes @ moves**2) / 2
        gradient = by_parameters.flat() + precisions * flat + brakes * moves
        by_steps = gradient * units
        by_steps[slopes] = (root.T @ gradient[slopes].reshape(start.slopes.shape)).ravel()
        return loss / total, by_steps * reach / total

    options = {"maxiter": STEPS, "maxfun": STEPS + 2, "maxcor": STEPS, "ftol": 1e-5}
    found = minimize(objective, np.zeros(len(origin)), jac=True, method="L-BFGS-B", options=options)
    return start.like(origin + move(found.x)), determined


def _sample(count: int, most: int, random: np.random.Generator) -> Array:
    return np.sort(random.permutation(count)[:most])


def learn(segments: Segments, cases: Cases, n_jobs: int | None) -> Learned:
    """From cases whose numeric target is standardised, and whose weights add up to their worth in rows."""
    random = np.random.default_rng(0)
    width = min(len(segments.counts) + segments.counts.sum(), MOST_TERMS) + 8 * cases.classes
    most_cases = min(MOST_CASES, MOST_VALUES // width)
    if len(cases.y) > most_cases:
        cases = cases.some(_sample(len(cases.y), most_cases, random))
    # Rounded, so that no last bit, such as a change of units moves, sends the search for the least another way.
    y = cases.y if cases.classes else np.rint(cases.y * 2**24) / 2**24
    cases = replace(cases, y=y, weights=np.maximum(cases.weights, 1e-30).astype(np.float32).astype(np.float64))
    with single_threaded_blas():
        likelihood = Likelihood(segments, cases)
        parameters = _first_parameters(likelihood, random)
        for _ in range(ROUNDS + (len(y) > MOST_QUERIES)):
            chosen = _sample(len(y), max(MOST_QUERIES, len(y) // 4), random)
            points = np.ascontiguousarray(likelihood.points(parameters)[:, : sum(parameters.directions.shape)])
            index = Index(points, "manhattan", n_jobs=n_jobs, copy=False)
            batch = likelihood.batch(chosen, likelihood.electorate.left_out(index, points, chosen))
            parameters, determined = _improved(likelihood, parameters, batch)
        blend = likelihood.forward(parameters, batch, likelihood.electorate.cells[batch.neighbours.voters]).blend
        trend_rises, trend_starts = likelihood.terms.rises(parameters.slopes)
    rows = float(cases.weights.sum())
    return Learned(
        segments=segments,
        variables=likelihood.variables,
        steps=likelihood.steps(parameters),
        oblique_rises=likelihood.terms.line_rises(parameters.directions),
        trend_rises=trend_rises,
        trend_starts=trend_starts,
        blend=blend,
        optimism=determined / rows + DISTANCE_OPTIMISM / rows**0.5,
    )
