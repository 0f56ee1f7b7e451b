"""Where compiled kernels are kept, and who may use them."""

import os
import shutil
import time
from pathlib import Path

import pytest

import vicinal
from vicinal.runtime.target import TIERS, best_tier

# The smallest kernel there is. It prints how many times it was compiled.
CALL = """
import numpy
from vicinal.index.validation import all_in_range
assert all_in_range(numpy.ones(3))
print(all_in_range.stats.cache_misses.total())
"""


def kernel_files(cache):
    return sorted(cache.glob("vicinal/*/*"))


def test_an_unwritable_cache_folder(run_python, tmp_path):
    (tmp_path / "file").touch()
    assert run_python(CALL, NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache")) == "1\n"


def test_processes_that_start_cold_at_once_compile_once_and_leave_one_readable_file(start_python, run_python, tmp_path):
    stale = tmp_path / "vicinal" / "stale"
    stale.mkdir(parents=True)
    os.utime(stale, (0, 0))
    script = "import os; os.umask(0o022)" + CALL
    processes = [start_python(script, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    assert sorted(process.communicate()[0] for process in processes) == ["0\n", "0\n", "1\n"]
    (file,) = kernel_files(tmp_path)
    assert file.stat().st_mode & 0o777 == 0o644 and not stale.exists()
    file.write_bytes(file.read_bytes()[:-100])
    assert run_python(CALL, NUMBA_CACHE_DIR=str(tmp_path)) == "1\n"


def test_a_killed_compiler_blocks_no_other(start_python, run_python, tmp_path):
    stuck = "import time, numba; numba.core.compiler.compile_extra = lambda *_, **__: time.sleep(600)" + CALL
    process = start_python(stuck, NUMBA_CACHE_DIR=str(tmp_path))
    while not kernel_files(tmp_path):
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    process.communicate()
    patient = "import vicinal.runtime.cache as cache; cache.LONGEST_WAIT = 10**6" + CALL
    assert run_python(patient, NUMBA_CACHE_DIR=str(tmp_path)) == "1\n"


def test_an_upgrade_under_a_running_process_stores_nothing(run_python, tmp_path):
    shutil.copytree(Path(vicinal.__file__).parent, tmp_path / "site" / "vicinal")
    script = f"""
import sys; sys.path.insert(0, {str(tmp_path / "site")!r})
import vicinal.runtime.vectors as vectors
open(vectors.__file__, "a").write("# upgraded")"""
    assert run_python(script + CALL, NUMBA_CACHE_DIR=str(tmp_path)) == "1\n"
    assert kernel_files(tmp_path) == []


def test_a_terminal_is_told_once(run_python, tmp_path):
    script = "import sys; sys.stderr.isatty = lambda: True" + CALL + "all_in_range(numpy.ones(3, 'f4'))"
    assert run_python(script, NUMBA_CACHE_DIR=str(tmp_path)).count("Vicinal is compiling") == 1


def test_a_notebook_is_told_once_for_all_its_workers(run_python, tmp_path):
    script = f"import joblib; joblib.Parallel(2)(joblib.delayed(exec)({CALL!r}, {{}}) for _ in range(2))"
    assert run_python(script, NUMBA_CACHE_DIR=str(tmp_path), JPY_PARENT_PID="1").count("Vicinal is compiling") == 1


def test_a_terminal_is_told_of_an_unwritable_cache_folder(run_python, tmp_path):
    (tmp_path / "file").touch()
    script = "import sys; sys.stderr.isatty = lambda: True" + CALL
    assert "Set NUMBA_CACHE_DIR" in run_python(script, NUMBA_CACHE_DIR=str(tmp_path / "file"))


@pytest.mark.skipif("avx2" not in [tier.name for tier in TIERS], reason="these are x86 tiers")
@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("+avx2,+fma,-avx512f,+avx512vnni", "avx2"),
        ("+avx2,+fma,+avxvnni", "avx-vnni"),
        ("+avx2,+fma,-movbe", "portable"),
        ("+avx2,-fma", "portable"),
        ("+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni", "avx512-vnni"),
    ],
)
def test_a_processor_gets_no_tier_that_it_cannot_run(features, name):
    assert best_tier(features).name == name
