"""Hatchling, with what it takes to compile kernels. Its own settings would make an editable install fetch that too."""

import os
import sysconfig
import tomllib
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from hatchling import build
from hatchling.build import *  # noqa: F403
from packaging.requirements import Requirement

FOR_THE_JOBS = {"filelock", "joblib", "lazy-loader", "numba", "psutil", "scikit-learn", "scipy", "threadpoolctl"}


def _installed_version(name: str) -> str | None:
    """In the environment that pip is installing into. A build runs on its Python, though with its packages hidden."""
    found = distributions(name=name, path=[sysconfig.get_path("platlib")])
    return next((each.version for each in found), None)


def _same_compiler(numba: Requirement) -> list[str]:
    """Kernels load only under the Numba that compiled them. pip keeps one that suits, but builds with the newest."""
    versions = {name: _installed_version(name) or "" for name in ("numba", "llvmlite")}
    are_releases = all(version.replace(".", "").isdecimal() for version in versions.values())  # so pip can fetch them
    is_kept = are_releases and versions["numba"] in numba.specifier
    return [f"{name}=={version}" for name, version in versions.items()] if is_kept else []


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:  # type: ignore[no-redef]
    own = build.get_requires_for_build_wheel(config_settings)
    if os.environ.get("VICINAL_TIERS") == "none":
        return own
    listed = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    needed = {each.name: each for each in map(Requirement, listed) if each.name in FOR_THE_JOBS}
    return [*own, *map(str, needed.values()), *_same_compiler(needed["numba"])]
