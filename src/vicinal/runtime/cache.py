"""A disk cache for compiled kernels.

Numba's own cache misses edits to callees in other files, raises where no folder is writable, and shares an index file
between processes without a lock. This one keys on all source that a kernel can reach and keeps one file per kernel,
renamed into place, so there is nothing to lock.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from vicinal.runtime.target import CHECK_BOUNDS, MACHINE

PACKAGE = Path(__file__).parent.parent
SHARED_CODE = "runtime", "metrics", "search"  # a kernel may call into these folders, and into its own


@cache
def _folder(home: Path) -> Path:
    toolchain = sys.version, numba.__version__, llvmlite.__version__, MACHINE, CHECK_BOUNDS
    digest = hashlib.sha256(repr(toolchain).encode())
    for source in sorted(
        {*home.glob("*.py"), *(path for name in SHARED_CODE for path in (PACKAGE / name).rglob("*.py"))}
    ):
        digest.update(source.read_bytes())
    return Path(numba.config.CACHE_DIR or user_cache_dir(), "vicinal", digest.hexdigest()[:20])


class KernelCache(NullCache):
    """Stands in for a Numba dispatcher's cache. A file that cannot be read or written only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._home = Path(function.__code__.co_filename).parent

    def _path(self, signature: Any) -> Path:
        return _folder(self._home) / f"{self._name}-{hashlib.sha256(str(signature).encode()).hexdigest()[:20]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored = self._path(signature).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:32], stored[32:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses of this process
            return
        path, payload = self._path(signature), dumps(compiled._reduce())
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(hashlib.sha256(payload).digest() + payload)
            os.replace(file.name, path)
