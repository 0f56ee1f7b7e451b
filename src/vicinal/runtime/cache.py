"""Where compiled kernels are kept: inside the package if they were shipped with it, and otherwise in the user's cache.

Numba's own cache misses edits to callees in other files, raises where no folder is writable, and shares an index file
between processes without a lock. This one keys on all source that a kernel can reach, and keeps one file for each
kernel.
"""

import hashlib
import os
import pickle
import platform
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir
lazy from filelock import FileLock

from vicinal.runtime.files import replacing
from vicinal.runtime.notice import announce_compiling
from vicinal.runtime.target import CHECK_BOUNDS, TIER

PACKAGE = Path(__file__).parent.parent
SHIPPED = PACKAGE / "compiled"
SHARED_CODE = "runtime", "metrics", "search"  # kernels elsewhere call only into these folders and their own file
STALE_SECONDS = 30 * 86_400  # since a folder was last used
LONGEST_WAIT = 60  # seconds for another process's compilation, in case that process has been suspended
CHECKSUM_BYTES = 32


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size
    return None


def _read_sources() -> tuple[dict[Path, Any], str]:
    """The files that kernels are made from, each with its stamp, and a digest of them and of the toolchain.

    NumPy's version is left out: kernels reach arrays only through Numba's own helpers.
    """
    python = sys.implementation.cache_tag, sys.platform, platform.machine()
    compiler = numba.__version__, llvmlite.__version__, numba.config.OPT, CHECK_BOUNDS
    digest = hashlib.sha256(repr((python, compiler)).encode())
    stamps = {}
    for path in sorted(PACKAGE.rglob("*.py")):
        stamp = _stamp(path)
        source = path.read_bytes()
        if path.parts[len(PACKAGE.parts)] in SHARED_CODE or b"vicinal.runtime.jit" in source:
            stamps[path] = stamp
            digest.update(source)
    return stamps, digest.hexdigest()[:20]


# Read on import, since an upgrade may replace the files under a running process.
_STAMPS, _DIGEST = _read_sources()
FOLDER_NAME = f"{TIER.name}-{_DIGEST}"


def shipped_folder() -> Path:
    return SHIPPED / FOLDER_NAME


def user_folder() -> Path:
    return Path(numba.config.CACHE_DIR or user_cache_dir(), "vicinal", FOLDER_NAME)


def kernel_count(folder: Path) -> int:
    return sum("." not in path.name for path in folder.glob("*"))  # locks and drafts have a dot


def _modules_of(kind: Any) -> Iterator[str]:
    """Those that define the records within a type."""
    if hasattr(kind, "instance_class"):
        yield kind.instance_class.__module__
    for member in kind if isinstance(kind, tuple | numba.types.BaseTuple) else ():
        yield from _modules_of(member)


@cache
def _mark_as_used() -> None:
    with suppress(OSError):
        os.utime(user_folder())


@cache
def _prune() -> None:
    with suppress(OSError):
        for folder in user_folder().parent.iterdir():
            if folder != user_folder() and time.time() - folder.stat().st_mtime > STALE_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    payload = stored[CHECKSUM_BYTES:]
    return payload if hashlib.sha256(payload).digest() == stored[:CHECKSUM_BYTES] else None


class KernelCache(NullCache):
    """Stands in for a Numba dispatcher's cache. A file that cannot be read or written only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._locks = ExitStack()

    def _file_name(self, signature: Any) -> str | None:
        """None if the digest does not vouch for the code in this process."""
        modules = [self._function.__module__, *_modules_of(signature)]
        is_own = all(module.startswith("vicinal.") for module in modules)
        has_sources = bool(_STAMPS)  # a frozen or zipped program has none
        if not (is_own and has_sources) or any(_stamp(path) != stamp for path, stamp in _STAMPS.items()):
            return None
        digest = hashlib.sha256(f"{signature} {modules}".encode()).hexdigest()
        return f"{self._function.__name__.strip('_')}-{digest[:20]}"

    def holds(self, signature: Any) -> bool:
        name = self._file_name(signature)
        return name is not None and any((folder / name).exists() for folder in (shipped_folder(), user_folder()))

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Surrounds loading, or compiling and saving."""
        with self._locks:
            yield

    def _wait_for_others(self, path: Path) -> None:
        """Until the turn ends, no other process compiles this kernel. The system frees a killed process's lock."""
        with suppress(OSError):  # a timeout is one
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = path.with_suffix(".lock")
            self._locks.enter_context(FileLock(lock, LONGEST_WAIT))
            self._locks.callback(_remove, lock)

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature)
        payload = name and (_read(shipped_folder() / name) or _read(user_folder() / name))
        _mark_as_used()
        if not payload:
            announce_compiling(user_folder())
        if name and not payload:
            self._wait_for_others(user_folder() / name)
            payload = _read(user_folder() / name)
        return CompileResult._rebuild(context, *pickle.loads(payload), ()) if payload else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name = self._file_name(signature)
        if name is None or compiled.library.has_dynamic_globals:  # addresses of this process
            return
        # Less the Python environments of its callees, which use no Python objects.
        payload = dumps(compiled._replace(type_annotation="")._reduce()[:-1])
        with suppress(OSError), replacing(user_folder() / name) as draft:
            draft.write_bytes(hashlib.sha256(payload).digest() + payload)
        _prune()


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
