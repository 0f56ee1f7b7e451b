"""The PyTorch filter: on CPU tensors everywhere, and on a GPU where there is one."""

import sys
from functools import partial

import numpy as np
import pytest
from metric_cases import draw_case
from numpy.testing import assert_array_equal
from oracle import check_collectors, check_nearest, draw_data, euclidean

import vicinal
from vicinal import Index

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
each_device = pytest.mark.parametrize("device", ["torch:cpu", pytest.param("cuda", marks=needs_gpu)])


@each_device
def test_against_the_oracle(device):
    for seed in range(300):
        random = np.random.default_rng(seed)
        X, Q = draw_data(random, [np.float64, np.float32])
        Q = None if len(X) <= 700 and seed % 4 == 0 else Q
        check_collectors(random, Index(X, device=device, n_jobs=3), Q, euclidean(X if Q is None else Q, X))


@each_device
@pytest.mark.parametrize("case", ["cosine", "mahalanobis", "haversine"])
def test_embedded_metrics(device, case):
    for seed in range(30):
        random = np.random.default_rng(seed)
        metric, parameters, X, Q = draw_case(random, case, [np.float64])
        index = Index(X, metric, metric_params=parameters, device=device)
        check_collectors(random, index, Q, vicinal.pairwise_distances(Q, X, metric, parameters))


@each_device
def test_data_larger_than_the_device_under_the_callers_precision_settings(random, monkeypatch, request, device):
    monkeypatch.setattr("vicinal.search.scan.gpu._free_bytes", lambda _: 2**20)
    request.addfinalizer(partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()))
    torch.set_float32_matmul_precision("medium")
    X, Q = random.normal(size=(20_000, 100)), random.normal(size=(50, 100))
    with torch.autocast(device.removeprefix("torch:"), torch.bfloat16), torch.inference_mode():
        check_nearest(Index(X, device=device, n_jobs=3), Q, 10, euclidean(Q, X))


@each_device
def test_tensors_estimators_and_files(random, tmp_path, device):
    X = torch.tensor(
        random.normal(size=(300, 8)), dtype=torch.bfloat16, device=device.removeprefix("torch:"), requires_grad=True
    )
    plain, y = X.float().numpy(force=True), random.integers(3, size=300)
    assert_array_equal(Index(X, device=device).query(X, 3), Index(plain).query(plain, 3))
    model = vicinal.KNeighborsClassifier(device=device).fit(X, y)
    assert_array_equal(model.predict(X), vicinal.KNeighborsClassifier().fit(plain, y).predict(plain))
    vicinal.save(model, tmp_path / "model")
    assert vicinal.load(tmp_path / "model").device == "cpu"
    vicinal.save(Index(plain, algorithm="kd_tree"), tmp_path / "tree")
    assert_array_equal(vicinal.load(tmp_path / "tree", device=device).query(X, 3), Index(plain).query(plain, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "device must be"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
        ({"device": "torch:cpu", "metric": "manhattan"}, "reduce to Euclidean"),
        ({"device": "torch:cpu", "algorithm": "kd_tree"}, "Only the scan"),
    ],
)
def test_there_is_no_silent_fallback(options, message):
    with pytest.raises(ValueError, match=message):
        Index([[1, 2]], **options)


def test_without_pytorch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ImportError, match="`gpu` extra"):
        Index([[1, 2]], device="cuda")
