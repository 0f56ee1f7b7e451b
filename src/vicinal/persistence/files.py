"""`save` and `load`: the container and its checksum."""

import hashlib
import json
import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors import safe_open as open_tensors
from safetensors.numpy import save_file

from vicinal.index import Index
from vicinal.index.validation import is_sparse
from vicinal.metrics.names import needs_estimate
from vicinal.persistence.arrangements import arrangement_of, search_from
from vicinal.persistence.states import STATES, Saved
from vicinal.persistence.upgrades import restore_version_1
from vicinal.persistence.values import decode, encode
from vicinal.runtime.arrays import Array
from vicinal.runtime.files import replacing

VERSION = 2
LENGTH_BYTES = 8  # at the start of a file, which give the length of its header
DTYPE_KINDS = {"F": "f", "I": "i", "U": "u"}


def _restore(tag: str, saved: Saved, device: str) -> Any:
    if tag not in STATES:
        raise ValueError(f"it holds something unknown: {tag!r:.60}")
    return STATES[tag].restore(saved, device)


READERS = {"1": restore_version_1, "2": _restore}


def checksum(tensors: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype.name} {tensor.size}\n".encode())
        digest.update(tensor.astype(tensor.dtype.newbyteorder("<"), copy=False).data)
    return digest.hexdigest()


def _as_tensor(contents: Any) -> Array:
    return np.frombuffer(json.dumps(contents).encode(), np.uint8)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an index, an estimator or a table model to a file. An old file there is replaced only on success.

    The file holds the training rows, so treat it as you would the data.

    Parameters
    ----------
    model : Index, estimator or table model
        It may not hold a Python function, such as a custom metric.
    path : str or path
    """
    tensors: dict[str, Array] = {}
    if type(model) is Index:
        state = STATES["index"].read(model)
        contents = ["object", "index", encode(state, tensors, in_model=True)]
        tensors["arrangement"] = _as_tensor(encode(arrangement_of(model, state), tensors))
    else:
        contents = encode(model, tensors)
    tensors["contents"] = _as_tensor(contents)
    header = {"format": "vicinal", "version": str(VERSION), "sha256": checksum(tensors)}
    with replacing(path) as draft:
        try:
            save_file(tensors, draft, header)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error


def _header(file: Any) -> dict[str, str]:
    header: dict[str, str] = file.metadata() or {}
    if header.get("format") != "vicinal":
        raise ValueError("it is not a Vicinal file")
    if int(header["version"]) > VERSION:
        raise ValueError(f"its format, version {header['version']}, is newer than this Vicinal. Upgrade Vicinal")
    return header


def _read(path: str | os.PathLike[str], device: str) -> Any:
    with open_tensors(path, "numpy") as file:
        header = _header(file)
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    if header["sha256"] != checksum(tensors):
        raise ValueError("its checksum does not match, so it has been altered or damaged")
    contents = json.loads(tensors.pop("contents").tobytes())
    return decode(contents, tensors, partial(READERS[header["version"]], device=device))


def _mapped_tensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """safetensors gives only copies of NumPy arrays."""
    whole = np.memmap(path, np.uint8, "r")
    start = LENGTH_BYTES + int.from_bytes(whole[:LENGTH_BYTES], "little")
    entries = json.loads(whole[LENGTH_BYTES:start].tobytes())
    del entries["__metadata__"]
    tensors = {}
    for name, entry in entries.items():
        kind = entry["dtype"]
        dtype = "?" if kind == "BOOL" else f"<{DTYPE_KINDS[kind[0]]}{int(kind[1:]) // 8}"
        tensors[name] = np.asarray(whole[start:][slice(*entry["data_offsets"])]).view(dtype)
    return tensors


def _map(path: str | os.PathLike[str]) -> Index | None:
    """None unless the file holds an index of dense rows that can be searched where they lie."""
    with open_tensors(path, "numpy") as file:
        _header(file)
    tensors = _mapped_tensors(path)
    if "arrangement" not in tensors:
        return None
    restore = partial(_restore, device="cpu")
    state = decode(json.loads(tensors.pop("contents").tobytes())[2], tensors, restore) | {"device": "cpu"}
    if is_sparse(state["X"]) or not state["X"].shape[0] or needs_estimate(state["metric"], state["metric_params"]):
        return None
    if state["memory_limit"] is not None:
        return STATES["index"].restore(state, "cpu")
    saved = decode(json.loads(tensors.pop("arrangement").tobytes()), tensors, restore)
    return Index._mapped(state, partial(search_from, saved))


def load(path: str | os.PathLike[str], *, device: str = "cpu", mmap: bool = False) -> Any:
    """Read what `save` wrote, in this release or an earlier one. No code in a file is ever run.

    Parameters
    ----------
    path : str or path
    device : str, default="cpu"
        Where to search, as for `Index`. The device in use when the file was saved plays no part.
    mmap : bool, default=False
        Search an `Index` of dense rows in the file itself, on the CPU. It opens at once, and processes share its pages.
        The file's structure is checked, but not its checksum. Anything else is read as usual.

    Raises
    ------
    ValueError
        If the file is truncated, altered, of a newer format, or not Vicinal's.
    """
    Path(path).open("rb").close()  # gives the usual errors for a file that cannot be opened
    try:
        mapped = _map(path) if mmap and device == "cpu" else None
        return _read(path, device) if mapped is None else mapped
    except SafetensorError as error:
        raise ValueError(f"Cannot load {path}: it is truncated, damaged or not a Vicinal file ({error})") from error
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"Cannot load {path}: it is damaged ({error!r})") from error
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from error
