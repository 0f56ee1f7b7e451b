"""Filling the cache with the kernels of some jobs, for this processor or for every instruction tier."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

from vicinal.precompile.jobs import Job
from vicinal.precompile.processes import in_processes
from vicinal.runtime.cache import user_folder
from vicinal.runtime.jit import KERNELS
from vicinal.runtime.target import TIER, TIERS, settings_for


class Variant(NamedTuple):
    """A kernel, with the types of its arguments. They must be the same on every tier."""

    module: str
    name: str
    signature: tuple[Any, ...]


def variants_in_use() -> list[Variant]:
    """All that this process has loaded or compiled."""
    return [Variant(each.__module__, each.__name__, signature) for each in KERNELS for signature in each.signatures]


def _compile(variant: Variant) -> None:
    kernel = getattr(import_module(variant.module), variant.name)
    kernel.compile(variant.signature)
    if not kernel.is_stored(variant.signature):
        raise OSError(f"Cannot keep kernels in {user_folder()}. Set NUMBA_CACHE_DIR to a folder that can be written")


def _run(job: Job) -> list[Variant]:
    job()
    variants = variants_in_use()
    for variant in variants:
        _compile(variant)  # only to check that it was stored
    return variants


def compile_jobs(jobs: Sequence[Job], all_tiers: bool) -> None:
    """Runs the jobs. For other tiers their kernels are only compiled, as this processor may be unable to run them."""
    used = in_processes(_run, jobs, {})
    variants = list(dict.fromkeys(variant for some in used for variant in some))
    for tier in TIERS:
        if all_tiers and tier != TIER:
            in_processes(_compile, variants, settings_for(tier))
