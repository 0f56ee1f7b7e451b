"""Compiles the common kernels into a wheel: for this processor, unless VICINAL_TIERS is "all" or "none"."""

import os
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SCRIPT = """
import sys
sys.path.insert(0, "src")
from vicinal.precompile.jobs import common_jobs
from vicinal.precompile.tiers import compile_jobs
compile_jobs(common_jobs(), all_tiers={all_tiers})
"""
FAILED = "Vicinal's kernels could not be compiled now, so each will be on first use. `vicinal compile` tries again."


def _warn(message: str) -> None:
    print(message, file=sys.stderr)
    if not sys.stderr.isatty():  # installers hide the output of a build that succeeds
        with suppress(OSError), open("CONOUT$" if os.name == "nt" else "/dev/tty", "w") as terminal:
            print(f"\n{message}", file=terminal)


class KernelsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._cache = TemporaryDirectory()  # lasts until the wheel is written
        tiers = os.environ.get("VICINAL_TIERS", "")
        if tiers not in ("", "all", "none"):
            raise ValueError(f"VICINAL_TIERS must be all, none or unset, not {tiers!r}")
        if version == "editable" or tiers == "none":  # any edit would outdate the kernels
            return
        all_tiers = tiers == "all"
        command = [sys.executable, "-B", "-c", SCRIPT.format(all_tiers=all_tiers)]
        settings = os.environ | {"NUMBA_CACHE_DIR": self._cache.name}
        # An install works without kernels. A wheel that is made to be handed out must have them.
        if subprocess.run(command, cwd=self.root, env=settings, check=all_tiers).returncode:
            _warn(FAILED)
            return
        for path in sorted(Path(self._cache.name).glob("vicinal/*/*")):
            if path.suffix != ".lock":
                build_data["force_include"][str(path)] = f"vicinal/compiled/{path.parent.name}/{path.name}"
        build_data["pure_python"] = False
        build_data["infer_tag"] = True
        if all_tiers:  # it is installed elsewhere, and later
            build_data["dependencies"] += [f"{name}=={metadata.version(name)}" for name in ("numba", "llvmlite")]

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._cache.cleanup()
