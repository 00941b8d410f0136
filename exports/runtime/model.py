"""`mltk.load`: an exported file that takes files, DataFrames and dictionaries."""

import functools
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like

from mltk.core.arguments import checked
from mltk.core.contract.preprocessor import Lexicon
from mltk.core.errors import MltkError, counted, inform, notice
from mltk.core.io.tables import Data
from mltk.core.onnx.ports import Feeds, concatenate, renamed
from mltk.core.options import parsed_options
from mltk.core.runs.display import headline, scores_html
from mltk.core.settings import ReadOptions
from mltk.exports.runtime import active
from mltk.exports.runtime.album import Album
from mltk.exports.runtime.drift import drift
from mltk.exports.runtime.evaluation import Evaluation, evaluate
from mltk.exports.runtime.exported_file import ALL, ExportedFile, kept_columns
from mltk.exports.runtime.gate import Requirement
from mltk.exports.runtime.locating import check_origin, model_file
from mltk.exports.runtime.sampling import Sampler
from mltk.exports.runtime.vectors import WordVectors


class Model(ExportedFile):
    """An exported file, ready to answer. `mltk.load` makes one.

    Attributes:
        path: The `.onnx` file.
        metadata: What the file says of itself, as docs/reference/exported-file.md lays out.
    """

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<mltk.Model {self.path}: {headline(self.metadata)}>"

    def _repr_html_(self) -> str:
        return scores_html(repr(self)[1:-1], self.metadata["metrics"])

    @checked
    def predict(
        self,
        data: Data,
        *,
        keep: Sequence[str] = (),
        keep_all: bool = False,
        spans: bool = False,
        explain: bool = False,
        reasons: int = 0,
        draw: str | os.PathLike[str] | None = None,
        masks: str | os.PathLike[str] | None = None,
        to_label: int | None = None,
        **reading: Any,
    ) -> pd.DataFrame:
        """Return a row an example, in order: `prediction`, and the file's other answers.

        A detector gives a row for each box.

        Args:
            data: A path, a DataFrame (whose index the answers keep), a dictionary of columns, a
                dictionary that is one example, or a list of those.
            keep: Columns of the data to add to the answers, as text.
            keep_all: Add every column of the data.
            spans: For BIO tags, give a row for each entity and not for each word.
            explain: For a table, add `effect_base` and `effect_<column>`, which sum to the answer.
            reasons: For a table, add `reason_1` and so on: so many of the columns that count most.
            draw: A folder in which to write each photo with its boxes, mask or heat map.
            masks: A folder in which to write each photo's mask, as a PNG file.
            to_label: Give only so many rows that have no target, those most worth labelling: each
                with its `row` from 0, its columns, an empty one to fill in, and its `prediction`.
            **reading: How a file was written: `encoding`, `no_header` and so on.
        """
        keep = ALL if keep_all else keep
        if to_label is not None:
            others = bool(spans or explain or reasons or draw or masks)
            return pd.DataFrame(self.rows_to_label(data, to_label, reading, others))
        if spans:
            return pd.DataFrame(concatenate(list(self.span_blocks(data, keep, reading))))
        as_written = all(value is None for value in reading.values())
        more = keep or explain or reasons or draw or masks or self.lists_hits
        plain = None if more or not as_written else self._plain(data)
        folders = {"draw": draw, "masks": masks}
        columns = plain or concatenate(
            list(self.answer_blocks(data, keep, reading, explain, reasons, folders))
        )
        frame = pd.DataFrame(columns, copy=False)
        aligned = self.spec.preprocessor.follows_rows and not self.lists_hits
        if aligned and isinstance(data, pd.DataFrame | pd.Series) and len(data) == len(frame):
            frame.index = data.index
        return frame

    @checked
    def prepare(self, graph: Data, **reading: Any) -> "PreparedGraph":
        """Run a model of nodes on a graph once, so that asking about any of them costs little."""
        return PreparedGraph(self, graph, reading)

    @checked
    def evaluate(
        self,
        data: Data,
        *,
        target: str | None = None,
        against: str | os.PathLike[str] | None = None,
        metric: str | None = None,
        require: Sequence[str] = (),
        by: str | None = None,
        none_label: str | None = None,
        fail_if_worse: bool = False,
        **reading: Any,
    ) -> dict[str, Any]:
        """Return the task's metrics, with those of a model that ignores its input as "baseline".

        Args:
            data: Examples with their true answers.
            target: The column of true answers, if it is not named as in training.
            against: Another model to score on the same rows. The "difference" is then given.
            metric: What to compare by, with that model and with the baseline ("over_baseline").
            require: Floors, such as "auc>=0.8". Those that are missed are listed in "failures".
            by: A column, for each of whose values "per_segment" has the scores.
            none_label: The true class for which abstaining is the right answer.
            fail_if_worse: List in "failures" a model that is clearly worse than the other, or
                than the baseline.
            **reading: How a file was written: `encoding`, `no_header` and so on.
        """
        floors = list(Requirement.parse([require] if isinstance(require, str) else require))
        of_words = isinstance(self.spec.preprocessor, Lexicon)
        if of_words and not (against or metric or by or fail_if_worse):
            scores = self.vectors.evaluate(data, parsed_options(ReadOptions, reading))
        else:
            asked = Evaluation(target, metric, by, none_label, fail_if_worse, reading)
            scores = evaluate(self, None if against is None else load(against), data, asked)
        if not (floors or fail_if_worse):
            return scores
        failures = [floor.failure(scores) for floor in floors]
        for key, rival in {"difference": against, "over_baseline": "the baseline"}.items():
            if fail_if_worse and rival and scores[key]["verdict"] == "worse":
                failures.append(f"It is clearly worse than {os.fspath(rival)}.")
        return scores | {"failures": list(filter(None, failures))}

    @checked
    def drift(
        self, data: Data, *, ignore: Sequence[str] = (), **reading: Any
    ) -> list[dict[str, Any]]:
        """Return each input's `column`, its `score` and whether it has `drifted` since training.

        The columns in `ignore` are left out, as is the one that says when a row happened.
        """
        return drift(self, data, [ignore] if isinstance(ignore, str) else ignore, reading)

    @checked
    def sample(
        self,
        count: int,
        *,
        seed: int | None = None,
        prompt: str | None = None,
        temperature: float | None = None,
    ) -> pd.DataFrame:
        """Draw new examples from a model with no target, with the columns of `mltk sample`."""
        blocks = self.sampler.blocks(count, seed, prompt, temperature)
        return self.sampler.preprocessor.to_frame(concatenate(list(blocks)))

    @functools.cached_property
    def sampler(self) -> Sampler:
        return Sampler(self)

    @checked
    def neighbours(
        self, *words: str, minus: Sequence[str] = (), count: int = 10
    ) -> list[tuple[str, float]]:
        """Return the words whose vectors are nearest to `words` less `minus`, with cosines."""
        return self.vectors.neighbours(words, [minus] if isinstance(minus, str) else minus, count)

    @functools.cached_property
    def vectors(self) -> WordVectors:
        return WordVectors(self)

    def _plain(self, data: Data) -> Feeds | None:
        """Return the columns of `predict` by a short cut, if the data is plain enough."""
        if not (feeds := self.adapter.decode_plain(data)):
            return None
        answers = self.run_batches(feeds)
        if self._overflowed(answers).any():
            return None
        self.monitor.warn(self.monitor.count(feeds), len(next(iter(answers.values()))))
        return self.as_columns(answers, {})

    def rows_to_label(self, data: Data, count: int, reading: dict[str, Any], others: bool) -> Feeds:
        """Return the columns of `predict --to-label`. `others` says if more were asked for."""
        if others:
            raise MltkError("--to-label gives a file to fill in. Leave out the other additions.")
        answered = self.stream_answers(data, (), reading)
        return active.to_label(self, answered, count, active.labels_of(self, data, reading))

    def span_blocks(
        self, data: Data, keep: Sequence[str], reading: dict[str, Any]
    ) -> Iterator[Feeds]:
        """Yield the columns of `predict --spans`, a block at a time."""
        keep, output = [keep] if isinstance(keep, str) else keep, next(iter(self.answers.values()))
        options = self.read_options(data, reading)
        for table, columns in self.adapter.spans(data, options, keep, output, self.call):
            yield columns | renamed(kept_columns(table, keep), columns)

    def answer_blocks(
        self,
        data: Data,
        keep: Sequence[str],
        reading: dict[str, Any],
        explain: bool = False,
        reasons: int = 0,
        folders: Mapping[str, str | os.PathLike[str] | None] | None = None,
    ) -> Iterator[Feeds]:
        """Yield the columns of `predict`, a block at a time. `folders` has those for pictures."""
        keep = [keep] if isinstance(keep, str) else keep
        if reasons < 0:
            raise MltkError(f"--reasons takes a number of columns, not {reasons}.")
        explainer = self.explainer if explain or reasons else None
        albums = [Album(self, flag, own, data) for flag, own in (folders or {}).items() if own]
        preprocessor, without_hits = self.adapter.preprocessor, 0
        for block, answers in self.stream_answers(data, keep, reading):
            for album in albums:
                album.add(block, answers)
            beside = block.columns | renamed(kept_columns(block.table, keep), block.columns)
            effects = explainer.as_columns(block, answers, explain, reasons) if explainer else {}
            if self.lists_hits:
                columns = self.as_hits(answers, beside)
                without_hits += int((answers["prediction"] == "").all(1).sum())
            else:
                columns = self.as_columns(answers | effects, beside)
            leading = preprocessor.leading if preprocessor.follows_rows else block.columns
            yield {name: columns[name] for name in leading if name in columns} | columns
        if without_hits:
            notice(f"There is no row for {counted(without_hits, 'example')} with nothing found.")
        for album in albums:
            inform(f"Wrote {counted(len(album.written), 'picture')} to {album.folder}.")


class PreparedGraph:
    """A model's answers for one graph, as it was when `Model.prepare` read it."""

    def __init__(self, model: Model, graph: Data, reading: dict[str, Any]) -> None:
        first, second = itertools.tee(model.stream_answers(graph, (), reading))
        self.adapter = model.adapter.prepared(first)
        [(block, answers)] = second
        self._answers = pd.DataFrame(model.as_columns(answers, block.columns))

    def predict(self, nodes: Any = None) -> pd.DataFrame:
        """Return the rows of `Model.predict` for all the nodes, or for an id, a list or a table."""
        if nodes is None:
            return self._answers.copy()
        if isinstance(nodes, Mapping) and any(map(is_list_like, nodes.values())):
            nodes = pd.DataFrame(nodes)
        if isinstance(nodes, pd.DataFrame):
            nodes = nodes.to_dict("records")
        ids = list(nodes) if is_list_like(nodes) and not isinstance(nodes, Mapping) else [nodes]
        return self._answers.take(self.adapter.items(ids)).reset_index(drop=True)


@checked
def load(model: str | os.PathLike[str], *, device: str = "auto") -> Model:
    """Open an `.onnx` file that mltk exported, or the one in a run's folder.

    `device` is "auto", "cpu" or "cuda". "cuda" that cannot be had is an error.
    """
    loaded = Model(model_file(model), device)
    check_origin(model, loaded)
    return loaded
