import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import load_file, save_file
from scipy import sparse
from sklearn.base import clone

import vicinal
from vicinal import Index, PackedBits, load, save
from vicinal.persistence.files import checksum
from vicinal.persistence.states import STATES
from vicinal.runtime.files import replacing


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
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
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
    save_file(load_file(path), path, {"format": "vicinal", "version": "3"})
    with pytest.raises(ValueError, match="version 3, is newer"):
        load(path)
    save_file({"weights": np.ones(2)}, path)
    with pytest.raises(ValueError, match="not a Vicinal file"):
        load(path)


def contents_of(path):
    tensors = load_file(path)
    return json.loads(tensors.pop("contents").tobytes()), tensors


def write(path, contents, tensors, version="2"):
    """A file with a good checksum."""
    tensors = {**tensors, "contents": np.frombuffer(json.dumps(contents).encode(), np.uint8)}
    save_file(tensors, path, {"format": "vicinal", "version": version, "sha256": checksum(tensors)})


@pytest.mark.parametrize("version", "12")
@pytest.mark.parametrize("name", ["os.system", "save", "plot", "__class__"])
def test_only_the_packages_classes_are_made(path, name, version):
    write(path, ["object", name, ["dict", [], []]], {}, version)
    with pytest.raises(ValueError, match="something unknown"):
        load(path)


@pytest.fixture
def released():
    """One of everything, fitted to four rows of class a near the origin and four of class b near (9, 9)."""
    return load(Path(__file__).with_name("format_1.vicinal"))


def check_one_of_everything(held):
    Q = np.array([[0.0, 0], [9, 9]])
    assert [index.query(Q, 1)[1].ravel().tolist() for index in held["indexes"]] == [[0, 4]] * 6
    assert [model.predict(Q).tolist() for model in held["classifiers"]] == [["a", "b"]] * 7
    assert [model.predict(Q).tolist() for model in held["regressors"]] == [[1, 5]] * 3
    assert held["graphs"][0].kneighbors(Q, 1)[1].tolist() == [[0], [4]]
    assert [model.transform(Q).nnz for model in held["graphs"][1:]] == [12, 4]
    assert held["outliers"].predict([[0.4, 0.6], [5, 5]]).tolist() == [1, -1]
    assert_allclose(np.exp(held["density"].score_samples(Q)), 1 / (8 * np.pi))
    table = {"size": [0, 9], "colour": ["red", "blue"], "day": ["2024-01-10", "2024-02-10"]}
    assert [model.predict(table)["prediction"].to_list() for model in held["tables"]] == [["a", "b"], [1.5, 5.5]]


def test_a_file_of_format_1_opens_whole_and_saves_again(released, path):
    check_one_of_everything(released)
    check_one_of_everything(restored(released, path))


def test_upgraded_models_clone_and_refit(released, random):
    X, y = random.random((40, 2)) + np.arange(40)[:, None] % 2 * 9, np.arange(40) % 2
    for model in released["classifiers"]:
        for again in clone(model), model:
            assert again.fit(X, np.array(["a", "b"])[y]).predict(X[:2]).tolist() == ["a", "b"]
    for model in released["regressors"]:
        assert_allclose(clone(model).fit(X, y).predict(X[:2]), [0, 1])


def test_every_public_estimator_can_be_saved_unfitted(path):
    own = [getattr(vicinal, name) for name in vicinal.__all__]
    models = [kind() for kind in own if hasattr(kind, "get_params") and kind.__module__.startswith("vicinal")]
    for model, again in zip(models, restored(models, path), strict=True):
        assert type(again) is type(model)
        np.testing.assert_equal(again.get_params(), model.get_params())  # to which NaN equals NaN


def test_a_state_holds_all_of_an_objects_attributes(random, path):
    X, y = pd.DataFrame(random.normal(size=(60, 2)), columns=["a", "b"]), np.arange(60) % 2
    for kind in (state.kind for state in STATES.values() if hasattr(state.kind, "get_params")):
        model = kind().fit(X, y)
        assert vars(restored(model, path)).keys() == vars(model).keys(), kind


def test_a_parameter_that_a_file_lacks_takes_its_default(path):
    write(path, ["object", "k classifier", ["dict", ["parameters", "output"], [["dict", ["p"], [1]], None]]], {})
    assert load(path).get_params() == vicinal.KNeighborsClassifier(p=1).get_params()


def test_any_array_cut_short_is_refused(random, path):
    X, y = random.normal(size=(60, 3)), np.arange(60) % 3
    models = [vicinal.KNeighborsClassifier(), vicinal.KNeighborsRegressor(), vicinal.GaussianBayesClassifier()]
    save([model.fit(X, y, sample_weight=y + 1) for model in models], path)
    contents, tensors = contents_of(path)

    def arrays(value):
        if isinstance(value, list) and value[:1] == ["array"]:
            yield value
        for item in value if isinstance(value, list) else []:
            yield from arrays(item)

    for _, _, shape, name in arrays(contents):
        shape[0] -= 1
        write(path, contents, tensors | {name: tensors[name][: np.prod(shape)]})
        shape[0] += 1
        with pytest.raises(ValueError, match="not fit"):
            load(path)


@pytest.mark.parametrize(
    "contents",
    [
        ["list", [["array", "f8", [1000], "0"]] * 2],
        ["items", "U", [20_001], ["x" * 50_000] + [""] * 20_000],
        ["array", "f8", [10**12, 0], "1"],
        ["array", "O", [1000], "0"],
    ],
)
def test_a_small_file_cannot_make_a_large_value(path, contents):
    write(path, contents, {"0": np.zeros(1000), "1": np.zeros(0)})
    with pytest.raises(ValueError, match="Cannot load"):
        load(path)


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
