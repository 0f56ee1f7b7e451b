import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("VICINAL_DATA", ROOT.parent / "shared" / "data"))


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def real_data():
    """Finds a file among the public data sets, which are not part of the project."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"{name} is absent: set VICINAL_DATA to its folder")
        return DATA / name

    return find


@pytest.fixture
def start_python():
    """Starts a script in a new interpreter that can import the tests' helpers."""

    def start(script, **settings):
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), **settings}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([sys.executable, "-c", script], env=environment, text=True, **pipes)

    return start


@pytest.fixture
def run_python(start_python):
    def run(script, **settings):
        process = start_python(script, **settings)
        output = process.communicate(timeout=400)[0]
        assert process.returncode == 0, output
        return output

    return run


@pytest.fixture
def run_their_tests(run_python, tmp_path):
    """Runs modules of scikit-learn's or SciPy's own tests, with these classes in the place of theirs."""

    def run(*modules, only=""):
        options = ["-q", "-p", "swapped_in", "-p", "no:cacheprovider", "--tb=short", f"--rootdir={tmp_path}"]
        options += ["-k", only, "--pyargs", *modules]
        script = f"import os, pytest; os.chdir({str(tmp_path)!r}); raise SystemExit(pytest.main({options}))"
        assert " passed" in run_python(script)

    return run
