"""Values as JSON. All but the plainest become `[kind, ...]`, and numeric arrays move out to tensors."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from vicinal.index.validation import is_sparse
from vicinal.persistence.states import STATES, Saved, tag_of
from vicinal.runtime.arrays import Array

# NumPy pads every string of an array to the longest. Past this many times the text itself, that is refused.
MOST_PADDING = 1000
ALWAYS_SMALL = 2**22  # characters


def encode(value: Any, tensors: dict[str, Array], in_model: bool = False) -> Any:
    def each(values: Any) -> list[Any]:
        return [encode(item, tensors, in_model) for item in values]

    if in_model and hasattr(value, "to_numpy"):  # an option such as `frame.cov()`, whose labels no model reads
        value = value.to_numpy()
    if isinstance(value, np.generic):
        return ["scalar", encode(np.asarray(value), tensors)]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return [type(value).__name__, each(value)]
    if isinstance(value, dict):
        return ["dict", each(value), each(value.values())]
    if isinstance(value, np.ndarray) and value.dtype.kind == "O":
        return ["items", "O", value.shape, each(value.ravel().tolist())]
    if isinstance(value, np.ndarray) and (value.dtype.kind in "SU" or _is_numeric(value.dtype)):
        flat = np.ravel(value.astype(value.dtype.newbyteorder("="), copy=False))
        name = str(len(tensors))
        tensors[name] = flat.view({"m": "i8", "M": "i8", "S": "u1", "U": "u4"}.get(flat.dtype.kind, flat.dtype))
        return ["array", flat.dtype.str[1:], value.shape, name]
    if is_sparse(value):
        rows = value.tocsr()
        return ["sparse", rows.shape, each([rows.data, rows.indices, rows.indptr])]
    if tag := tag_of(value):
        return ["object", tag, encode(STATES[tag].read(value), tensors, in_model=True)]
    raise ValueError(f"Cannot save {value!r:.60}: files hold only data, never functions or other libraries' objects")


def _is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biufmM" and dtype.itemsize <= 8


def decode(value: Any, tensors: dict[str, Array], restore: Callable[[str, Saved], Any]) -> Any:
    """Each tensor is used once, so that what is made is in proportion to the file."""

    def each(values: Any) -> list[Any]:
        return [decode(item, tensors, restore) for item in values]

    match value:
        case ["scalar", array]:
            return decode(array, tensors, restore)[()]
        case ["list", items]:
            return each(items)
        case ["tuple", items]:
            return tuple(each(items))
        case ["dict", keys, items]:
            return dict(zip(each(keys), each(items), strict=True))
        case ["items", "O", shape, items]:
            return _shaped(np.fromiter(each(items), object), shape)
        case ["items", "U", shape, items]:
            return _shaped(_strings(items), shape)
        case ["array", str(dtype), shape, name] if np.dtype(dtype).kind in "biufmMSU":
            return _shaped(tensors.pop(name).view(dtype), shape)
        case ["sparse", shape, parts]:
            rows = csr_array(tuple(each(parts)), tuple(shape))
            rows.check_format()
            return rows
        case ["object", str(tag), saved]:
            return restore(tag, decode(saved, tensors, restore))
        case list() | dict():
            raise ValueError(f"it holds something unknown: {value!r:.60}")
    return value


def _shaped(values: Array, shape: list[int]) -> Array:
    if not values.size and max(shape) > ALWAYS_SMALL:
        raise ValueError(f"it holds an empty array of shape {shape}")
    return values.reshape(shape)


def _strings(items: list[str]) -> Array:
    lengths = [len(item) for item in items]
    if len(items) * max(lengths, default=0) > max(ALWAYS_SMALL, MOST_PADDING * sum(lengths)):
        raise ValueError("it holds an array of strings that would be almost all padding")
    return np.array(items, str)
