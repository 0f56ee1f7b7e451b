"""The leave-one-out likelihood of a model's parameters, and its gradient."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vicinal.learned import kernels
from vicinal.learned.cases import Cases, Electorate
from vicinal.learned.segments import Segments, are_flags, variables
from vicinal.learned.trend import Terms, standard_steps
from vicinal.learned.voting import MOST_TRUST, Blend, Neighbours, Shares, Tally, mixed
from vicinal.runtime.arrays import Array

FIRST_SCALE = 2.0  # of a standardised column, times the root of the number of variables
FIRST_THRESHOLD = -1.0
FIRST_STEEPNESS = 0.3
LEAST_VARIANCE = 1e-10  # of the errors in a standardised target
# Two costs, in units of log likelihood, keep a small table from being fitted by a lucky choice of nearest rows.
WEIGHT_COST = 1.5  # of a variable's weight
NARROWNESS_COST = 1.0  # of Σ share², for each variable


class Parameters(NamedTuple):
    """The first three are added up to the logarithm of each segment's step."""

    scale: Array
    variables: Array
    segments: Array
    blend: Array  # the threshold, and the logarithms of the steepness, the sharpness and the carry
    directions: Array  # columns × oblique coordinates
    intercepts: Array
    slopes: Array  # terms × outputs

    def flat(self) -> Array:
        return np.concatenate([part.ravel() for part in self])

    def like(self, flat: Array) -> Parameters:
        parts = []
        start = 0
        for own in self:
            parts.append(flat[start : start + own.size].reshape(own.shape))
            start += own.size
        return Parameters(*parts)


class Batch(NamedTuple):
    """Some cases, with the neighbours that they had when these were last searched for."""

    cells: Array
    targets: Array  # outputs × cases
    weights: Array
    neighbours: Neighbours


@dataclass
class Forward:
    """What the gradient needs of the way from the parameters to the loss."""

    points: Array
    distances: Array
    shares: Shares
    blend: Blend
    values: Array
    offsets: Array
    their_trends: Array
    tally: Tally
    loss: float
    by_scores: Array
    curvatures: Array  # of each case's loss in its scores, as a mean over the outputs


def _class_loss(scores: Array, batch: Batch) -> tuple[float, Array, Array]:
    shifted = scores - scores.max(axis=0)
    probabilities = np.exp(shifted)
    totals = probabilities.sum(axis=0)
    probabilities /= totals
    losses = np.log(totals) - np.sum(shifted * batch.targets, axis=0)
    curvatures = np.maximum(1 - np.sum(probabilities**2, axis=0), 0) / (len(scores) - 1)
    return float(batch.weights @ losses), (probabilities - batch.targets) * batch.weights, curvatures * batch.weights


def _number_loss(scores: Array, batch: Batch) -> tuple[float, Array, Array]:
    """Errors are normal, with whatever variance is likeliest."""
    errors = scores - batch.targets
    total = batch.weights.sum()
    variance = batch.weights @ errors[0] ** 2 / total + LEAST_VARIANCE
    curvatures = batch.weights / variance
    return float(total / 2 * np.log(variance)), errors * curvatures, curvatures


class Likelihood:
    def __init__(self, segments: Segments, cases: Cases) -> None:
        self.segments = segments
        self.cases = cases
        self.electorate = Electorate(cases)
        self.variables = variables(cases.positions)
        self.variable_count = int(self.variables.max()) + 1
        self.terms = Terms(segments, cases, self.variables)
        self._places = segments.ranks, segments.columns
        self._owners = self.variables[segments.columns]
        self.siblings = np.bincount(self._owners)[self._owners]  # how many segments each one's variable has
        self.is_level = are_flags(cases.positions)[segments.columns]
        steps = standard_steps(segments, cases.positions, np.ones(len(self._owners)))
        self._first_steps = steps * FIRST_SCALE / np.sqrt(self.variable_count)
        self._positions = kernels.padded(cases.positions, kernels.POINT_LANES, np.float32)
        self._background = np.zeros(1)
        if cases.classes:
            counts = np.bincount(cases.y, cases.weights, cases.classes) + 0.5
            self._background = counts / counts.sum()

    def batch(self, chosen: Array, neighbours: Neighbours) -> Batch:
        y = self.cases.y[chosen]
        targets = (y == np.arange(self.cases.classes)[:, None]) * 1.0 if self.cases.classes else y[None]
        return Batch(self.cases.cells[chosen], targets, self.cases.weights[chosen], neighbours)

    def _stretches(self, parameters: Parameters) -> Array:
        return np.exp(parameters.scale + parameters.variables[self._owners] + parameters.segments)

    def steps(self, parameters: Parameters) -> Array:
        return self._first_steps * self._stretches(parameters)

    def _blend(self, parameters: Parameters, log_totals: Array) -> Blend:
        """The threshold counts from the usual total weight, so that it need not follow each change of scale."""
        steepness, sharpness, carry = (np.exp(parameters.blend[1:]) * [FIRST_STEEPNESS, 1, 1]).tolist()
        threshold = float(FIRST_THRESHOLD + parameters.blend[0] + steepness * log_totals.mean())
        return Blend(self._background, threshold, steepness, sharpness, carry, parameters.intercepts)

    def points(self, parameters: Parameters) -> Array:
        """Of the cells, padded."""
        width, oblique = parameters.directions.shape
        shape = len(self._positions), -(-(width + oblique) // kernels.POINT_LANES) * kernels.POINT_LANES
        points = np.zeros(shape, np.float32)
        kernels.place(self._positions, self.segments.by_rank(self.steps(parameters)), points)
        points[:, width : width + oblique] = self.terms.lines @ parameters.directions.astype(np.float32)
        return points

    def forward(self, parameters: Parameters, batch: Batch, cells: Array) -> Forward:
        """`cells` are those of the batch's voters."""
        points = self.points(parameters)
        distances = np.empty_like(batch.neighbours.distances)
        kernels.measure(points, batch.cells, cells, distances)
        shares = Shares.of(distances, batch.neighbours.masses)
        blend = self._blend(parameters, shares.log_totals)
        trends = self.terms.trends(parameters.slopes)
        values = blend.values(self.electorate.means, trends[self.electorate.cells])
        offsets, their_trends = blend.split(mixed(shares.shares, batch.neighbours.voters, values))
        tally = blend.tally(shares.log_totals, offsets, their_trends, trends[batch.cells].T)
        loss = (_class_loss if blend.has_classes else _number_loss)(tally.scores, batch)
        return Forward(points, distances, shares, blend, values, offsets, their_trends, tally, *loss)

    def quadratic_in_slopes(self, parameters: Parameters, batch: Batch, cells: Array) -> tuple[Array, Array, float]:
        """The loss's curvature in the slopes, curvature·slopes at its least, and its curvature in an intercept."""
        way = self.forward(parameters, batch, cells)
        differences = mixed(way.shares.shares, cells, self.terms.table)
        differences *= -(way.blend.carry * way.tally.trust)[:, None]
        differences += self.terms.table[batch.cells]
        differences = differences[:, : self.terms.count]
        gradient = (way.by_scores @ differences).T
        differences *= np.sqrt(way.curvatures)[:, None]
        curvature = differences.T @ differences
        return curvature, curvature @ parameters.slopes - gradient, float(way.curvatures.sum())

    def loss(self, parameters: Parameters, batch: Batch, cells: Array) -> tuple[float, Parameters]:
        """With the costs of weights and of narrow kernels, and the gradient."""
        way = self.forward(parameters, batch, cells)
        shares = way.shares.shares
        by_blend, by_means, by_log_totals = self._tally_back(way)
        by_shares = np.empty_like(shares)
        by_values = np.zeros_like(way.values)
        kernels.mix_back(shares, batch.neighbours.voters, way.values, by_means, by_shares, by_values)
        narrowness_cost = NARROWNESS_COST * min(self.variable_count, len(shares) / 4) / len(shares)
        by_shares += 2 * narrowness_cost * shares
        kernels.share_back(way.distances, batch.neighbours.masses, shares, way.shares.floors, by_log_totals, by_shares)
        by_points = np.zeros_like(way.points)
        kernels.measure_back(way.points, batch.cells, cells, by_shares, by_points)
        by_steps = np.zeros((self.segments.counts.max(), self._positions.shape[1]), np.float32)
        kernels.place_back(self._positions, by_points, by_steps)
        weights = self._stretches(parameters) * FIRST_SCALE / np.sqrt(self.variable_count) / self.siblings
        by_segments = by_steps[self._places] * self.steps(parameters) + WEIGHT_COST * weights
        width, oblique = parameters.directions.shape
        gradient = Parameters(
            scale=by_segments.sum(keepdims=True),
            variables=np.bincount(self._owners, by_segments),
            segments=by_segments,
            blend=by_blend,
            directions=self.terms.lines.T @ by_points[:, width : width + oblique],
            intercepts=way.by_scores.sum(axis=1),
            slopes=self.terms.by_slopes(self._by_trends(way, batch, by_values)),
        )
        return way.loss + narrowness_cost * np.vdot(shares, shares) + WEIGHT_COST * weights.sum(), gradient

    def _tally_back(self, way: Forward) -> tuple[Array, Array, Array]:
        """The gradient by the blend's parameters, by the mixed values, and by the logarithms of the total weights."""
        blend = way.blend
        trust, votes, _ = way.tally
        by_offsets = trust * (way.by_scores * blend.sharpness / votes if blend.has_classes else way.by_scores)
        by_their_trends = -blend.carry * trust * way.by_scores
        by_log_trust = np.sum(by_offsets * way.offsets + by_their_trends * way.their_trends, axis=0)
        by_logits = by_log_trust * (1 - trust / MOST_TRUST)
        by_log_totals = blend.steepness * (by_logits - by_logits.mean())
        by_blend = np.array([-by_logits.sum(), by_log_totals @ way.shares.log_totals, 0, 0])
        if blend.has_classes:
            by_blend[2] = blend.sharpness * np.vdot(way.by_scores, np.log(votes / blend.background[:, None]))
            by_blend[3] = np.vdot(by_their_trends, way.their_trends)
        by_means = kernels.padded(np.vstack([by_offsets, by_their_trends]).T, kernels.LANES, np.float64)
        return by_blend, by_means, by_log_totals

    def _by_trends(self, way: Forward, batch: Batch, by_values: Array) -> Array:
        """A cell's trend counts for its voters and for its queries."""
        outputs = len(way.by_scores)
        cells = np.r_[self.electorate.cells, batch.cells]
        parts = np.hstack([by_values[:, outputs : 2 * outputs].T, way.by_scores])
        return np.transpose([np.bincount(cells, part) for part in parts])
