import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from scipy import sparse

import vicinal
from vicinal import Index, PackedBits, load, save, storage


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.vicinal"


def restored(model, path):
    save(model, path)
    return load(path)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (np.float32, {"algorithm": "ball_tree"}),
        (np.asarray, {"metric": "mahalanobis"}),
        (np.asarray, {"metric": "minkowski", "metric_params": {"p": np.inf, "w": [1, 2, 3, 0, 1]}}),
        (sparse.csr_array, {"metric": "cosine"}),
        (lambda X: PackedBits(np.packbits(X > 0, axis=1), 5), {"metric": "hamming"}),
    ],
)
def test_indexes(random, path, form, options):
    index = Index(form(random.normal(size=(200, 5))), **options)
    again = restored(index, path)
    assert again.algorithm == index.algorithm
    assert_array_equal(again.query(None, 4), index.query(None, 4))


@pytest.mark.parametrize(
    "model",
    [
        vicinal.KNeighborsClassifier(class_weight={"0": 2}),
        vicinal.RadiusNeighborsClassifier(outlier_label="none"),
        vicinal.KNeighborsClassifierCV(5),
        vicinal.KNeighborsRegressor(weights="distance"),
        vicinal.KNeighborsRegressorCV(5),
    ],
)
def test_estimators(random, path, model):
    X, y = pd.DataFrame(random.normal(size=(80, 2)), columns=["a", "é"]), pd.Series(random.integers(3, size=80))
    model.fit(X, y.astype(str) if "Classifier" in repr(model) else y, sample_weight=random.integers(3, size=80))
    again = restored(model, path)
    assert again.get_params() == model.get_params()
    assert_array_equal(again.predict(X), model.predict(X))
    assert again.feature_names_in_.tolist() == ["a", "é"]


def test_a_function_is_refused_and_the_old_file_stays(path):
    save(Index([[1]]), path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="never functions"):
        save(Index([[1]], lambda a, b: 0), path)
    with pytest.raises(KeyboardInterrupt), storage.replacing(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_private_file_stays_private(path):
    path.touch(0o600)
    save(Index([[1]]), path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_every_truncation_and_every_altered_byte_is_refused(path):
    save(Index([[1.0, 2]]), path)
    good = path.read_bytes()
    for at in range(len(good)):
        for bad in good[:at], good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :]:
            path.write_bytes(bad)
            with pytest.raises(ValueError, match=r"Cannot load .*model\.vicinal: it"):
                load(path)


def test_newer_and_foreign_files(path):
    save(Index([[1]]), path)
    save_file(load_file(path), path, {"format": "vicinal", "version": "2"})
    with pytest.raises(ValueError, match="version 2, is newer"):
        load(path)
    save_file({"weights": np.ones(2)}, path)
    with pytest.raises(ValueError, match="not a Vicinal file"):
        load(path)


@pytest.mark.parametrize("name", ["os.system", "save", "plot", "__class__"])
def test_only_the_packages_classes_are_made(path, name):
    arrays = {"contents": np.frombuffer(json.dumps(["object", name, ["dict", [], []]]).encode(), np.uint8)}
    save_file(arrays, path, {"format": "vicinal", "version": "1", "sha256": storage._checksum(arrays)})
    with pytest.raises(ValueError, match="something unknown"):
        load(path)


def test_a_file_of_format_1_opens_whole():
    """It holds one of everything, fitted to four rows of class a near the origin and four of class b near (9, 9)."""
    held, Q = load(Path(__file__).with_name("format_1.vicinal")), np.array([[0.0, 0], [9, 9]])
    assert [index.query(Q, 1)[1].ravel().tolist() for index in held["indexes"]] == [[0, 4]] * 6
    assert [model.predict(Q).tolist() for model in held["classifiers"]] == [["a", "b"]] * 7
    assert [model.predict(Q).tolist() for model in held["regressors"]] == [[1, 5]] * 3
    assert held["graphs"][0].kneighbors(Q, 1)[1].tolist() == [[0], [4]]
    assert [model.transform(Q).nnz for model in held["graphs"][1:]] == [12, 4]
    assert held["outliers"].predict([[0.4, 0.6], [5, 5]]).tolist() == [1, -1]
    assert_allclose(np.exp(held["density"].score_samples(Q)), 1 / (8 * np.pi))
    table = {"size": [0, 9], "colour": ["red", "blue"], "day": ["2024-01-10", "2024-02-10"]}
    assert [model.predict(table)["prediction"].to_list() for model in held["tables"]] == [["a", "b"], [1.5, 5.5]]


def test_options_given_as_pandas_objects(random, path):
    X, y = pd.DataFrame(random.normal(size=(60, 2)), columns=["a", "b"]), np.arange(60) % 2
    model = vicinal.KNeighborsBayesClassifier(
        priors=pd.Series([0.2, 0.8]), metric="mahalanobis", metric_params={"V": X.cov()}
    ).fit(X, y)
    again = restored(model, path)
    assert_array_equal(again.predict_proba(X), model.predict_proba(X))
    assert_array_equal(again.fit(X, y).predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="Cannot save"):
        save(X, path)  # its labels would be lost
