"""Turning class labels into numbers."""

import numpy as np
from sklearn.utils.multiclass import check_classification_targets

from vicinal.runtime.arrays import Array


def numbered_classes(labels: Array) -> tuple[Array, Array]:
    """The sorted classes of one output, and each row's position among them."""
    if labels.dtype == object:
        values = labels.tolist()
        if all(isinstance(value, str) for value in values):  # hashing text is many times quicker than sorting it
            positions = {name: position for position, name in enumerate(sorted(set(values)))}
            return np.array([*positions], object), np.fromiter(map(positions.get, values), np.int64, len(values))
        if missing := [row for row, value in enumerate(values) if value is None]:
            raise ValueError(f"y must not have missing labels, but row {missing[0]} is None")
    if labels.dtype.kind not in "iubU":
        check_classification_targets(labels)
    classes = np.unique(labels)
    return classes, np.searchsorted(classes, labels)
