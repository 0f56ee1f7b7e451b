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

from vicinal.persistence.states import STATES, Saved
from vicinal.persistence.upgrades import restore_version_1
from vicinal.persistence.values import decode, encode
from vicinal.runtime.arrays import Array
from vicinal.runtime.files import replacing

VERSION = 2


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
    contents = json.dumps(encode(model, tensors))
    tensors["contents"] = np.frombuffer(contents.encode(), np.uint8)
    header = {"format": "vicinal", "version": str(VERSION), "sha256": checksum(tensors)}
    with replacing(path) as draft:
        try:
            save_file(tensors, draft, header)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error


def _read(path: str | os.PathLike[str]) -> tuple[str, dict[str, Array]]:
    """The file's version and tensors."""
    with open_tensors(path, "numpy") as file:
        header = file.metadata() or {}
        if header.get("format") != "vicinal":
            raise ValueError("it is not a Vicinal file")
        if int(header["version"]) > VERSION:
            raise ValueError(f"its format, version {header['version']}, is newer than this Vicinal. Upgrade Vicinal")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    if header["sha256"] != checksum(tensors):
        raise ValueError("its checksum does not match, so it has been altered or damaged")
    return header["version"], tensors


def load(path: str | os.PathLike[str], *, device: str = "cpu") -> Any:
    """Read what `save` wrote, in this release or an earlier one. No code in a file is ever run.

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
        version, tensors = _read(path)
        contents = json.loads(tensors.pop("contents").tobytes())
        return decode(contents, tensors, partial(READERS[version], device=device))
    except SafetensorError as error:
        raise ValueError(f"Cannot load {path}: it is truncated, damaged or not a Vicinal file ({error})") from error
    except (LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"Cannot load {path}: it is damaged ({error!r})") from error
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}") from error
