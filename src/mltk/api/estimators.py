"""`mltk.Classifier` and `mltk.Regressor`: any family as a scikit-learn estimator."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from mltk.core.contract.family import load_family
from mltk.core.errors import MltkError
from mltk.core.files import temporary_folder
from mltk.core.io.table import cell_text
from mltk.core.onnx.ports import Array
from mltk.core.registry import Builder
from mltk.core.runs.loading import PathLike, Plugin
from mltk.core.training.config import resolve_config
from mltk.core.training.pipeline import run_training
from mltk.core.training.split import MIN_EXAMPLES
from mltk.exports.onnx.pipeline import export
from mltk.exports.unexported import UnexportedModel

_TARGET, _WEIGHT, _TEXT = "(target)", "(weight)", "text"


class DataError(MltkError, ValueError):
    """scikit-learn expects a ValueError for data that cannot be fitted."""


class _StoredRun:
    """A run's files, held in memory. Only they are pickled, and the network is made from them."""

    def __init__(self, folder: Path, plugin: Plugin | None) -> None:
        paths = filter(Path.is_file, folder.rglob("*"))
        self.files, self.plugin = {p.relative_to(folder): p.read_bytes() for p in paths}, plugin

    def __getstate__(self) -> dict[str, Any]:
        return {"files": self.files, "plugin": self.plugin}

    @contextlib.contextmanager
    def on_disk(self) -> Iterator[Path]:
        with temporary_folder() as folder:
            for name, content in self.files.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            yield folder

    @functools.cached_property
    def model(self) -> UnexportedModel:
        with self.on_disk() as folder:
            return UnexportedModel(folder, self.plugin)


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def __init__(self, family: str | Builder = "auto", **options: Any) -> None:
        self.family = family
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"family": self.family, **self._options}

    def set_params(self, **params: Any) -> Self:
        self.family = params.pop("family", self.family)
        self._options = self._options | params
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def export(self, path: PathLike, **options: Any) -> Path:
        """Write one verified ONNX file. `options` are those of `mltk.export`."""
        check_is_fitted(self)
        with self._run.on_disk() as folder:
            return export(folder, path, plugin=self._run.plugin, **options)

    def _frame(self, inputs: Any, *, reset: bool) -> pd.DataFrame:
        """Return the inputs as a table, with the column names that it had in fitting."""
        flat = isinstance(inputs, list | tuple | pd.Series) or getattr(inputs, "ndim", 0) == 1
        if flat and any(isinstance(item, str) for item in inputs):
            inputs = np.array(inputs, object)[:, None]
            names = [_TEXT]
        elif not isinstance(inputs, pd.DataFrame):
            inputs = check_array(inputs, dtype=None, ensure_all_finite="allow-nan", estimator=self)
            names = [f"x{number}" for number in range(inputs.shape[1])]
        else:
            names = list(map(str, inputs.columns))
        validate_data(self, inputs, reset=reset, skip_check_array=True)
        if reset:
            self._names = names
        return pd.DataFrame(inputs).set_axis(self._names, axis=1).reset_index(drop=True)

    def _fit(self, inputs: Any, target: Array, sample_weight: Any, **settings: Any) -> Self:
        frame, options = self._frame(inputs, reset=True), settings | self._options
        check_consistent_length(frame, target, sample_weight)
        if len(frame) == 1:
            raise DataError("One row is too few to fit on: n_samples=1.")
        plugin = self.family if callable(self.family) else options.pop("plugin", None)
        family = load_family(self.family, None if callable(self.family) else plugin)
        known = {option.name for group in family.options.values() for option in group}
        numbers = not isinstance(inputs, pd.DataFrame) and frame.dtypes.iloc[0].kind in "fiub"
        if numbers and "numeric" in known and not options.keys() & {"categorical", "drop", "date"}:
            options.setdefault(
                "numeric", self._names
            )  # None of a matrix's columns is an identifier.
        frame[_TARGET], options["target"] = target, _TARGET
        if sample_weight is not None:
            frame[_WEIGHT], options["weight"] = column_or_1d(sample_weight), _WEIGHT
        # A family that chooses nothing on validation can have every row, once it has been scored.
        closed = family.description.training is None and not family.description.cross_validate
        if unscored := closed and len(frame) < 2 * MIN_EXAMPLES and "valid" not in options:
            options["valid"] = frame
        try:
            with temporary_folder() as folder:
                config = resolve_config(family, {"data": frame, **options}, None)
                run = run_training(replace(config, always_refit=closed), Path(folder, "run"))
                self._run = _StoredRun(run.path, plugin)
                self.metrics_ = {} if unscored else run.metrics["valid"]
        except MltkError as error:
            raise DataError(str(error)) from error
        return self

    def _answers(self, inputs: Any) -> pd.DataFrame:
        check_is_fitted(self, "metrics_")
        return self._run.model.predict(
            self._frame(inputs, reset=False), events=self._options.get("events")
        )


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn classifier of any `family`. `options` are those of `mltk.train`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = _column(y)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise DataError("y has one class only. Give two or more.")
        names = [cell_text(label).strip() for label in self.classes_.tolist()]
        self._fit(
            X, np.array(names, object)[codes], sample_weight, task="classify", not_missing=names
        )
        self._places = self._place_classes(names)
        return self

    def _place_classes(self, names: list[str]) -> dict[str, int]:
        """Return the position in `classes_` of each class, as the model spells it."""
        from mltk.core.io.categories import Matcher

        spelt = self._run.model.answers["probabilities"].labels
        matched = list(map(Matcher(spelt).find, names))
        if clashes := [
            n for n, m in zip(names, matched, strict=True) if m >= 0 and matched.count(m) > 1
        ]:
            raise DataError(
                f"The labels {clashes[0]!r} and {clashes[1]!r} read as one. Rename one."
            )
        return {spelt[match]: place for place, match in enumerate(matched) if match >= 0}

    def predict(self, X: Any) -> Array:
        places = self._answers(X)["prediction"].map(self._places)
        return np.asarray(self.classes_[places.to_numpy(int)])

    def predict_proba(self, X: Any) -> Array:
        answers = self._answers(X)
        chances = np.zeros((len(answers), len(self.classes_)))
        for name, place in self._places.items():
            chances[:, place] = answers[f"probability_{name}"]
        return chances


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A scikit-learn regressor of any `family`. `options` are those of `mltk.train`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit(X, _column(y).astype(float), sample_weight, task="regress")

    def predict(self, X: Any) -> Array:
        return self._answers(X)["prediction"].to_numpy(float, copy=True)


def _column(y: Any) -> Array:
    if y is None:
        raise DataError("Fitting requires y to be passed, but the target y is None.")
    y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
    return np.asarray(column_or_1d(y, warn=True))
