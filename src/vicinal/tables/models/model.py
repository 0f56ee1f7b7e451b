"""The `TableModel`: an estimator together with the way from a table's columns to its features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from vicinal.estimators.ballots import weighed
from vicinal.learned.estimators import LearnedNeighborsClassifier, LearnedNeighborsRegressor, check_coverage
from vicinal.learned.voting import NEIGHBOURS
from vicinal.runtime.arrays import Array
from vicinal.tables.features.drift import Extent, Watch, warn
from vicinal.tables.features.encoding import Scaling
from vicinal.tables.features.incoming import encoded_batches
from vicinal.tables.models.simple import decisions
from vicinal.tables.reading.cells import Conventions
from vicinal.tables.reading.columns import Column
from vicinal.tables.reading.names import distinct_names
from vicinal.tables.reading.origins import made_from
from vicinal.tables.reading.table import as_table, path_of

BATCH_VALUES = 2**21  # of features, neighbours and probabilities together
FARTHEST = 1e30  # standard deviations: an absurd value gets a warning, and does not stop the other rows
EXPLAINED = 5  # neighbours named for each row


@dataclass(repr=False, eq=False)
class TableModel:
    """A model that predicts for tables. `fit_table` makes one, and `vicinal.save` keeps it.

    Attributes
    ----------
    target : str
    classes : list of str, or None for a numeric target
    description : str
        The model and its settings, in words.
    columns : list of Column
        What was done to each column of the training table.
    notes : list of str
        What else was done to that table, and which classes the model hardly ever predicts.
    estimator : estimator
        Fitted to the scaled features, with each class as its position in `classes`.
    """

    target: str
    classes: list[str] | None
    description: str
    columns: list[Column]
    notes: list[str]
    estimator: Any
    features: list[Column]
    scaling: Scaling
    decimal: str | None
    missing: list[str] | None
    extents: dict[str, Extent]
    far: float  # a row is far if its nearest training row is beyond this; in other models, the rows' centre
    costs: Array | None = None
    smoothing: float = 0.0  # of a k-NN model's votes
    far_in_learned_space: float = np.inf
    # Of each training row, in a model of neighbours:
    targets: Array | None = None
    row_weights: Array | None = None
    row_names: Array | None = None

    def __repr__(self) -> str:
        return f"TableModel({self.target!r}: {self.description})"

    def predict(self, table: Any, *, explain: bool = False, interval: float | None = None) -> pl.DataFrame:
        """Predict for every row, in order.

        Parameters
        ----------
        table : path, DataFrame or Table
            It needs the columns that the model uses, in any order and letter case.
        explain : bool, default=False
            Also name up to five nearest training rows, by their ID or else their row number.
        interval : float, optional
            Also give intervals that hold this share of the true values, such as 0.9. For a learned model of a number.

        Returns
        -------
        polars.DataFrame
            The table's columns, then `prediction`, a `probability_CLASS` for each class, and if asked for,
            `prediction_low` and `prediction_high`, and `neighbor_N`, `neighbor_N_TARGET`, `neighbor_N_distance` and,
            for a learned model, `neighbor_N_share`.

        Warns
        -----
        TableWarning
            Of unseen categories, blank or unreadable values, a changed scale, dates beyond the training range, and rows
            far from all training rows.
        """
        return made_from(pl.concat(self.predict_batches(table, explain=explain, interval=interval)), path_of(table))

    def predict_batches(
        self, table: Any, *, explain: bool = False, interval: float | None = None
    ) -> Iterator[pl.DataFrame]:
        """Like `predict`, in memory that does not grow with the table. Warnings follow the last batch."""
        if explain and self.targets is None:
            raise ValueError("Only a learned or a k-NN model has neighbours to explain its predictions with")
        if interval is not None:
            check_coverage("interval", interval)
            if not self._is_learned or self.classes:
                raise ValueError("Only a learned model of a number gives intervals")
        table = as_table(table)
        watch = Watch(self.features, self.extents, self.far)
        earlier = Conventions(decimal=self.decimal, missing=self.missing)
        per_row = len(self.scaling.fill) + getattr(self.estimator, "n_neighbors", NEIGHBOURS) + len(self.classes or [])
        for frame, matrix in encoded_batches(table, earlier, watch, max(BATCH_VALUES // per_row, 1)):
            X = self.scaling.apply(matrix)
            added = self._answer(X.clip(-FARTHEST, FARTHEST, out=X), watch, explain, interval)
            free_names = distinct_names([*frame.columns, *(series.name for series in added)])[frame.width :]
            yield made_from(frame.with_columns(map(pl.Series.alias, added, free_names, strict=True)), table.path)
        warn([*table.notes, *watch.warnings()])

    @property
    def _is_learned(self) -> bool:
        return isinstance(self.estimator, LearnedNeighborsClassifier | LearnedNeighborsRegressor)

    def _answer(self, X: Array, watch: Watch, explain: bool, interval: float | None) -> list[pl.Series]:
        if self._is_learned:
            return self._learned_answer(X, watch, explain, interval)
        if self.targets is not None:
            return self._knn_answer(X, watch, explain)
        watch.see_distances(np.linalg.norm(X, axis=1))
        if self.classes is None:
            return [pl.Series("prediction", self.estimator.predict(X))]
        return self._decisions(self.estimator.predict_proba(X))

    def _learned_answer(self, X: Array, watch: Watch, explain: bool, interval: float | None) -> list[pl.Series]:
        estimator = self.estimator
        polls = list(estimator._model.polls(X))
        nearest = np.concatenate([poll.neighbours.distances[:, 0] for poll in polls])
        # The learned space ends where the training rows do, so the centre has to tell of rows beyond them.
        watch.see_distances(np.linalg.norm(X, axis=1), nearest > self.far_in_learned_space)
        if self.classes is None:
            scores = np.concatenate([poll.scores[:, 0] for poll in polls])
            added = [pl.Series("prediction", estimator._model.units.restored(scores))]
        else:
            added = self._decisions(np.exp(np.vstack([estimator._log_posteriors(poll) for poll in polls])))
        if interval is not None:
            ends = np.vstack([estimator._interval(poll, interval) for poll in polls])
            added += map(pl.Series, ["prediction_low", "prediction_high"], ends.T, strict=True)
        if explain:
            ballots = [estimator._model.ballots(poll, EXPLAINED)[1:] for poll in polls]
            rows, distances, shares = (np.concatenate(part).reshape(len(X), -1) for part in zip(*ballots, strict=True))
            added += self._explanation(rows, distance=distances, share=shares)
        return added

    def _knn_answer(self, X: Array, watch: Watch, explain: bool) -> list[pl.Series]:
        # One search serves the vote, the warning and the explanation.
        estimator = self.estimator
        polls = list(estimator._voters.nearest(X, estimator.n_neighbors))
        distances = np.vstack([poll.distances[:, :EXPLAINED] for poll in polls])
        rows = np.vstack([poll.rows[:, :EXPLAINED] for poll in polls])
        watch.see_distances(distances[:, 0])
        votes = [next(weighed(poll.ballots, estimator.weights)) for poll in polls]
        if self.classes is None:
            added = [pl.Series("prediction", np.concatenate([estimator._decide(some, 0) for some in votes]))]
        else:
            added = self._decisions(np.vstack([estimator._decide(some, 0, True)[0] for some in votes]))
        return added + (list(self._explanation(rows, distance=distances)) if explain else [])

    def _named(self, name: str, targets: Array) -> pl.Series:
        return pl.Series(name, targets) if self.classes is None else pl.Series(name, self.classes).gather(targets)

    def _decisions(self, votes: Array) -> list[pl.Series]:
        winners, shares = decisions(votes, self.smoothing, self.costs)
        shares = np.where(shares > 1e-9, shares.round(12), shares)  # shorter to write, yet never rounded to 0
        names = [f"probability_{name}" for name in self.classes or []]
        return [self._named("prediction", winners), *map(pl.Series, names, shares.T, strict=True)]

    def _explanation(self, rows: Array, **details: Array) -> Iterator[pl.Series]:
        assert self.row_names is not None and self.targets is not None
        for rank, neighbours in enumerate(rows.T[:EXPLAINED]):
            name = f"neighbor_{rank + 1}"
            yield pl.Series(name, self.row_names[neighbours].tolist())
            yield self._named(f"{name}_{self.target}", self.targets[neighbours])
            yield from (pl.Series(f"{name}_{detail}", values[:, rank]) for detail, values in details.items())
