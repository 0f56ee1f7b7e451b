"""From version 1 of the format, which held each object's class name and attributes, to today's tags and fields."""

from dataclasses import replace
from typing import Any

import numpy as np

from vicinal.persistence.states import STATES, EstimatorState, Saved, is_parameter

TAGS = {
    "Index": "index",
    "PackedBits": "bits",
    "Neighborhoods": "neighborhoods",
    "KDTree": "kd tree",
    "BallTree": "ball tree",
    "NearestNeighbors": "nearest neighbors",
    "KNeighborsTransformer": "k transformer",
    "RadiusNeighborsTransformer": "radius transformer",
    "KNeighborsClassifier": "k classifier",
    "RadiusNeighborsClassifier": "radius classifier",
    "KNeighborsRegressor": "k regressor",
    "RadiusNeighborsRegressor": "radius regressor",
    "KNeighborsClassifierCV": "classifier selector",
    "KNeighborsRegressorCV": "regressor selector",
    "LocalOutlierFactor": "outlier factor",
    "Explanation": "explanation",
    "GaussianBayesClassifier": "gaussian classifier",
    "Normals": "normals",
    "Boundary": "boundary",
    "KNeighborsDensity": "k density",
    "KNeighborsBayesClassifier": "density classifier",
    "Sample": "sample",
    "Ball": "ball",
    "BayesErrorEstimate": "bayes error estimate",
    "GaussianBayesError": "gaussian bayes error",
    "TableModel": "table model",
    "Column": "column",
    "Scaling": "scaling",
    "Extent": "extent",
}
# The other attributes lose their outer underscores.
RENAMED = {
    "n_features_in_": "columns",
    "feature_names_in_": "column_names",
    "n_samples_fit_": "training_rows",
    "outputs_2d_": "several_outputs",
    "outlier_label_": "outlier_labels",
    "best_estimator_": "best",
    "best_index_": "best_position",
    "cv_results_": "results",
    "n_neighbors_": "k",
    "negative_outlier_factor_": "scores",
}
# Fields that version 1 may lack.
DEFAULTS: dict[str, Saved] = {
    "column": {"may_be_days": False, "is_flag": False, "missing_share": 0.0, "earliest_year": 1970},
}


def restore_version_1(name: str, attributes: Saved, device: str) -> Any:
    if name == "PartialIndex":
        return _whole_index(attributes, device)
    if name not in TAGS:
        raise ValueError(f"it holds something unknown: {name!r:.60}")
    tag = TAGS[name]
    return STATES[tag].restore(_upgraded(tag, attributes), device)


def _upgraded(tag: str, attributes: Saved) -> Saved:
    state = STATES[tag]
    if tag == "index":
        return attributes
    if tag == "bits":
        return {"bytes": attributes["array"], "bits": attributes["shape"][1]}
    if tag == "gaussian classifier" and attributes.get("_linear"):  # a shared matrix was repeated for every class
        normals = attributes["_normals"]
        normals = replace(normals, whiteners=normals.whiteners[:1].copy())
        attributes = attributes | {"_normals": normals, "covariances_": attributes["covariances_"][:1].copy()}
    if not isinstance(state, EstimatorState):
        return DEFAULTS.get(tag, {}) | {name.strip("_"): value for name, value in attributes.items()}
    parameters = {name: value for name, value in attributes.items() if is_parameter(name)}
    fitted = {RENAMED.get(name, name.strip("_")): value for name, value in attributes.items() if name not in parameters}
    if "_classes" in attributes:
        fitted["classes"] = attributes["_classes"]  # `classes_` is derived from it
    if "_index" in attributes:
        index = attributes["_index"]
        fitted["index"], fitted["in_use"] = index if isinstance(index, tuple) else (index, None)
        fitted["numbers"] = None
    kept = {name: value for name, value in fitted.items() if name in state.fields}  # the rest is derived
    return {"parameters": parameters, "output": attributes.get("_sklearn_output_config"), **kept}


def _whole_index(attributes: Saved, device: str) -> tuple[Any, Any]:
    """Rows of weight 0 stood beside an index of the others. Returns an index of all, and which are in use."""
    options = attributes["_index"].__getstate__()
    index = STATES["index"].restore(options | {"X": attributes["data"]}, device)
    in_use = np.zeros(len(index), bool)
    in_use[attributes["_kept"]] = True
    return index, in_use
