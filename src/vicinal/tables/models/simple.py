"""Two models that are only a few numbers, and so can be saved: a constant, and a linear regression."""

from dataclasses import dataclass

import numpy as np

from vicinal.runtime.arrays import Array


@dataclass(eq=False)
class Constant:
    """Gives every row the same class shares or, as its one value, the same number."""

    values: Array
    n_features_in_: int

    def predict_proba(self, X: Array) -> Array:
        return np.tile(self.values, (len(X), 1))

    def predict(self, X: Array) -> Array:
        return np.full(len(X), self.values[0])


@dataclass(eq=False)
class Linear:
    coefficients: Array
    intercept: float

    @property
    def n_features_in_(self) -> int:
        return len(self.coefficients)

    def predict(self, X: Array) -> Array:
        return X @ self.coefficients + self.intercept


def decide(shares: Array, costs: Array | None) -> Array:
    """The class of least expected cost."""
    return shares.argmax(axis=1) if costs is None else (shares @ costs).argmin(axis=1)


def decisions(votes: Array, smoothing: float, costs: Array | None) -> tuple[Array, Array]:
    """Each row's class and probabilities. Smoothing gives every class the same, so their order stays."""
    shares = (1 - smoothing) * votes + smoothing / votes.shape[1]
    return decide(votes if costs is None else shares, costs), shares  # a vote marks a tie's winner in its last bit
