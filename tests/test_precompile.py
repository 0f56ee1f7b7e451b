"""Kernels that are compiled ahead: into a wheel, or by `vicinal compile`."""

import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from importlib import metadata

import numpy as np
import pytest
from conftest import ROOT
from test_kernel_cache import CALL
from typer.testing import CliRunner

import vicinal
from vicinal.cli import app
from vicinal.index import plan
from vicinal.precompile.jobs import DTYPES, _rows_for
from vicinal.runtime.target import TIER, TIERS, settings_for
from vicinal.search.direct import DirectSearch

ONE_SMALL_JOB = f"""
def job():
    exec({CALL!r})

def common_jobs():
    return [job]
"""
KILLED_JOB = """
def job():
    import os
    os._exit(9)

def common_jobs():
    return [job]
"""


def test_common_jobs_use_only_shipped_kernels(run_python):
    never_used = run_python("import everyday; print(*everyday.check())").split()
    rare = "vicinal.search.scan.gpu.", "vicinal.search.blocks._centre"  # the latter is for correlation
    assert [name for name in never_used if not name.startswith(rare)] == []


@pytest.fixture
def project(tmp_path):
    """A copy of the project that has other common jobs."""

    def copy(jobs):
        for name in "src", "build_hooks":
            shutil.copytree(ROOT / name, tmp_path / "project" / name)
        for name in "pyproject.toml", "README.md", "LICENSE":
            shutil.copy(ROOT / name, tmp_path / "project")
        with (tmp_path / "project/src/vicinal/precompile/jobs.py").open("a") as file:
            file.write(jobs)
        return tmp_path / "project"

    return copy


def build(project, hook="build_wheel", tiers=""):
    """As an installer calls the backend. Returns the wheel, if there is one, and what was said."""
    script = f"import backend; backend.{hook}('dist')"
    settings = os.environ | {"PYTHONPATH": "build_hooks", "VICINAL_TIERS": tiers}
    options = {"capture_output": True, "text": True, "start_new_session": True}  # so with no terminal to write to
    done = subprocess.run([sys.executable, "-c", script], cwd=project, env=settings, **options)
    wheels = list(project.glob("dist/*.whl"))
    assert len(wheels) == (done.returncode == 0), done.stderr
    return (wheels[0] if wheels else None), done.stderr


def test_a_wheel_for_all_tiers_serves_each_with_an_empty_cache(project, run_python, tmp_path):
    some_tiers = "from vicinal.runtime.target import TIERS\ndel TIERS[1:-1]"  # each takes a process
    wheel, _ = build(project(ONE_SMALL_JOB + some_tiers), tiers="all")
    python = f"cp{sys.version_info.major}{sys.version_info.minor}"
    assert f"-{python}-{python}-" in wheel.name and wheel.stem.endswith(sysconfig.get_platform().split("-")[-1])
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert f"numba=={metadata.version('numba')}" in next(metadata.distributions(path=[str(site)])).requires
    tiers = [path.parent.name.rsplit("-", 1)[0] for path in site.glob("vicinal/compiled/*/*")]
    assert sorted(tiers) == sorted({TIERS[0].name, TIER.name, "portable"})

    installed = {"PYTHONPATH": str(site), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run_python(CALL, **installed, **settings_for(TIERS[-1])) == "0\n"
    assert run_python(CALL, **installed) == "0\n"
    assert not (tmp_path / "cache").exists()
    shutil.rmtree(next(site.glob(f"vicinal/compiled/{TIER.name}-{'?' * 20}")))
    assert run_python(CALL, **installed) == "1\n"  # no other tier's kernel stands in


def test_a_failed_compilation_is_reported_and_stops_only_a_wheel_for_all_tiers(project):
    broken = project(KILLED_JOB)
    assert build(broken, tiers="all")[0] is None
    wheel, said = build(broken)
    assert wheel.name.endswith("-py3-none-any.whl") and "could not be compiled" in said


@pytest.mark.parametrize(("hook", "tiers"), [("build_editable", ""), ("build_wheel", "none")])
def test_builds_that_compile_nothing(project, hook, tiers):
    wheel, said = build(project(KILLED_JOB), hook, tiers)
    assert wheel.name.endswith("-py3-none-any.whl") and not said


def test_the_command_says_what_is_ready(run_python):
    said = run_python("from vicinal.cli import app; app(['compile', 'precomputed'])")
    assert said.startswith(f"Ready: precomputed on float64, float32\nTiers: {TIER.name}\n")


def test_kernels_that_cannot_be_kept_are_not_called_ready(project, start_python, tmp_path):
    (tmp_path / "file").touch()
    settings = {"PYTHONPATH": str(project(ONE_SMALL_JOB) / "src"), "NUMBA_CACHE_DIR": str(tmp_path / "file")}
    process = start_python("from vicinal.cli import app; app(['compile'])", **settings)
    assert "Error: Cannot keep kernels" in process.communicate()[0] and process.returncode == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("chebyshef", "Did you mean 'chebyshev'"),
        ("--dtype text", "dtype must be one of"),
        ("haversine --dtype int8", "radians"),
    ],
)
def test_the_command_refuses(line, message):
    result = CliRunner().invoke(app, ["compile", *line.split()])
    assert result.exit_code == 1 and message in result.output


@pytest.mark.parametrize("metric", ["euclidean", "jaccard"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_jobs_rows_are_not_mere_copies(metric, dtype):
    rows = _rows_for(metric, 1000, dtype)
    assert len(np.unique(rows != 0 if metric == "jaccard" else rows, axis=0)) == 1000


def test_a_rare_metric_is_arranged_once_the_process_has_lost_enough_time(random, monkeypatch):
    monkeypatch.setattr(plan, "_LOST_IN_SPACE", plan.defaultdict(float))
    X = random.random((3000, 3))

    def is_arranged_by_a_search(metric):
        index = vicinal.Index(X, metric)
        index.query(X)
        return not isinstance(index._contents.shards[0].search.current, DirectSearch)

    assert is_arranged_by_a_search("euclidean")
    history = [is_arranged_by_a_search("chebyshev") for _ in range(40)]
    assert history == sorted(history) and not history[0] and history[-1]
