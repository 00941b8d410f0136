"""What the server needs to know of a kind of data."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from mltk.core.blueprint import Blueprint
from mltk.core.errors import quoted
from mltk.core.kinds.schema import Runner
from mltk.core.readers.table import name_key
from mltk.core.settings import Reading
from mltk.core.tensors import Feeds, joined
from mltk.exports.server.limits import invalid

Json = dict[str, Any]
CELL = {"type": ["number", "string", "boolean", "null"]}


class Adapter(ABC):
    """An item is one decoded example. A client's string is never taken for a path."""

    takes_files = False
    many = False  # Whether an example has several answers, as for each word.
    stacks = True  # Whether the file's inputs all begin with the batch.

    def __init__(self, blueprint: Blueprint) -> None:
        self.schema: Any = blueprint.schema
        self.reading = Reading(missing=blueprint.missing)

    @abstractmethod
    def items(self, examples: list[Any]) -> list[Any]:
        """Of one request's examples, which are read apart from all others."""

    @abstractmethod
    def answer(self, items: list[Any], run: Runner) -> Feeds:
        """The file's outputs, with a row for each answer."""

    @abstractmethod
    def example(self) -> Any:
        """A JSON value that the model takes."""

    @abstractmethod
    def json_schema(self) -> Json:
        """Of one example."""

    def fields(self) -> list[Json]:
        """The controls of the page's form. With none, the example is edited as JSON."""
        return []

    def size(self, items: list[Any]) -> int:
        """About how many numbers the items hold."""
        return 1024 * len(items)

    def labels(self, item: Any) -> tuple[int, Json]:
        """If `many`: how many answers an item has, and lists that say which is which."""
        return len(item), {}

    def gathered(self, items: list[Any], rows: list[Json]) -> list[Json]:
        """An answer for each item. If `many`, each of its values is a list."""
        if not self.many:
            return rows
        answers, stop = [], 0
        for count, labels in map(self.labels, items):
            own, stop = rows[stop : stop + count], stop + count
            answers.append(labels | {name: [row[name] for row in own] for name in own[0]})
        return answers

    def check(self, feeds: Feeds) -> None:
        """Refuse tensors that have the right types and shapes, and still cannot be answered."""
        return

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        """The file's own outputs for its own inputs, in batches that fit in memory."""
        outputs: Feeds = self.schema.answer(feeds, run)
        return outputs

    def most_extreme(self, feeds: Feeds) -> str:
        """Words that name the input with the greatest number."""
        sizes = {
            n: np.nan_to_num(np.abs(v)).max(initial=0)
            for n, v in feeds.items()
            if v.dtype.kind == "f"
        }
        return f" in {quoted(max(sizes, key=sizes.__getitem__))}" if sizes else ""


def in_parts(feeds: Feeds, run: Runner, rows: int) -> Feeds:
    starts = range(0, len(next(iter(feeds.values()))), rows := max(1, rows))
    return joined([run({name: v[i : i + rows] for name, v in feeds.items()}) for i in starts])


def member(example: Any, names: Sequence[str]) -> Any:
    """The value under the first of these names, in any letter case; or the example, if bare."""
    if type(example) is not dict:
        return example
    if names[0] in example:
        return example[names[0]]
    keys = {name_key(key): key for key in example}
    for name in map(name_key, names):
        if name in keys:
            return example[keys[name]]
    raise invalid(f"An example lacks the field {quoted(names[0])}.")


def cells(records: Sequence[Any], names: Sequence[str], what: str) -> list[Json]:
    """Objects with just the fields that are among `names`, spelt as those, each with one value."""
    exact, alike, found = set(names), {name_key(name): name for name in reversed(names)}, []
    meant: dict[str, str | None] = {}
    for number, record in enumerate(records):
        if type(record) is not dict:
            raise invalid(
                f"{what} {number} is not an object with fields such as {quoted(names[0])}."
            )
        row: Json = {}
        for key, value in record.items():
            if key not in meant:
                meant[key] = key if key in exact else alike.get(name_key(key[:1000]))
            if (name := meant[key]) is not None and (name == key or name not in record):
                if type(value) in (list, dict):
                    raise invalid(
                        f"The field {quoted(key)} takes one value, not a list or an object."
                    )
                row[name] = value
        found.append(row)
    return found


def only_one(records: Sequence[Any], names: Sequence[str], what: str) -> None:
    """Refuse the rows of several graphs or sequences, which would be answered as one."""
    for name in names:
        if len({str(row[name]) for row in cells(records, [name], what) if name in row}) > 1:
            raise invalid(f"{quoted(name)} varies within one example. Send a list of examples.")


def obj(properties: Json, required: Iterable[str] | None = None) -> Json:
    names = list(properties if required is None else required)
    return {"type": "object", "properties": properties, "required": names}


def array(items: Json) -> Json:
    return {"type": "array", "items": items}
