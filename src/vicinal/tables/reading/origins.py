"""Which files a frame came from, so that writing it never replaces one of them."""

import os
import weakref
from pathlib import Path
from typing import Any

import polars as pl

_ORIGINS: dict[int, list[Path]] = {}  # by the identity of a frame, which cannot be hashed


def made_from(frame: pl.DataFrame, *sources: Any) -> pl.DataFrame:
    """Remember which of its sources are paths, for as long as the frame lives."""
    _ORIGINS[id(frame)] = [Path(each).resolve() for each in sources if isinstance(each, str | os.PathLike)]
    weakref.finalize(frame, _ORIGINS.pop, id(frame), None)
    return frame


def refuse_to_replace_origin(frame: pl.DataFrame, output: Path) -> pl.DataFrame:
    origins = _ORIGINS.get(id(frame), [])
    if output.exists() and any(each.exists() and output.samefile(each) for each in origins):
        raise ValueError(f"Cannot write {output}: it is also an input")
    return frame
