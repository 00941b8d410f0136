"""How a kind's examples are written in JSON, for the server and for `Model.predict`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mltk.core.contract.batching import Runner
from mltk.core.data.examples import Block
from mltk.core.errors import MltkError, quoted
from mltk.core.io.table import Table
from mltk.core.io.tables import Data
from mltk.core.onnx.ports import Array, Feeds, Output, Port, concatenate
from mltk.core.settings import ReadOptions

MAX_POSITIONS = 4096  # Of a sequence with an answer at each; attention takes their square.
MAX_CELLS = 20_000_000  # Of all the rows, steps or nodes of a request, given or left out.
Json = dict[str, Any]
CELL_SCHEMA = {"type": ["number", "string", "boolean", "null"]}


class Reference(NamedTuple):
    """A typical example, against which the effects of another's columns are measured."""

    feeds: Feeds  # The file's inputs for it.
    columns: Mapping[str, tuple[str, int | None]]  # The input of each, and its place in a matrix.
    joint: Mapping[str, Sequence[str]] = {}  # For any that stands for several inputs, the others.


class Adapter:
    """Turns JSON examples into decoded items. A client's string is never taken for a path.

    By default an example is an object with its value for each of the file's inputs, and its item is
    those inputs for a batch of one.
    """

    takes_files: bool = False  # Whether an example may be a file's bytes.
    takes_tables: bool = False  # Whether a table alone holds examples, as `/upload` needs.
    answers_rows = True  # Whether each row of such a table gets one answer.
    many: bool = False  # Whether an example has several answers, as for each word.
    empty_axes: tuple[str, ...] = ()  # The named axes of the file's inputs that may have size 0.
    script: Path | None = None  # A module of controls and drawings for the served page.

    def __init__(self, preprocessor: Any, reading: ReadOptions) -> None:
        self.preprocessor, self.reading = preprocessor, reading

    @property
    def further_scripts(self) -> dict[str, Path]:
        """The like of `script` for the kinds of its further inputs."""
        return {}

    def items(self, examples: list[Any]) -> list[Any]:
        """Decode one request's examples, apart from all others."""
        ports = self.preprocessor.inputs
        items = [{port.name: input_of(example, port) for port in ports} for example in examples]
        for item in items:
            self.check(item)
        return items

    def answer(self, items: list[Any], run: Runner) -> Feeds:
        """Return the file's outputs, with a row an answer. Items of one shape run together."""

        def shapes(place: int) -> list[tuple[int, ...]]:
            return [values.shape for values in items[place].values()]

        order = sorted(range(len(items)), key=shapes)
        batches = (concatenate([items[p] for p in alike]) for _, alike in groupby(order, shapes))
        outputs = concatenate([self.answer_tensors(batch, run) for batch in batches])
        return {name: values[np.argsort(order)] for name, values in outputs.items()}

    def example(self) -> Any:
        """Return a JSON value that the model takes."""
        example = {}
        for port in self.preprocessor.inputs:
            shape = [size if isinstance(size, int) else 1 for size in port.shape[1:]]
            example[port.name] = np.full(shape, "" if port.type == "string" else 0).tolist()
        return example

    def json_schema(self) -> Json:
        """Return the JSON Schema of one example."""
        schemas = {}
        for port in self.preprocessor.inputs:
            schema: Json = {"type": "string" if port.type == "string" else "number"}
            for _ in port.shape[1:]:
                schema = array_schema(schema)
            schemas[port.name] = schema
        return object_schema(schemas)

    def fields(self) -> list[Json]:
        """Return the controls of the page's form, as docs/reference/page-scripts.md lays out."""
        types = {"string": "text", "number": "number"}
        return [
            {"name": name, "type": types.get(str(schema.get("type")), "json")}
            for name, schema in self.json_schema()["properties"].items()
        ]

    def decode_plain(self, data: Any) -> Feeds | None:
        """Return the file's inputs by a short cut, if the data is plain enough to have one."""
        return None

    def reference(self) -> Reference | None:
        """Return the typical example, if an example is a row of columns that can be explained."""
        return None

    def character_limits(self) -> dict[str, int]:
        """Return the most characters that an upload may have in each column that decodes slowly."""
        return {}

    def size(self, items: list[Any]) -> int:
        """Return about how many numbers the items hold."""
        return 1024 * len(items)

    def labels(self, item: Any) -> tuple[int, Json]:
        """If `many`, return how many answers an item has, and lists that say which is which."""
        return len(item), {}

    def gathered(self, items: list[Any], rows: list[Json]) -> list[Json]:
        """Return an answer for each item. If `many`, each of its values is a list."""
        if not self.many:
            return rows
        answers, stop = [], 0
        for count, labels in map(self.labels, items):
            own, stop = rows[stop : stop + count], stop + count
            answers.append(labels | {name: [row[name] for row in own] for name in own[0]})
        return answers

    def spans(
        self, data: Data, reading: ReadOptions, expected: Sequence[str], output: Output, run: Runner
    ) -> Iterator[tuple[Table, Feeds]]:
        """Yield blocks of the spans that an output marks: the row of each, and its columns."""
        raise MltkError("--spans needs a tagger of words with BIO tags, and this model is none.")

    def prepared(self, answered: Iterable[tuple[Block, Feeds]]) -> "Adapter":
        """Return an adapter whose examples are the ids of rows that were `answered` beforehand."""
        raise MltkError(
            "Only a model that answers for each node can be given its graph beforehand."
        )

    def check(self, feeds: Feeds) -> None:
        """Refuse tensors of the right types and shapes that cannot be answered; note odd ones."""
        return

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        """Run the file on its own inputs, in batches that fit in memory."""
        outputs: Feeds = self.preprocessor.batching.run(feeds, run)
        return outputs


def input_of(example: Any, port: Port) -> Array:
    """Return one of the file's inputs from a JSON example, as a batch of one."""
    if type(example) is not dict or port.name not in example:
        raise MltkError(f"An example must be an object with the field {quoted(port.name)}.")
    cells = np.array([example[port.name]], object)
    if not port.admits(cells.shape):
        raise MltkError(
            f"The field {quoted(port.name)} takes the shape {list(port.shape[1:])}, "
            f"not {list(cells.shape[1:])}."
        )
    return port.convert(cells.ravel().tolist()).reshape(cells.shape)


def object_schema(properties: Json, required: Iterable[str] | None = None) -> Json:
    names = list(properties if required is None else required)
    return {"type": "object", "properties": properties, "required": names}


def array_schema(items: Json) -> Json:
    return {"type": "array", "items": items}
