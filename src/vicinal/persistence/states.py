"""What a file holds for each class.

Tags, and the keys of the dictionaries of fields, are part of the format and never change. Classes and attributes may be
renamed or moved freely. Classes are given by name, so that loading an index does not import scikit-learn.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np

from vicinal.index import Index
from vicinal.index.validation import PackedBits
from vicinal.metrics.names import needs_estimate
from vicinal.persistence.fields import (
    Field,
    Sizes,
    anything,
    array,
    each,
    either,
    floats,
    having,
    index,
    integers,
    number,
    of_type,
    optional,
    size,
)

Saved = dict[str, Any]


@dataclass
class State:
    """A class that is saved attribute by attribute."""

    path: str
    fields: dict[str, Field]
    complete: Callable[[Any], None] = lambda _: None  # checks what shapes cannot show, and adds what is derived

    @property
    def kind(self) -> Any:
        return resolve_name(f"vicinal{self.path}")

    def read(self, value: Any) -> Saved:
        held = vars(value)
        return {name: held[field.attribute] for name, field in self.fields.items() if field.attribute in held}

    def restore(self, saved: Saved, device: str) -> Any:
        return self._filled(object.__new__(self.kind), saved)

    def _filled(self, value: Any, saved: Saved) -> Any:
        if unknown := saved.keys() - self.fields.keys():
            raise ValueError(f"its {type(value).__name__} has unknown fields: {', '.join(sorted(unknown))}")
        sizes: Sizes = {}
        for name, field in self.fields.items():
            if name in saved and field.check(saved[name], sizes):
                vars(value)[field.attribute] = saved[name]
            elif name in saved or field.required:
                raise ValueError(f"the field {name!r} of its {type(value).__name__} is absent or does not fit the rest")
        self.complete(value)
        return value


def is_parameter(attribute: str) -> bool:
    return not attribute.startswith("_") and not attribute.endswith("_")


def _placed(options: Saved, device: str) -> Saved:
    """The options for searching on a device. A tree may have been chosen, but only the scan runs there."""
    changes = {"device": device} if device == "cpu" else {"device": device, "algorithm": "brute"}
    return {name: changes.get(name, value) for name, value in options.items()}


class EstimatorState(State):
    """Its parameters and, if it is fitted, its fields. A parameter that the file lacks takes its default."""

    def read(self, value: Any) -> Saved:
        parameters = {name: held for name, held in vars(value).items() if is_parameter(name)}
        output = getattr(value, "_sklearn_output_config", None)
        return {"parameters": parameters, "output": output, **super().read(value)}

    def restore(self, saved: Saved, device: str) -> Any:
        fitted = dict(saved)
        estimator = self.kind()
        for name, value in _placed(fitted.pop("parameters"), device).items():
            if not is_parameter(name) or callable(getattr(estimator, name, None)):
                raise ValueError(f"its {self.kind.__name__} has no parameter {name!r}")
            setattr(estimator, name, value)
        if output := fitted.pop("output"):
            estimator.set_output(**output)
        return self._filled(estimator, fitted) if fitted else estimator


class IndexState(State):
    """Its rows and options. The constructor checks them."""

    def read(self, value: Index) -> Saved:
        return value.__getstate__()

    def restore(self, saved: Saved, device: str) -> Index:
        if needs_estimate(saved["metric"], saved["metric_params"]) and saved["X"].shape[0]:
            raise ValueError("its index lacks the metric's parameters")
        restored = object.__new__(Index)
        restored.__setstate__(_placed(saved, device))
        return restored


class SpatialState(State):
    def read(self, value: Any) -> Saved:
        state = value.__getstate__()
        return {name: state[name] for name in ("data", "leafsize", "boxsize")}

    def restore(self, saved: Saved, device: str) -> Any:
        return self.kind(**saved)


class BitsState(State):
    def read(self, value: PackedBits) -> Saved:
        return {"bytes": value.array, "bits": value.shape[1]}

    def restore(self, saved: Saved, device: str) -> PackedBits:
        return PackedBits(saved["bytes"], saved["bits"])


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"its {what}")


def _plain(*names: str) -> dict[str, Field]:
    return {name: Field(name, anything) for name in names}


# Neighbours


def _complete_search(model: Any) -> None:
    numbers = np.arange(len(model._index)) if model._numbers is None else model._numbers
    is_whole = len(model._index) == model._index._contents.issued
    _require(is_whole and 0 <= numbers.min() <= numbers.max() < model.n_samples_fit_, "rows do not fit its index")
    _require(model._numbers is not None or model.n_samples_fit_ == len(numbers), "row count does not fit its index")
    model.effective_metric_ = model._index.metric
    model.effective_metric_params_ = model._index.metric_params


def _complete_transformer(model: Any) -> None:
    _complete_search(model)
    model._n_features_out = model.n_samples_fit_


def _complete_classifier(model: Any) -> None:
    _complete_search(model)
    for classes, labels in zip(model._classes, model._labels, strict=True):
        _require(
            classes.ndim == 1 and 0 <= labels.min() <= labels.max() < len(classes), "labels do not fit its classes"
        )
    model.classes_ = list(model._classes) if model.outputs_2d_ else model._classes[0]
    model._enrol(model._labels)


def _complete_regressor(model: Any) -> None:
    _complete_search(model)
    _require(model._targets.shape[:1] == (model._target_shape or (1,)), "targets do not fit their shape")
    model._enrol(list(model._targets))


def _complete_outliers(model: Any) -> None:
    _complete_search(model)
    model._population = resolve_name("vicinal.estimators.neighbor_means:Population")(model._index)


def _complete_imputer(model: Any) -> None:
    _require(model._index.metric == "nan_euclidean" and isinstance(model._index.data, np.ndarray), "index has no gaps")
    model._count_donors()


def _complete_selector(model: Any) -> None:
    model._adopt(model.best_estimator_)


INPUT = {
    "columns": Field("n_features_in_", size("columns")),
    "column_names": Field("feature_names_in_", array("columns"), required=False),
}
SEARCH = {
    **INPUT,
    "index": Field("_index", index("rows", "columns")),
    "training_rows": Field("n_samples_fit_", size("training rows")),
    "in_use": Field("_in_use", optional(array("rows", dtype=np.bool_))),
    "numbers": Field("_numbers", optional(integers("rows"))),
}
SUPERVISED = {**SEARCH, "row_weights": Field("_row_weights", optional(floats("rows")))}
CLASSIFIER = {
    **SUPERVISED,
    "classes": Field("_classes", each(of_type(np.ndarray), "outputs")),
    "labels": Field("_labels", each(integers("rows"), "outputs")),
    "several_outputs": Field("outputs_2d_", of_type(bool)),
}
REGRESSOR = {
    **SUPERVISED,
    "targets": Field("_targets", floats("outputs", "rows")),
    "target_shape": Field("_target_shape", of_type(tuple)),
    "target_dtype": Field("_target_dtype", lambda name, _: name in ("float32", "float64")),
}
SELECTOR = {
    "best": Field("best_estimator_", having(_index=of_type(Index), weights=anything)),
    "best_position": Field("best_index_", number),
    "best_score": Field("best_score_", number),
    "results": Field("cv_results_", of_type(dict)),
}
OUTLIERS = {
    **SEARCH,
    "k": Field("n_neighbors_", number),
    "k_distances": Field("_k_distances", floats("rows")),
    "reaches": Field("_reaches", floats("rows")),
    "scores": Field("negative_outlier_factor_", array("rows", dtype=np.floating)),
    "offset": Field("offset_", number),
}
TREE = {"index": Field("_index", of_type(Index)), "sample_weight": Field("sample_weight", anything)}
A_WEIGHTED_TREE = having(_index=index("rows", "columns"), sample_weight=optional(floats("rows")))
KERNEL_DENSITY = {**INPUT, "tree": Field("tree_", A_WEIGHTED_TREE), "bandwidth": Field("bandwidth_", number)}
IMPUTER = {**INPUT, "index": Field("_index", index("rows", "columns"))}
CLUSTERS = {
    **INPUT,
    "labels": Field("labels_", integers("rows")),
    "core_rows": Field("core_sample_indices_", integers("core rows")),
    "components": Field(
        "components_", having(shape=lambda shape, sizes: shape == (sizes["core rows"], sizes["columns"]))
    ),
}

# Bayes


def _complete_density(model: Any) -> None:
    model.effective_metric_ = model._sample.index.metric
    model.effective_metric_params_ = model._sample.index.metric_params


def _complete_low_rank(normals: Any) -> None:
    _require(len(normals.own) in (0, len(normals.means)), "covariances do not fit its classes")
    _require((normals.scales > 0).sum() == normals.pooled.axes.shape[1], "covariances do not fit its columns")


def _complete_gaussian(model: Any) -> None:
    _require(model._covariances is not None or hasattr(model._normals, "pooled"), "covariances do not fit its normals")


def _matrices(value: Any, sizes: Sizes) -> bool:
    """A matrix or a diagonal for each class, or one matrix for all."""
    own = either(floats("classes", "columns"), floats("classes", "columns", "columns"))
    return own(value, sizes) or (floats("matrices", "columns", "columns")(value, sizes) and len(value) == 1)


DECISION = {
    **INPUT,
    "classes": Field("classes_", array("classes")),
    "priors": Field("priors_", floats("classes")),
    "costs": Field("costs_", optional(floats("classes", "classes"))),
}
GAUSSIAN = {
    **DECISION,
    "means": Field("means_", floats("classes", "columns")),
    "covariances": Field("_covariances", optional(_matrices)),
    "shrinkage": Field("shrinkage_", floats("classes")),
    "normals": Field("_normals", having(means=floats("classes", "columns"))),
}
NORMALS = {
    "means": Field("means", floats("classes", "columns")),
    "whiteners": Field("whiteners", _matrices),
    "log_peaks": Field("log_peaks", floats("classes")),
}
SPIKED = {
    "axes": Field("axes", floats("rank", "columns")),
    "variances": Field("variances", floats("rank")),
    "rest": Field("rest", number),
}
A_SPIKED = having(axes=having(shape=lambda shape, sizes: size("varying columns")(shape[1], sizes)), rest=number)
LOW_RANK_NORMALS = {
    "means": Field("means", floats("classes", "columns")),
    "log_peaks": Field("log_peaks", floats("classes")),
    "scales": Field("scales", floats("columns")),
    "pooled": Field("pooled", A_SPIKED),
    "own": Field("own", each(A_SPIKED)),
}
BOUNDARY = {**_plain("w", "b", "quadratic"), "column_names": Field("feature_names", anything, required=False)}
SAMPLE = {
    "index": Field("index", of_type(Index)),
    "ball": Field("ball", having(exponent=number)),
    "lone_radius": Field("lone_radius", number),
}
BALL = {"log_unit_volume": Field("log_unit_volume", number), "exponent": Field("exponent", number)}
A_SAMPLE = having(index=having(shape=lambda shape, sizes: shape[1] == sizes["columns"]), lone_radius=number)
DENSITY = {**INPUT, "sample": Field("_sample", A_SAMPLE)}
DENSITY_CLASSIFIER = {**DECISION, "samples": Field("_samples", each(A_SAMPLE, "classes"))}
ESTIMATE = _plain(
    "estimate", "low", "high", "best_model", "held_out_error", "nearest_neighbor_error", "cover_hart", "cautions"
)

# Learned neighbours


def _complete_segments(segments: Any) -> None:
    _require(0 < segments.counts.min() <= segments.counts.max() < segments.knots.shape[1], "segments lack knots")


def _complete_learned(learned: Any) -> None:
    _require(learned.segments.counts.sum() == len(learned.steps), "steps do not fit its segments")
    _require(0 <= learned.variables.min() <= learned.variables.max() < len(learned.variables), "variables are unknown")


def _complete_cases(cases: Any) -> None:
    _require(np.array_equal(np.unique(cases.cells), np.arange(len(cases.positions))), "cases do not fit its cells")
    _require(cases.groups.min() >= 0 and cases.groups.max() < 2**31, "groups are out of range")
    are_labels = cases.y.dtype == np.int64 and 0 <= cases.y.min() <= cases.y.max() < cases.classes
    _require(are_labels if cases.classes else cases.y.dtype == np.float64, "labels do not fit its classes")


def _complete_learned_model(model: Any) -> None:
    cases = model.cases
    counts = model.learned.segments.counts
    _require(cases.positions.shape[1] == len(counts), "cells do not fit its segments")
    _require(((cases.positions >= 0) & (cases.positions <= counts)).all(), "cells lie outside its segments")
    _require((cases.classes or 1) == len(model.learned.trend_starts), "trends do not fit its classes")
    _require(-1 <= model.case_of_row.min() <= model.case_of_row.max() < len(cases.y), "rows do not fit its cases")


def _complete_learned_classifier(model: Any) -> None:
    labels = model._targets
    _require(
        0 <= labels.min() <= labels.max() < len(model.classes_) == model._model.cases.classes, "labels are unknown"
    )


SEGMENTS = {"knots": Field("knots", floats("columns", "knots")), "counts": Field("counts", integers("columns"))}
BLEND = {
    **{name: Field(name, floats("outputs")) for name in ("background", "intercepts")},
    **{name: Field(name, number) for name in ("threshold", "steepness", "sharpness", "carry")},
}
LEARNED = {
    "segments": Field("segments", having(counts=integers("columns"))),
    "variables": Field("variables", integers("columns")),
    "steps": Field("steps", floats("segments")),
    "oblique_rises": Field("oblique_rises", floats("segments", "oblique coordinates")),
    "trend_rises": Field("trend_rises", floats("segments", "outputs")),
    "trend_starts": Field("trend_starts", floats("outputs")),
    "blend": Field("blend", having(intercepts=floats("outputs"))),
    "optimism": Field("optimism", number),
}
CASES = {
    "positions": Field("positions", array("cells", "columns", dtype=np.float32)),
    "cells": Field("cells", integers("cases")),
    "groups": Field("groups", integers("cases")),
    "targets": Field("y", array("cases")),
    "weights": Field("weights", floats("cases")),
    "classes": Field("classes", of_type(int)),
}
UNITS = {name: Field(name, number) for name in ("size", "mean", "spread")}
LEARNED_MODEL = {
    "learned": Field("learned", having(trend_rises=anything)),
    "cases": Field("cases", having(positions=anything)),
    "units": Field("units", having(mean=number)),
    "case_of_row": Field("case_of_row", integers("rows")),
    "row_weights": Field("row_weights", floats("rows")),
    "n_jobs": Field("n_jobs", optional(number)),
}
A_LEARNED_MODEL = having(case_of_row=integers("rows"), learned=having(variables=integers("columns")))
LEARNED_REGRESSOR = {**INPUT, "model": Field("_model", A_LEARNED_MODEL), "targets": Field("_targets", floats("rows"))}
LEARNED_CLASSIFIER = {**LEARNED_REGRESSOR, **DECISION, "targets": Field("_targets", integers("rows"))}
LEARNED_EXPLANATION = _plain("rows", "labels", "distances", "shares", "adjustments", "background", "sharpness")

# Tables


def _complete_table_model(model: Any) -> None:
    width = sum(len(column.categories) if column.kind == "category" else 1 for column in model.features)
    _require(width == len(model.scaling.fill), "columns do not fit its scaling")
    if model.targets is not None:
        estimator = model.estimator
        count = len(estimator._targets) if model._is_learned else estimator.n_samples_fit_
        _require(len(model.targets) == count, "targets do not fit its estimator")
        wanted = np.float64 if model.classes is None else np.int64
        _require(model.targets.dtype == wanted, "targets do not fit its classes")


TEXTS = each(of_type(str))
COLUMNS = each(having(categories=TEXTS))
TABLE_MODEL = {
    **_plain("target", "description", "notes", "decimal", "missing"),
    "classes": Field("classes", optional(each(of_type(str), "classes"))),
    "columns": Field("columns", COLUMNS),
    "features": Field("features", COLUMNS),
    "estimator": Field("estimator", having(n_features_in_=size("features"))),
    "scaling": Field("scaling", having(fill=floats("features"))),
    "extents": Field("extents", of_type(dict)),
    "far": Field("far", number),
    "far_in_learned_space": Field("far_in_learned_space", number, required=False),
    "smoothing": Field("smoothing", number, required=False),
    "costs": Field("costs", optional(floats("classes", "classes"))),
    "targets": Field("targets", optional(array("rows"))),
    "row_weights": Field("row_weights", optional(floats("rows"))),
    "row_names": Field("row_names", optional(array("rows"))),
}
COLUMN = {
    **_plain("name", "kind", "note", "missing_code", "date_order", "may_be_days", "is_flag"),
    "missing_share": Field("missing_share", number),
    "earliest_year": Field("earliest_year", optional(number)),
    "categories": Field("categories", TEXTS),
    "rare": Field("rare", TEXTS),
}
CONSTANT = {"values": Field("values", floats("outputs")), "columns": Field("n_features_in_", size("columns"))}
LINEAR = {"coefficients": Field("coefficients", floats("columns")), "intercept": Field("intercept", number)}
SCALING = {name: Field(name, floats("features")) for name in ("fill", "centre", "spread")}
EXTENT = {name: Field(name, number) for name in ("low", "high", "log_size", "log_spread")}

STATES: dict[str, State] = {
    "index": IndexState(":Index", {}),
    "bits": BitsState(":PackedBits", {}),
    "neighborhoods": State(":Neighborhoods", _plain("offsets", "distances", "rows")),
    "kd tree": State(":KDTree", TREE),
    "ball tree": State(":BallTree", TREE),
    "scipy kd tree": SpatialState(".spatial:KDTree", {}),
    "scipy ckd tree": SpatialState(".spatial:cKDTree", {}),
    "nearest neighbors": EstimatorState(":NearestNeighbors", SEARCH, _complete_search),
    "k transformer": EstimatorState(":KNeighborsTransformer", SEARCH, _complete_transformer),
    "radius transformer": EstimatorState(":RadiusNeighborsTransformer", SEARCH, _complete_transformer),
    "k classifier": EstimatorState(":KNeighborsClassifier", CLASSIFIER, _complete_classifier),
    "radius classifier": EstimatorState(
        ":RadiusNeighborsClassifier",
        {**CLASSIFIER, "outlier_labels": Field("outlier_label_", optional(each(anything, "outputs")))},
        _complete_classifier,
    ),
    "k regressor": EstimatorState(":KNeighborsRegressor", REGRESSOR, _complete_regressor),
    "radius regressor": EstimatorState(":RadiusNeighborsRegressor", REGRESSOR, _complete_regressor),
    "classifier selector": EstimatorState(":KNeighborsClassifierCV", SELECTOR, _complete_selector),
    "regressor selector": EstimatorState(":KNeighborsRegressorCV", SELECTOR, _complete_selector),
    "outlier factor": EstimatorState(":LocalOutlierFactor", OUTLIERS, _complete_outliers),
    "kernel density": EstimatorState(":KernelDensity", KERNEL_DENSITY),
    "dbscan": EstimatorState(":DBSCAN", CLUSTERS),
    "imputer": EstimatorState(":KNNImputer", IMPUTER, _complete_imputer),
    "explanation": State(":Explanation", _plain("rows", "labels", "distances", "shares")),
    "gaussian classifier": EstimatorState(":GaussianBayesClassifier", GAUSSIAN, _complete_gaussian),
    "normals": State(".bayes.normals:Normals", NORMALS),
    "low-rank normals": State(".bayes.low_rank:LowRankNormals", LOW_RANK_NORMALS, _complete_low_rank),
    "spiked covariance": State(".bayes.low_rank:SpikedCovariance", SPIKED),
    "boundary": State(":Boundary", BOUNDARY),
    "k density": EstimatorState(":KNeighborsDensity", DENSITY, _complete_density),
    "density classifier": EstimatorState(":KNeighborsBayesClassifier", DENSITY_CLASSIFIER),
    "sample": State(".bayes.density:Sample", SAMPLE),
    "ball": State(".index.volumes:Ball", BALL),
    "bayes error estimate": State(":BayesErrorEstimate", ESTIMATE),
    "gaussian bayes error": State(
        ":GaussianBayesError",
        _plain("error", "class_errors", "standard_error", "bhattacharyya_bound", "chernoff_bound"),
    ),
    "learned classifier": EstimatorState(
        ":LearnedNeighborsClassifier", LEARNED_CLASSIFIER, _complete_learned_classifier
    ),
    "learned regressor": EstimatorState(":LearnedNeighborsRegressor", LEARNED_REGRESSOR),
    "learned explanation": State(":LearnedExplanation", LEARNED_EXPLANATION),
    "learned model": State(".learned.estimators:CachedModel", LEARNED_MODEL, _complete_learned_model),
    "learned parameters": State(".learned.fitting:Learned", LEARNED, _complete_learned),
    "segments": State(".learned.segments:Segments", SEGMENTS, _complete_segments),
    "blend": State(".learned.voting:Blend", BLEND),
    "cases": State(".learned.cases:Cases", CASES, _complete_cases),
    "units": State(".learned.model:Units", UNITS),
    "table model": State(":TableModel", TABLE_MODEL, _complete_table_model),
    "column": State(".tables.reading.columns:Column", COLUMN),
    "constant model": State(".tables.models.simple:Constant", CONSTANT),
    "linear model": State(".tables.models.simple:Linear", LINEAR),
    "scaling": State(".tables.features.encoding:Scaling", SCALING),
    "extent": State(".tables.features.drift:Extent", EXTENT),
}


def tag_of(value: Any) -> str | None:
    """None if files cannot hold such a value. Only a class of the right name is imported to find out."""
    name = type(value).__name__
    tags = (tag for tag, state in STATES.items() if state.path.endswith(f":{name}") and state.kind is type(value))
    return next(tags, None)
