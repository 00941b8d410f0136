"""An exported file, run block by block on a user's data. Only that needs its kind's plugin."""

import functools
import json
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np

from mltk.core.contract.adapter import Adapter
from mltk.core.contract.batching import Runner, side_by_side
from mltk.core.contract.inspector import Inspector
from mltk.core.data.examples import Block
from mltk.core.errors import MltkError, error_summary, notice
from mltk.core.io.iso_dates import IsoDates
from mltk.core.io.table import Table
from mltk.core.io.tables import Data, with_named_table
from mltk.core.onnx.ports import Array, Feeds, Output, Port, renamed
from mltk.core.onnx.sessions import Session
from mltk.core.options import parsed_options
from mltk.core.runs.spec import InputSpec, migrate, missing_kind, read_inputs
from mltk.core.settings import ReadOptions
from mltk.exports.runtime.devices import uses_gpu
from mltk.exports.runtime.effects import Explainer
from mltk.exports.runtime.fastest import Fastest
from mltk.exports.runtime.monitor import Monitor

KEY = "mltk"  # Of the JSON that a file carries about itself.
FORMAT = 3
ALL = ("\0all",)  # In the place of the names of columns to keep.


class ExportedFile:
    """What the commands and the server share of a file.

    Attributes:
        answers: How the head describes each of its outputs.
        call: Runs the file on one batch of decoded inputs, in which dates are always days.
    """

    _pool: Executor | None = None  # With a GPU, one batch is preprocessed while another is on it.

    def __init__(self, path: Path, device: str = "auto", threads: int = 0) -> None:
        self.path, self._settings = path, (device, threads)
        self._open(path.read_bytes())

    def __getstate__(self) -> tuple[Any, ...]:
        """Send the file's bytes along, since a worker may be on another machine."""
        return self.path, self._settings, self._content

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.path, self._settings, content = state
        self._open(content)

    def _open(self, content: bytes) -> None:
        path, (device, threads), self._content = self.path, self._settings, content
        try:
            session = self.session
            self.metadata = _read_metadata(path, session.native.get_modelmeta().custom_metadata_map)
            answers = msgspec.convert(self.metadata["answers"], list[Output])
            self.answers = {output.name: output for output in answers}
            if self.missing_kind and device != "cuda":
                self.call: Runner = session.run
            # In a lower precision the two devices differ by more than rounding, so one is kept to.
            elif (device == "cuda" or "precision" in self.metadata) and uses_gpu(device):
                self.call = Fastest(self._open_on_gpu())
                del self.session  # It holds another copy of the weights.
            else:
                batching = self.spec.preprocessor.batching
                self.call = batching.runner(content, self.metadata, session.run, threads)
                if "precision" not in self.metadata and uses_gpu(device):
                    self.call = Fastest(self._open_on_gpu(), self.call)
            if (dates := self.iso_dates).inputs:
                run = self.call
                self.call = lambda feeds: run(dates.to_strings(feeds))
            if self.depends_on_batch:
                notice(f"In {path} an answer depends a little on its batch. Export its run again.")
        except (MltkError, OSError):
            raise
        except Exception as error:  # onnxruntime's exceptions have no common base.
            raise MltkError(
                f"{path} is not a whole ONNX file that this mltk can load "
                f"({error_summary(error)}). Export it again, or upgrade mltk."
            ) from error

    def _open_on_gpu(self) -> list[Runner]:
        import onnx  # It takes a second, so it is kept off the CPU's path.

        from mltk.exports.runtime.accelerated import Accelerated

        proto = onnx.load_from_string(self._content)
        accelerated = Accelerated(proto, self.spec, "cuda", self._settings[1])
        self._pool = accelerated.pool
        return accelerated.ways

    def run_batches(self, feeds: Feeds) -> Feeds:
        """Return the outputs for any number of decoded examples."""
        batching = self.spec.preprocessor.batching
        if self._pool is None:
            return batching.run(feeds, self.call)
        with side_by_side(self._pool):
            return batching.run(feeds, self.call)

    @functools.cached_property
    def session(self) -> Session:
        """The whole file on the CPU, which takes its inputs as any caller gives them."""
        return Session(self._content, self._settings[1])

    @property
    def depends_on_batch(self) -> bool:
        """Whether it is in int8 with one scale for each call, as formats 1 and 2 could be."""
        return bool(self.metadata.get("precision", {}).get("depends_on_batch"))

    @functools.cached_property
    def iso_dates(self) -> IsoDates:
        """The inputs that it takes as strings, where decoding gives days."""
        whole = self.metadata["contents"] == "model" and not self.missing_kind
        if not (whole and self.metadata.get("dates") == "iso"):
            return IsoDates()
        return IsoDates(self.spec.preprocessor.date_inputs, self.spec.missing)

    @property
    def missing_kind(self) -> str:
        return missing_kind(self.metadata)

    @functools.cached_property
    def spec(self) -> InputSpec:
        """Its kind of data, and the preprocessor that decodes that."""
        return read_inputs(self.metadata)

    @property
    def inspector(self) -> Inspector:
        """The kind's, or else one that knows nothing of the inputs."""
        knows = self.metadata["contents"] == "model" and not self.missing_kind
        return self.spec.inspector if knows else Inspector(None)

    def describe_inputs(self) -> dict[str, str]:
        """Return a line on what each of the file's inputs holds."""
        lines, dates = self.inspector.describe_inputs(), self.iso_dates
        return lines | {name: dates.describe(name, lines.get(name, "")) for name in dates.inputs}

    @functools.cached_property
    def monitor(self) -> Monitor:
        return Monitor(self.inspector)

    def ports(self, side: Literal["inputs", "outputs"]) -> dict[str, Port]:
        return {port.name: port for port in msgspec.convert(self.metadata[side], list[Port])}

    @functools.cached_property
    def adapter(self) -> Adapter:
        if self.metadata["contents"] != "model":
            raise MltkError(
                f"{self.path} holds a {self.metadata['contents']} that takes tensors, not raw "
                "input. Use the model.onnx of an export without --tensors."
            )
        return self.spec.make_adapter()

    def read_options(self, data: Data, given: dict[str, Any]) -> ReadOptions:
        in_memory = not isinstance(data, str | os.PathLike)  # Its answers must line up with it.
        options = parsed_options(ReadOptions, {"all_rows": in_memory, **given, "events": None})
        events = given.get("events")
        if options.event_table:
            events = with_named_table(data if events is None else events, "event_table")
        if events is not None and not self.spec.preprocessor.takes_events:
            notice(f"{self.path} takes no events; ignoring --events.")
        return replace(options, missing=options.missing + self.spec.missing, events=events)

    @functools.cached_property
    def explainer(self) -> Explainer:
        batching = self.adapter.preprocessor.batching
        return Explainer(self.adapter.reference(), self.answers, batching, self.call)

    def stream_answers(
        self, data: Data, expected: Sequence[str], reading: dict[str, Any], scored: bool = False
    ) -> Iterator[tuple[Block, Feeds]]:
        """Yield each block of the data with the file's outputs, and tell of odd inputs."""
        preprocessor, answered, counts = self.adapter.preprocessor, 0, np.zeros((), int)
        stream = preprocessor.stream_scored if scored else preprocessor.stream
        for block in stream(data, self.read_options(data, reading), expected):
            if not block.feeds:
                yield block, self.blank_answers(len(block.table))
                continue
            answered += len(block.table)
            counts = counts + self.monitor.count(block.feeds)
            answers = self.run_batches(block.feeds)
            if len(rows := block.table.rows[self._overflowed(answers)]):
                raise MltkError(
                    f"{block.table.source}, row {rows[0]}: a number is so far outside the training "
                    "data that the model overflows. Correct or empty it."
                )
            yield block, answers
        if not answered:
            raise MltkError("None of the examples can be read.")
        self.monitor.warn(counts, answered)

    def as_columns(self, answers: Feeds, beside: Feeds) -> Feeds:
        """Return the head's columns, those `beside` them, and other outputs of one value a row."""
        columns: Feeds = {}
        for name, output in self.answers.items():
            columns |= output.columns(answers[name])
        columns |= renamed(beside, columns)
        for name, values in answers.items():
            if name not in self.answers and values.size == len(values):
                columns[f"output_{name}" if name in columns else name] = values.ravel()
        return columns

    @property
    def lists_hits(self) -> bool:
        """Whether an example has any number of answers, as a photo has boxes."""
        return any(output.listed for output in self.answers.values())

    def as_hits(self, answers: Feeds, beside: Feeds) -> Feeds:
        """Return the columns with a row for each hit, and one for an example that was not read."""
        rows, places = np.nonzero(answers["prediction"] != "")
        hits = {
            name: values[rows, places] if self.answers[name].listed else values[rows]
            for name, values in answers.items()
        }
        ranks = {"rank": places + 1} if self.answers["prediction"].ranked else {}
        beside = renamed({name: values[rows] for name, values in beside.items()}, ranks)
        return ranks | self.as_columns(hits, beside)

    def _overflowed(self, answers: Feeds) -> Array:
        count = len(next(iter(answers.values())))
        overflowed = np.zeros(count, bool)
        for values in map(answers.__getitem__, self.answers):
            if values.dtype.kind == "f":
                overflowed |= ~np.isfinite(values.reshape(count, -1)).all(axis=1)
        return overflowed

    def blank_answers(self, count: int) -> Feeds:
        """Return empty answers, for examples that cannot be read."""
        described = {
            o.name: (bool(o.choices), [1] * o.listed + [len(o.labels)] * bool(o.labels))
            for o in self.answers.values()
        }
        exported = {  # A run that is not exported has only a head.
            p["name"]: (p["type"] == "string", [n for n in p["shape"][1:] if isinstance(n, int)])
            for p in self.metadata.get("outputs", ())
        }
        forms = described if self.lists_hits else exported or described
        return {
            name: np.full((count, *shape), None if is_text else np.float32("nan"))
            for name, (is_text, shape) in forms.items()
        }


def kept_columns(table: Table, keep: Sequence[str]) -> Feeds:
    columns = (table[name] for name in (table.cells if keep is ALL else dict.fromkeys(keep)))
    return {column.name: column.texts() for column in columns}


def _read_metadata(path: Path, entries: dict[str, str]) -> dict[str, Any]:
    if KEY not in entries:
        raise MltkError(
            f"{path} is an ONNX file that mltk did not export, so its inputs are not known."
        )
    metadata: dict[str, Any] = json.loads(entries[KEY])
    if metadata["format"] > FORMAT:
        raise MltkError(
            f"{path} has file format {metadata['format']}, and this mltk reads up to {FORMAT}. "
            "Upgrade mltk."
        )
    return migrate(metadata)
