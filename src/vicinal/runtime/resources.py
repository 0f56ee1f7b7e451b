"""Refusing results that cannot fit, before the system starts to swap or kills the process."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

lazy import psutil

ALWAYS_FITS = 2**26
CGROUP = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


class _Layout(NamedTuple):
    """What a version of Linux's control groups calls things."""

    controller: str  # in OWN_CGROUPS, and the folder under CGROUP
    limit: str
    usage: str
    reclaimable: tuple[str, ...]  # in memory.stat: cached and mapped pages of files, which give way on demand


LAYOUTS = (
    _Layout("", "memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")),
    _Layout("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")),
)


def _group_folders(layout: _Layout) -> Iterator[Path]:
    """This process's control group and all those above it, as each may set a limit."""
    mount = CGROUP / layout.controller
    yield mount
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if layout.controller in controllers.split(","):
            names = path.strip("/").split("/")
            # A container may be told the host's path, and be shown only the end of it.
            while names and not mount.joinpath(*names).is_dir():
                names.pop(0)
            yield from (mount.joinpath(*names[: depth + 1]) for depth in range(len(names)))


def _headroom(folder: Path, layout: _Layout) -> int:
    limit = int((folder / layout.limit).read_text())
    usage = int((folder / layout.usage).read_text())
    lines = (folder / "memory.stat").read_text().splitlines()
    counts = {name: int(count) for name, count in map(str.split, lines)}
    limit = min(limit, counts.get("hierarchical_memory_limit", limit))  # of groups above those that are shown
    return limit - usage + sum(counts.get(name, 0) for name in layout.reclaimable)


def available_bytes() -> int:
    available = int(psutil.virtual_memory().available)  # which takes no account of a container's limit
    for layout in LAYOUTS if OWN_CGROUPS.exists() else ():
        for folder in _group_folders(layout):
            with suppress(OSError, ValueError):  # no such group, or a limit of "max"
                available = min(available, _headroom(folder, layout))
    return max(available, 0)


def _in_words(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e8 else f"{size / 1e6:.0f} MB"


def require_memory(size: int, things: str, count: int, advice: str) -> None:
    if size <= ALWAYS_FITS:
        return
    available = available_bytes()
    if size > available:
        raise MemoryError(
            f"{count:,} {things} need {_in_words(size)}, but {_in_words(available)} are available. {advice}"
        )


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For making very many objects, which the cycle collector would go over again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
