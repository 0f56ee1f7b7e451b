"""The `compile` command."""

from rich.console import Console

from vicinal.metrics.names import canonical_name
from vicinal.precompile.jobs import COMMON_DTYPES, COMMON_METRICS, common_jobs, search_jobs
from vicinal.precompile.tiers import compile_jobs
from vicinal.runtime.cache import kernel_count, shipped_folder, user_folder
from vicinal.runtime.target import TIER, TIERS


def compile_and_report(metrics: list[str], dtypes: list[str], all_tiers: bool) -> None:
    is_everything = not (metrics or dtypes)
    metrics = [canonical_name(metric) for metric in metrics or COMMON_METRICS]
    dtypes = dtypes or list(COMMON_DTYPES)
    jobs = common_jobs() if is_everything else [job for metric in metrics for job in search_jobs(metric, dtypes)]
    before = kernel_count(user_folder())
    with Console(stderr=True).status("Compiling"):
        compile_jobs(jobs, all_tiers)
    cached = kernel_count(user_folder())
    print(f"Ready: {', '.join(metrics)} on {', '.join(dtypes)}" + ", the estimators and the commands" * is_everything)
    print(f"Tiers: {', '.join(tier.name for tier in (TIERS if all_tiers else [TIER]))}")
    print(f"Kernels that came with the package: {kernel_count(shipped_folder())}")
    print(f"Kernels in {user_folder()}: {cached}, of which {cached - before} are new")
