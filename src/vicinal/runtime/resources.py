"""Refusing results that cannot fit, before the system starts to swap or kills the process."""

import contextlib
from pathlib import Path

ALWAYS_FITS = 2**26
CGROUP = Path("/sys/fs/cgroup")


def _available_bytes() -> int:
    import psutil  # slow to import, and small results never ask

    available = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):  # psutil does not see a container's limit
        limit = int((CGROUP / "memory.max").read_text())
        available = min(available, limit - psutil.Process().memory_info().rss)
    return available


def require_memory(size: int, things: str, count: int, advice: str) -> None:
    if size > ALWAYS_FITS and size > (available := _available_bytes()):
        raise MemoryError(
            f"{count:,} {things} need {size / 1e9:,.1f} GB, but {available / 1e9:,.1f} GB are available. {advice}"
        )
