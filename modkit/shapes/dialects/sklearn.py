"""scikit-learn: its bundled and generated data, its splitters, and its scalers and encoders."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from modkit.shapes.dialects.pandas import Table
from modkit.shapes.dialects.python import builtins as python
from modkit.shapes.domain import dims, dtypes
from modkit.shapes.domain.arrays import Array, show
from modkit.shapes.domain.dialect import Dialect
from modkit.shapes.domain.dims import Dim
from modkit.shapes.domain.dtypes import ANY_FLOAT, DType
from modkit.shapes.domain.libraries import NUMPY
from modkit.shapes.domain.objects import ABSENT, Instance, Many, Text
from modkit.shapes.domain.values import UNKNOWN, Value
from modkit.shapes.eval import attributes, external, operators, sequences
from modkit.shapes.eval.native import CLASSES, Builtin, NativeClass, identity, ignore, implements
from modkit.shapes.rules.dispatch import Record
from modkit.shapes.rules.op import Op, read_dtype, sizes
from modkit.shapes.state.joins import is_vague

if TYPE_CHECKING:
    from modkit.shapes.state.machine import Machine

_FLOAT, _INT = dtypes.NAMED["float64"], dtypes.NAMED["int64"]
# For each: the shape of the data, and the number of classes, which is 0 for a regression.
BUNDLED = {
    "load_iris": ((150, 4), 3),
    "load_wine": ((178, 13), 3),
    "load_breast_cancer": ((569, 30), 2),
    "load_digits": ((1797, 64), 10),
    "fetch_olivetti_faces": ((400, 4096), 40),
    "load_diabetes": ((442, 10), 0),
    "fetch_california_housing": ((20640, 8), 0),
}
# For each: its positional parameters, its default number of features, and its targets' dtype.
GENERATED = {
    "make_classification": ("n_samples n_features", 20, _INT),
    "make_regression": ("n_samples n_features", 100, _FLOAT),
    "make_blobs": ("n_samples n_features", 2, _INT),
    "make_friedman1": ("n_samples n_features", 10, _FLOAT),
    "make_moons": ("n_samples", 2, _INT),
    "make_circles": ("n_samples", 2, _INT),
    "make_swiss_roll": ("n_samples", 3, _FLOAT),
    "make_s_curve": ("n_samples", 3, _FLOAT),
}


def _array(dtype: DType, *shape: Value) -> Array:
    sizes = (size if isinstance(size, Dim) else dims.unknown_size() for size in shape)
    return Array(sizes, dtype, library=NUMPY)


class _Bunch(Record):
    def subscript(self, m: Machine, key: Value) -> Value:
        return self.attribute(m, key) if type(key) is str else UNKNOWN


def _load(name: str, m: Machine, *, return_X_y: Value = False, **options: Value) -> Value:
    (rows, features), classes = BUNDLED[name]
    if options.get("as_frame", False) is not False or type(return_X_y) is not bool:
        return UNKNOWN
    count = dims.unknown_size() if "n_class" in options else rows
    dtype = dtypes.FLOAT32 if name == "fetch_olivetti_faces" else _FLOAT
    data, target = _array(dtype, count, features), _array(_INT if classes else _FLOAT, count)
    fields = {"data": data, "target": target, "feature_names": (Text(),) * features}
    if classes and name != "fetch_olivetti_faces":
        fields["target_names"] = _array(dtypes.ANY, classes)
    if name in ("load_digits", "fetch_olivetti_faces"):
        fields["images"] = _array(data.dtype, count, *[math.isqrt(features)] * 2)
    return (data, target) if return_X_y else _Bunch(**fields)


def _generate(name: str, m: Machine, *args: Value, **options: Value) -> Value:
    parameters, features, dtype = GENERATED[name]
    given = dict(zip(parameters.split(), args, strict=False)) | options
    if any(given.get(more, False) is not False for more in ("coef", "return_centers")):
        return UNKNOWN
    if not isinstance(given.get("centers", 1), Dim | None):
        given["n_features"] = UNKNOWN  # The centres have them.
    data = _array(_FLOAT, given.get("n_samples", 100), given.get("n_features", features))
    targets = given.get("n_targets", 1)
    if type(targets) is not int:
        return data, UNKNOWN
    return data, _array(dtype, data.shape[0], *[targets] * (targets > 1))


for _name in BUNDLED:
    implements("sklearn.datasets", _name)(partial(_load, _name))
for _name in GENERATED:
    implements("sklearn.datasets", _name)(partial(_generate, _name))


@implements("sklearn.datasets", "make_multilabel_classification")
def _multilabel(
    m: Machine, n_samples: Value = 100, n_features: Value = 20, **options: Value
) -> Value:
    if options.keys() & {"sparse", "return_indicator", "return_distributions"}:
        return UNKNOWN
    labels = _array(_INT, n_samples, options.get("n_classes", 5))
    return _array(_FLOAT, labels.shape[0], n_features), labels


@implements("sklearn.preprocessing", "scale minmax_scale normalize")
def _rescaled(
    m: Machine, X: Value, *args: Value, return_norm: Value = False, **options: Value
) -> Value:
    return (
        _array(ANY_FLOAT, *X.shape)
        if type(X) is Array and X.rank and return_norm is False
        else UNKNOWN
    )


def _rows(m: Machine, name: str, arrays: tuple[Value, ...]) -> Dim:
    """The number of samples, which all the arrays must have."""

    def agree(m: Machine, *arrays: Value) -> Value:
        op = Op(m, name, NUMPY)
        counts = [op.axis(x, 0)[1] for x in [op.array(x) for x in arrays]]
        return [op.same(counts[0], count, "arrays of one length") for count in counts][-1]

    known = [x for x in arrays if type(x) is Array and x.rank]
    count = external.run(m, agree, *known) if known else None
    return count if isinstance(count, Dim) else dims.unknown_size()


def _share(size: Value, total: Dim, rounded: Callable[[float], int]) -> Dim | None:
    if type(size) is float and type(total) is int:
        return rounded(size * total)
    return size if type(size) is int or size is None else dims.unknown_size()


@implements("sklearn.model_selection", "train_test_split")
def _split(
    m: Machine, *arrays: Value, test_size: Value = None, train_size: Value = None, **options: Value
) -> Value:
    total = _rows(m, "train_test_split", arrays)
    test = _share(0.25 if test_size is train_size is None else test_size, total, math.ceil)
    train = _share(train_size, total, math.floor)
    train = total - (test or 0) if train is None else train
    counts = (train, total - train if test is None else test)

    def part(x: Value, count: Dim) -> Value:
        if type(x) is Table:
            return Table(*x.columns)
        if type(x) is Array and x.rank:
            return x.replace((count, *x.shape[1:]))
        return (
            m.heap.new([Many(sequences.any_item(sequences.items_of(m, x)), count=count)])
            if isinstance(x, list | tuple | range)
            else UNKNOWN
        )

    return m.heap.new([part(x, count) for x in arrays for count in counts])


@implements("sklearn.utils", "shuffle")
def _shuffle(m: Machine, *arrays: Value, random_state: Value = None) -> Value:
    _rows(m, "shuffle", arrays)
    kept = [x if type(x) is Array else UNKNOWN for x in arrays]
    return kept[0] if len(kept) == 1 else m.heap.new(kept)


@implements("sklearn.utils", "gen_batches")
def _batch_slices(m: Machine, n: Value, batch_size: Value) -> Value:
    start = dims.unknown_int()
    step = batch_size if isinstance(batch_size, Dim) else dims.unknown_size()
    return python.iterator(m, [Many(slice(start, start + step))])


def _folds(m: Machine, self: Instance, *args: Value, **named: Value) -> Value:
    total = _rows(m, "split", (*args, *named.values()))
    options = getattr(attributes.get(m, self, "_options"), "fields", {})
    folds = options.get("n_splits", options.get("first") or 5)
    if self.cls.name in ("KFold", "StratifiedKFold") and type(total) is type(folds) is int:
        test: Dim = dims.ceil_divide(total, max(folds, 1))  # The first fold stands for all.
        return python.iterator(m, [Many((_array(_INT, total - test), _array(_INT, test)))])
    return python.iterator(m, [Many((_array(_INT, UNKNOWN), _array(_INT, UNKNOWN)))])


def _configure(m: Machine, self: Instance, *args: Value, **options: Value) -> None:
    m.heap.set(self.attrs, "_options", Record(first=args[0] if args else None, **options))


for _name in (
    "KFold",
    "StratifiedKFold",
    "GroupKFold",
    "ShuffleSplit",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
):
    _splitter = NativeClass({"__init__": _configure, "split": _folds})
    CLASSES[f"sklearn.model_selection.{_name}"] = _splitter


def _matrix(m: Machine, self: Instance, x: Value) -> Array:
    if type(x) is Table:
        x = attributes.get(m, x, "values")
    if type(x) is not Array or x.rank is None:
        return _array(ANY_FLOAT, UNKNOWN, *m.facts.new_sizes(["features"]))
    if x.rank != 2:
        m.fail(f"{self.cls.name} needs (samples, features), got {show(x.shape)}", x)
    return NUMPY.adopt(x)


def _fit(m: Machine, self: Instance, X: Value, y: Value = None, **named: Value) -> Instance:
    m.heap.set(self.attrs, "_outputs", ABSENT)
    shape = sizes(_matrix(m, self, X).shape)
    m.heap.set(self.attrs, "_rank", UNKNOWN if is_vague(shape[0]) else dims.minimum(*shape))
    m.heap.set(self.attrs, "n_features_in_", features := _matrix(m, self, X).shape[1])
    if self.cls.name == "StandardScaler":
        for name in ("mean_", "scale_", "var_"):
            m.heap.set(self.attrs, name, _array(ANY_FLOAT, features))
    return self


def _transform(m: Machine, self: Instance, X: Value) -> Value:
    array, fitted = _matrix(m, self, X), attributes.get(m, self, "n_features_in_")
    rows, features = sizes(m.facts.resolve(array.shape))
    if isinstance(fitted, Dim) and m.facts.equal(m.facts.resolve(fitted), features) is False:
        m.fail(f"{self.cls.name} was fitted on {fitted} features, got {show(array.shape)}", X)
    options = getattr(attributes.get(m, self, "_options"), "fields", {})
    if self.cls.name == "OneHotEncoder":
        dense = options.get("sparse_output") is False
        codes = _array(read_dtype(options.get("dtype", _FLOAT)), rows, _outputs(m, self))
        return codes if dense else _sparse(codes)
    if self.cls.name in ("PCA", "TruncatedSVD"):
        count = options.get("n_components", options.get("first"))
        if count is None:
            count = 2 if self.cls.name != "PCA" else attributes.get(m, self, "_rank")
        return _array(ANY_FLOAT, rows, count if isinstance(count, Dim) else _outputs(m, self))
    if self.cls.name in ("PolynomialFeatures", "SimpleImputer"):
        return _array(ANY_FLOAT, rows, _outputs(m, self)) if type(X) is Array else UNKNOWN
    if self.cls.name == "OrdinalEncoder":
        return _array(read_dtype(options.get("dtype", _FLOAT)), rows, features)
    dtype = array.dtype if array.dtype.kind == "f" else ANY_FLOAT
    return _array(dtype, rows, fitted if isinstance(fitted, int) else features)


def _outputs(m: Machine, self: Instance) -> Value:
    """The number of columns that fitting has settled on."""
    if "_outputs" not in self.attrs:
        m.heap.set(self.attrs, "_outputs", *m.facts.new_sizes(["features"]))
    return self.attrs["_outputs"]


def _sparse(array: Array) -> Value:
    fields = {"shape": array.shape, "toarray": Builtin(lambda m: array)}
    return Record(
        **fields, astype=Builtin(lambda m, dtype: _sparse(array.replace(dtype=read_dtype(dtype))))
    )


def _count_words(m: Machine, self: Instance, texts: Value, y: Value = None) -> Value:
    return _sparse(_array(dtypes.ANY, sequences.length(m, texts), _outputs(m, self)))


for _name in ("CountVectorizer", "TfidfVectorizer"):
    CLASSES[f"sklearn.feature_extraction.text.{_name}"] = NativeClass(
        {
            "__init__": ignore,
            "fit": identity,
            "transform": _count_words,
            "fit_transform": _count_words,
        }
    )


def _fit_transform(m: Machine, self: Instance, X: Value, y: Value = None) -> Value:
    return _transform(m, _fit(m, self, X), X)


def _labels(m: Machine, self: Instance, y: Value) -> Value:
    return _array(_INT, sequences.length(m, y))


_TRANSFORMER: dict[str, Callable[..., Value]] = {
    "__init__": _configure,
    "fit": _fit,
    "transform": _transform,
    "fit_transform": _fit_transform,
}
SCALERS = "StandardScaler MinMaxScaler MaxAbsScaler RobustScaler QuantileTransformer"
for _name in SCALERS.split():
    _methods = _TRANSFORMER | {"inverse_transform": _transform}
    CLASSES[f"sklearn.preprocessing.{_name}"] = NativeClass(_methods)
for _name in ("Normalizer", "OneHotEncoder", "OrdinalEncoder", "PolynomialFeatures"):
    CLASSES[f"sklearn.preprocessing.{_name}"] = NativeClass(_TRANSFORMER)
for _name in ("decomposition.PCA", "decomposition.TruncatedSVD", "impute.SimpleImputer"):
    CLASSES[f"sklearn.{_name}"] = NativeClass(_TRANSFORMER)
CLASSES["sklearn.preprocessing.LabelEncoder"] = NativeClass(
    {"fit": lambda m, self, y: self, "transform": _labels, "fit_transform": _labels}
)


def _one_hot(m: Machine, self: Instance, y: Value) -> Value:
    return _array(_INT, sequences.length(m, y), _outputs(m, self))


for _name in ("LabelBinarizer", "MultiLabelBinarizer"):
    CLASSES[f"sklearn.preprocessing.{_name}"] = NativeClass(
        {"fit": identity, "transform": _one_hot, "fit_transform": _one_hot}
    )


def _through_steps(name: str, m: Machine, self: Instance, X: Value, y: Value = None) -> Value:
    for step in sequences.items_of(m, attributes.get(m, self, "_steps")):
        X = m.call(attributes.get(m, step, name), X) if type(step) is Instance else UNKNOWN
    return X


def _start_pipeline(m: Machine, self: Instance, steps: Value, **options: Value) -> None:
    pairs = sequences.items_of(m, steps)
    last = [pair[-1] if type(pair) is tuple and pair else UNKNOWN for pair in pairs]
    m.heap.set(self.attrs, "_steps", tuple(last))


CLASSES["sklearn.pipeline.Pipeline"] = NativeClass(
    {
        "__init__": _start_pipeline,
        "__getitem__": lambda m, self, index: (
            operators.subscript(m, self.attrs["_steps"], index) if type(index) is int else UNKNOWN
        ),
        "fit": lambda m, self, *data: (_through_steps("fit_transform", m, self, *data), self)[1],
        **{name: partial(_through_steps, name) for name in ("transform", "fit_transform")},
    }
)
implements("sklearn.pipeline", "make_pipeline")(
    lambda m, *steps: m.call(external.named(m, "sklearn.pipeline.Pipeline"), tuple(zip(steps)))
)


@implements("sklearn.utils", "compute_class_weight class_weight.compute_class_weight")
def _class_weights(m: Machine, class_weight: Value, *, classes: Value, y: Value) -> Value:
    return _array(_FLOAT, sequences.length(m, classes))


def _metric(name: str, m: Machine, y_true: Value, y_pred: Value, /, **options: Value) -> Value:
    _rows(m, name, (y_true, y_pred))
    return UNKNOWN


_METRICS = """
    accuracy_score balanced_accuracy_score f1_score precision_score recall_score roc_auc_score
    average_precision_score log_loss confusion_matrix classification_report r2_score
    mean_squared_error root_mean_squared_error mean_absolute_error
"""
for _name in _METRICS.split():
    implements("sklearn.metrics", _name)(partial(_metric, _name))

DIALECT = Dialect(read_only=("sklearn.",))
