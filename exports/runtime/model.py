"""`mltk.load`: an exported file that takes files, DataFrames and dictionaries."""

import functools
import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from mltk.core import runs
from mltk.core.blueprint import Blueprint
from mltk.core.errors import MltkError, gist
from mltk.core.heads import Score, Supervised
from mltk.core.kinds.schema import Block
from mltk.core.kinds.table.records import Records
from mltk.core.kinds.table.schema import TableSchema
from mltk.core.options import parsed_options
from mltk.core.readers.tables import Data
from mltk.core.sessions import Session
from mltk.core.settings import Reading
from mltk.core.tensors import Array, Feeds, joined
from mltk.exports.runtime import evaluating
from mltk.exports.runtime.devices import on_gpu
from mltk.exports.runtime.metadata import read_metadata
from mltk.exports.runtime.sampling import Sampler
from mltk.exports.runtime.vectors import WordVectors


class Model:
    """An exported file, ready to answer. `mltk.load` makes one.

    Attributes:
        path: The `.onnx` file.
        metadata: What the file says of itself, as docs/exported-file.md lays out.
    """

    def __init__(self, path: Path, device: str = "auto", threads: int = 0) -> None:
        self.path = path
        try:
            session = Session(content := path.read_bytes(), threads)
            entries = session.native.get_modelmeta().custom_metadata_map
            self.metadata = read_metadata(path, entries)
            self._blueprint = Blueprint.from_json(self.metadata)
            self._call = on_gpu(content, self._blueprint, device, threads) or session.run
        except (MltkError, OSError):
            raise
        except Exception as error:  # onnxruntime's exceptions have no common base.
            raise MltkError(
                f"{path} is not a whole ONNX file that this mltk can load ({gist(error)}). "
                "Export it again, or upgrade mltk."
            ) from error

    def predict(self, data: Data, *, keep: Sequence[str] = (), **reading: Any) -> pd.DataFrame:
        """One row an example, in order: `prediction`, then `probability_<class>` for each class.

        Args:
            data: A path, a DataFrame (whose index the answers keep), a dictionary of columns, a
                dictionary that is one example, or a list of those.
            keep: Columns of the data to add to the answers, as text.
            **reading: How a file was written: `encoding`, `no_header` and so on.
        """
        plain = None if keep or reading else self._plain(data)
        columns = plain or joined(list(self._answer_blocks(data, keep, reading)))
        frame = pd.DataFrame(columns, copy=False)
        if isinstance(data, pd.DataFrame | pd.Series) and len(data) == len(frame):
            frame.index = data.index
        return frame

    def evaluate(self, data: Data, *, target: str | None = None, **reading: Any) -> dict[str, Any]:
        """The task's metrics, with those of a model that ignores its input under "baseline".

        `target` names the column of true answers, if it is not named as in training.
        """
        head = self._blueprint.head
        if isinstance(head, Score):
            return evaluating.of_scores(self, head, data, target, reading)
        if isinstance(head, Supervised):
            return evaluating.of_answers(self, head, data, target or head.target, reading)
        return self._vectors.evaluate(data, parsed_options(Reading, reading))

    def sample(
        self,
        count: int,
        *,
        seed: int | None = None,
        prompt: str | None = None,
        temperature: float | None = None,
    ) -> pd.DataFrame:
        """Of a model with no target: new examples, with the columns of `mltk sample`."""
        frame = pd.DataFrame(joined(list(self._sampler.blocks(count, seed, prompt, temperature))))
        for number in getattr(self._blueprint.schema, "numbers", ()):
            if number.decimals == 0 and not (frame[number.name].abs() >= 2**63).any():
                frame[number.name] = frame[number.name].astype(
                    "Int64" if number.spread.gaps else int
                )
        return frame.replace("", None) if self.metadata["kind"] == "table" else frame

    @functools.cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self)

    def neighbours(
        self, *words: str, minus: Sequence[str] = (), count: int = 10
    ) -> list[tuple[str, float]]:
        """Of word vectors: the words nearest to the sum of `words` less `minus`, with cosines."""
        return self._vectors.neighbours(words, [minus] if isinstance(minus, str) else minus, count)

    @functools.cached_property
    def _vectors(self) -> WordVectors:
        return WordVectors(self)

    @functools.cached_property
    def _records(self) -> Records | None:
        schema = self._blueprint.schema
        usable = isinstance(schema, TableSchema) and self.metadata["contents"] == "model"
        return Records(cast(TableSchema, schema), self._blueprint.missing) if usable else None

    def _plain(self, data: Data) -> Feeds | None:
        """The columns of `predict` by a short way, if the data is a table of plain values."""
        feeds = self._records and self._records.decode(data)
        if not feeds:
            return None
        answers = self._blueprint.schema.answer(feeds, self._call)
        return None if _overflowed(answers).any() else self._blueprint.head.columns(answers)

    def _answer_blocks(
        self, data: Data, keep: Sequence[str], reading: dict[str, Any]
    ) -> Iterator[Feeds]:
        """The columns of `predict`, a block at a time."""
        keep = [keep] if isinstance(keep, str) else keep
        for block, answers in self._run(data, keep, reading):
            columns = self._blueprint.head.columns(answers) | block.columns
            for column in map(block.table.__getitem__, dict.fromkeys(keep)):
                name = f"input_{column.name}" if column.name in columns else column.name
                columns[name] = column.texts()
            yield columns

    def _run(
        self, data: Data, expected: Sequence[str], reading: dict[str, Any]
    ) -> Iterator[tuple[Block, Feeds]]:
        if self.metadata["contents"] != "model":
            raise MltkError(
                f"{self.path} holds a {self.metadata['contents']} that takes tensors, not raw "
                "input. Use the model.onnx of an export without --tensors."
            )
        schema, head, answered = self._blueprint.schema, self._blueprint.head, False
        told = parsed_options(Reading, reading)
        told = replace(told, missing=told.missing + self._blueprint.missing)
        for block in schema.stream(data, told, expected):
            if not block.feeds:
                assert isinstance(head, Supervised)
                yield block, _blank(head.trivial(len(block.table)))
                continue
            answered = True
            answers = schema.answer(block.feeds, self._call)
            for row in block.table.rows[_overflowed(answers)][:1]:
                raise MltkError(
                    f"{block.table.source}, row {row}: a number is so far outside the training "
                    "data that the model overflows. Correct or empty it."
                )
            yield block, answers
        if not answered:
            raise MltkError("None of the examples can be read.")


def load(model: str | os.PathLike[str], *, device: str = "auto") -> Model:
    """Open an `.onnx` file that mltk exported, or the one in a run's folder.

    `device` is "auto", "cpu" or "cuda". "cuda" that cannot be had is an error.
    """
    return Model(model_file(model), device)


def model_file(model: str | os.PathLike[str]) -> Path:
    path = Path(model).expanduser()
    if path.is_dir():
        if not (path / runs.MODEL).exists():
            runs.finished_record(path)
            raise MltkError(
                f"{path} has not been exported. Run: mltk export --onnx {shlex.quote(str(path))}"
            )
        path /= runs.MODEL
    if not path.exists():
        raise MltkError(f"{path} does not exist. Name an .onnx file, or a run that was exported.")
    return path


def _overflowed(answers: Feeds) -> Array:
    numbers = answers.get("probabilities", answers["prediction"])
    if numbers.dtype == object:
        return np.zeros(len(numbers), bool)
    return np.asarray(~np.isfinite(numbers.reshape(len(numbers), -1)).all(axis=1))


def _blank(answers: Feeds) -> Feeds:
    return {
        name: np.full(values.shape, None if values.dtype == object else np.float32("nan"))
        for name, values in answers.items()
    }
