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
