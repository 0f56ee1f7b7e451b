"""What a saved field may hold.

Sizes have names, such as "rows". The first field that shows a size sets it, and the object's other fields must agree.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vicinal.index import Index

Sizes = dict[str, int]
Check = Callable[[Any, Sizes], bool]


class Field(NamedTuple):
    attribute: str
    check: Check
    required: bool = True


def _has_shape(shape: tuple[int, ...], names: tuple[str, ...], sizes: Sizes) -> bool:
    if len(shape) != len(names):
        return False
    return all(sizes.setdefault(name, size) == size for name, size in zip(names, shape, strict=True))


def anything(_value: Any, _sizes: Sizes) -> bool:
    """For values that no kernel reads, and from which no array takes its size."""
    return True


def of_type(*kinds: type) -> Check:
    return lambda value, _: isinstance(value, kinds)


def number(value: Any, _sizes: Sizes) -> bool:
    return isinstance(value, int | float | np.integer | np.floating)


def size(name: str) -> Check:
    return lambda value, sizes: isinstance(value, int | np.integer) and _has_shape((int(value),), (name,), sizes)


def array(*names: str, dtype: Any = np.generic) -> Check:
    def check(value: Any, sizes: Sizes) -> bool:
        is_array = isinstance(value, np.ndarray) and np.issubdtype(value.dtype, dtype)
        return is_array and _has_shape(value.shape, names, sizes)

    return check


def floats(*names: str) -> Check:
    return array(*names, dtype=np.float64)


def integers(*names: str) -> Check:
    return array(*names, dtype=np.int64)


def index(rows: str, columns: str) -> Check:
    return lambda value, sizes: isinstance(value, Index) and _has_shape(value.shape, (rows, columns), sizes)


def either(*checks: Check) -> Check:
    return lambda value, sizes: any(check(value, sizes) for check in checks)


def optional(check: Check) -> Check:
    return either(of_type(type(None)), check)


def each(check: Check, name: str | None = None) -> Check:
    """A list or tuple, whose length is the size `name`."""

    def check_items(value: Any, sizes: Sizes) -> bool:
        if not isinstance(value, list | tuple) or (name and not _has_shape((len(value),), (name,), sizes)):
            return False
        return all(check(item, sizes) for item in value)

    return check_items


def having(**checks: Check) -> Check:
    """An object whose attributes must agree with its owner's sizes."""

    def check_attributes(value: Any, sizes: Sizes) -> bool:
        return all(hasattr(value, name) and check(getattr(value, name), sizes) for name, check in checks.items())

    return check_attributes
