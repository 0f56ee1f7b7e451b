"""The `TableModel`: an estimator together with the way from a table's columns to its features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from vicinal.estimators.ballots import weighed
from vicinal.runtime.arrays import Array
from vicinal.tables.features.drift import Extent, Watch, warn
from vicinal.tables.features.encoding import Scaling
from vicinal.tables.features.incoming import encoded_batches
from vicinal.tables.models.simple import decide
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
    # Of each training row, in a k-NN model:
    targets: Array | None = None
    row_weights: Array | None = None
    row_names: Array | None = None

    def __repr__(self) -> str:
        return f"TableModel({self.target!r}: {self.description})"

    def predict(self, table: Any, *, explain: bool = False) -> pl.DataFrame:
        """Predict for every row, in order.

        Parameters
        ----------
        table : path, DataFrame or Table
            It needs the columns that the model uses, in any order and letter case.
        explain : bool, default=False
            Also name up to five nearest training rows, by their ID or else their row number.

        Returns
        -------
        polars.DataFrame
            The table's columns, then `prediction`, a `probability_CLASS` for each class, and if asked for,
            `neighbor_N`, `neighbor_N_TARGET` and `neighbor_N_distance`.

        Warns
        -----
        TableWarning
            Of unseen categories, blank or unreadable values, a changed scale, dates beyond the training range, and rows
            far from all training rows.
        """
        return made_from(pl.concat(self.predict_batches(table, explain=explain)), path_of(table))

    def predict_batches(self, table: Any, *, explain: bool = False) -> Iterator[pl.DataFrame]:
        """Like `predict`, in memory that does not grow with the table. Warnings follow the last batch."""
        if explain and self.targets is None:
            raise ValueError("Only a k-NN model has neighbours to explain its predictions with")
        table = as_table(table)
        watch = Watch(self.features, self.extents, self.far)
        earlier = Conventions(decimal=self.decimal, missing=self.missing)
        per_row = len(self.scaling.fill) + getattr(self.estimator, "n_neighbors", 0) + len(self.classes or [])
        for frame, matrix in encoded_batches(table, earlier, watch, max(BATCH_VALUES // per_row, 1)):
            X = self.scaling.apply(matrix)
            added = self._answer(X.clip(-FARTHEST, FARTHEST, out=X), watch, explain)
            free_names = distinct_names([*frame.columns, *(series.name for series in added)])[frame.width :]
            yield made_from(frame.with_columns(map(pl.Series.alias, added, free_names)), table.path)
        warn([*table.notes, *watch.warnings()])

    def _answer(self, X: Array, watch: Watch, explain: bool) -> list[pl.Series]:
        if self.targets is None:
            watch.see_distances(np.linalg.norm(X, axis=1))
            if self.classes is None:
                return [pl.Series("prediction", self.estimator.predict(X))]
            return self._decisions(self.estimator.predict_proba(X))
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
        return added + (list(self._explanation(distances, rows)) if explain else [])

    def _named(self, name: str, targets: Array) -> pl.Series:
        return pl.Series(name, targets) if self.classes is None else pl.Series(name, self.classes).gather(targets)

    def _decisions(self, shares: Array) -> list[pl.Series]:
        winners = decide(shares, self.costs)
        names = [f"probability_{name}" for name in self.classes or []]
        return [self._named("prediction", winners), *map(pl.Series, names, shares.T.round(12))]

    def _explanation(self, distances: Array, rows: Array) -> Iterator[pl.Series]:
        assert self.row_names is not None and self.targets is not None
        for rank, neighbours in enumerate(rows.T[:EXPLAINED]):
            name = f"neighbor_{rank + 1}"
            yield pl.Series(name, self.row_names[neighbours].tolist())
            yield self._named(f"{name}_{self.target}", self.targets[neighbours])
            yield pl.Series(f"{name}_distance", distances[:, rank])
