"""How a kind's examples are written in JSON, for the server and for `Model.predict`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mltk.core.contract.batching import Runner
from mltk.core.errors import MltkError
from mltk.core.io.table import Table
from mltk.core.io.tables import Data
from mltk.core.onnx.ports import Feeds, Output
from mltk.core.settings import ReadOptions

MAX_POSITIONS = 4096  # Of a sequence with an answer at each; attention takes their square.
MAX_CELLS = 20_000_000  # Of all the rows, steps or nodes of a request, given or left out.
Json = dict[str, Any]
CELL_SCHEMA = {"type": ["number", "string", "boolean", "null"]}


class Reference(NamedTuple):
    """A typical example, against which the effects of another's columns are measured."""

    feeds: Feeds  # The file's inputs for it.
    columns: Mapping[str, tuple[str, int | None]]  # The input of each, and its place in a matrix.


class Adapter(ABC):
    """Turns JSON examples into decoded items. A client's string is never taken for a path."""

    takes_files = False
    takes_tables = False  # Whether a CSV or a workbook alone holds examples, and names no files.
    answers_rows = True  # Whether each row of such a table gets one answer.
    many = False  # Whether an example has several answers, as for each word.
    empty_axes: tuple[str, ...] = ()  # The named axes of the file's inputs that may have size 0.
    script: Path | None = None  # A module of controls and drawings for the served page.

    def __init__(self, preprocessor: Any, reading: ReadOptions) -> None:
        self.preprocessor, self.reading = preprocessor, reading

    @abstractmethod
    def items(self, examples: list[Any]) -> list[Any]:
        """Decode one request's examples, apart from all others."""

    @abstractmethod
    def answer(self, items: list[Any], run: Runner) -> Feeds:
        """Return the file's outputs, with a row for each answer."""

    @abstractmethod
    def example(self) -> Any:
        """Return a JSON value that the model takes."""

    @abstractmethod
    def json_schema(self) -> Json:
        """Return the JSON Schema of one example."""

    def decode_plain(self, data: Any) -> Feeds | None:
        """Return the file's inputs by a short cut, if the data is plain enough to have one."""
        return None

    def reference(self) -> Reference | None:
        """Return the typical example, if an example is a row of columns that can be explained."""
        return None

    def character_limits(self) -> dict[str, int]:
        """Return the most characters that an upload may have in each column that decodes slowly."""
        return {}

    def fields(self) -> list[Json]:
        """Return the controls of the page's form. docs/extending.md lists their types."""
        return []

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

    def check(self, feeds: Feeds) -> None:
        """Refuse tensors of the right types and shapes that cannot be answered; note odd ones."""
        return

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        """Run the file on its own inputs, in batches that fit in memory."""
        outputs: Feeds = self.preprocessor.batching.run(feeds, run)
        return outputs


def object_schema(properties: Json, required: Iterable[str] | None = None) -> Json:
    names = list(properties if required is None else required)
    return {"type": "object", "properties": properties, "required": names}


def array_schema(items: Json) -> Json:
    return {"type": "array", "items": items}
