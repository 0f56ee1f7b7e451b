"""Saving indexes and models without pickle. docs/files.md describes the format."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from safetensors import SafetensorError
from safetensors import safe_open as open_tensors
from safetensors.numpy import save_file

import vicinal
from vicinal.inputs import is_sparse
from vicinal.runtime.pointers import Array

FORMAT_VERSION = 1
Class = TypeVar("Class", bound=type)
_SAVABLE: dict[str, type] = {}


def savable(kind: Class) -> Class:
    """Lets files hold a class that the package does not export. Its name and attributes become part of the format."""
    _SAVABLE[kind.__name__] = kind
    return kind


def _class_named(name: str) -> Any:
    if name in vicinal.__all__:
        return getattr(vicinal, name)
    for public in vicinal.__all__:
        if name not in _SAVABLE:
            getattr(vicinal, public)  # importing its module registers the classes there
    return _SAVABLE.get(name)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` only if all goes well."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only")
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        draft.touch()
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror}") from None
    try:
        if target.exists():
            shutil.copymode(target, draft)
        mode = draft.stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)  # a writer may have made the file anew
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _encode(value: Any, arrays: dict[str, Array], in_model: bool = False) -> Any:
    """A value as JSON. All but the plainest become `[kind, ...]`, and numeric arrays move to `arrays`."""

    def each(values: Any) -> list[Any]:
        return [_encode(item, arrays, in_model) for item in values]

    if in_model and hasattr(value, "to_numpy"):  # an option such as `frame.cov()`, whose labels no model reads
        value = value.to_numpy()
    if isinstance(value, np.generic):
        return ["scalar", _encode(np.asarray(value), arrays)]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if type(value) in (list, tuple):
        return [type(value).__name__, each(value)]
    if isinstance(value, dict):
        return ["dict", each(value), each(value.values())]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OU":
        return ["items", value.dtype.kind, value.shape, each(value.ravel().tolist())]
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufmM" and value.itemsize <= 8:
        flat, name = np.ravel(value.astype(value.dtype.newbyteorder("="), copy=False)), str(len(arrays))
        arrays[name] = flat.view(np.int64) if flat.dtype.kind in "mM" else flat
        return ["array", flat.dtype.name, value.shape, name]
    if is_sparse(value):
        rows = value.tocsr()
        return ["sparse", rows.shape, each([rows.data, rows.indices, rows.indptr])]
    if type(value).__module__.startswith("vicinal.") and _class_named(type(value).__name__) is type(value):
        state = value.__getstate__() if isinstance(value, vicinal.Index) else vars(value)
        return ["object", type(value).__name__, _encode(state, arrays, in_model=True)]
    raise ValueError(f"Cannot save {value!r:.60}: files hold only data, never functions or other libraries' objects")


def _decode(value: Any, arrays: dict[str, Array], device: str) -> Any:
    def each(values: Any) -> list[Any]:
        return [_decode(item, arrays, device) for item in values]

    match value:
        case ["scalar", array]:
            return _decode(array, arrays, device)[()]
        case ["list" | "tuple" as kind, items]:
            return each(items) if kind == "list" else tuple(each(items))
        case ["dict", keys, items]:
            return dict(zip(each(keys), each(items), strict=True))
        case ["items", "O" | "U" as kind, shape, items]:
            return np.fromiter(each(items), object).astype(kind).reshape(shape)
        case ["array", dtype, shape, name]:
            return arrays[name].view(dtype).reshape(shape)
        case ["sparse", shape, parts]:
            from scipy.sparse import csr_array

            rows = csr_array(tuple(each(parts)), tuple(shape))
            rows.check_format()
            return rows
        case ["object", name, encoded] if isinstance(kind := _class_named(name), type):
            restored: Any = object.__new__(kind)
            state = _decode(encoded, arrays, device)
            if "device" in state:
                state["device"] = device
                if device != "cpu" and "algorithm" in state:
                    state["algorithm"] = "brute"  # a tree may have been chosen, but only the scan runs on a device
            restored.__setstate__(state) if isinstance(restored, vicinal.Index) else vars(restored).update(state)
            return restored
        case list():
            raise ValueError(f"it holds something unknown: {value!r:.60}")
    return value


def _checksum(arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.size}\n".encode())
        digest.update(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an index, an estimator or a table model to a file. An old file there is replaced only on success.

    The file holds the training rows, so treat it as you would the data.

    Parameters
    ----------
    model : Index, estimator or table model
        It may not hold a Python function, such as a custom metric.
    path : str or path
    """
    arrays: dict[str, Array] = {}
    arrays["contents"] = np.frombuffer(json.dumps(_encode(model, arrays)).encode(), np.uint8)
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, {"format": "vicinal", "version": str(FORMAT_VERSION), "sha256": _checksum(arrays)})
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error


def _read(path: str | os.PathLike[str]) -> dict[str, Array]:
    with open_tensors(path, "numpy") as file:
        header = file.metadata() or {}
        if header.get("format") != "vicinal":
            raise ValueError("it is not a Vicinal file")
        if int(header["version"]) > FORMAT_VERSION:
            raise ValueError(f"its format, version {header['version']}, is newer than this Vicinal. Upgrade Vicinal")
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    if header["version"] != str(FORMAT_VERSION) or header["sha256"] != _checksum(arrays):
        raise ValueError("its checksum does not match, so it has been altered or damaged")
    return arrays


def load(path: str | os.PathLike[str], *, device: str = "cpu") -> Any:
    """Read what `save` wrote. No code in a file is ever run.

    Parameters
    ----------
    path : str or path
    device : str, default="cpu"
        Where to search, as for `Index`. The device in use when the file was saved plays no part.

    Raises
    ------
    ValueError
        If the file is truncated, altered, of a newer format, or not Vicinal's.
    """
    Path(path).open("rb").close()  # gives the usual errors for a file that cannot be opened
    try:
        arrays = _read(path)
        return _decode(json.loads(arrays["contents"].tobytes()), arrays, device)
    except SafetensorError as error:
        raise ValueError(f"Cannot load {path}: it is truncated, damaged or not a Vicinal file ({error})") from error
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"Cannot load {path}: it is damaged ({error!r})") from error
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from error
