PYTHON ?= python3
BIN = .venv/bin
# The tests start many interpreters, and each would compile every module again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test bench soak wheel

demo: .venv/base
	$(BIN)/vicinal demo

test: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n auto -m "not slow"

soak: .venv/test
	$(BIN)/pytest -n auto -m slow
	$(BIN)/python tests/soak.py

# With the common kernels for every kind of processor on this platform.
wheel:
	VICINAL_TIERS=all $(PYTHON) -m pip wheel --verbose --no-deps --wheel-dir dist .

# For example: make bench DATA=~/data SUITES="scan kd_tree"
bench: .venv/bench
	$(BIN)/python -m benchmarks $(SUITES) $(if $(DATA),--data $(DATA))

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

# PyTorch takes several gigabytes, so its tests run only where it has been installed too.
.venv/test: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable ".[dask,test]"
	touch $@

# A peer that does not install here is named as missing in the results.
.venv/bench: .venv/test benchmarks/peers.txt
	for peer in $$(cat benchmarks/peers.txt); do $(BIN)/pip install --quiet $$peer || true; done
	touch $@
