"""The least that a kind's preprocessor needs, where each row of a table is an example."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from mltk.core.contract.preprocessor import Preprocessor
from mltk.core.data.examples import Block, Examples, evenly_spaced
from mltk.core.io.table import Table
from mltk.core.io.tables import Data, read_blocks
from mltk.core.onnx.ports import Array, Feeds
from mltk.core.onnx.sessions import Session
from mltk.core.settings import ReadOptions

if TYPE_CHECKING:
    from mltk.core.data.dataset import Dataset

_SAMPLE = 256


class RowPreprocessor(Preprocessor):
    """Trains, predicts and verifies through `decode` and its graph, so that none can differ."""

    @abstractmethod
    def decode(self, table: Table) -> Feeds:
        """Return the file's inputs, with a row for each of the table's."""

    def stored_values(self) -> list[str]:
        return ["whatever its kind fitted to the inputs"]

    def transform(self, examples: Examples, target: Array, options: Any) -> Dataset:
        from mltk.core.data.dataset import Dataset

        session = Session(self.to_onnx().SerializeToString())
        return Dataset(self.batching.run(self.decode(examples.table), session.run), target)

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        return (Block(table, self.decode(table)) for table in read_blocks(data, reading, expected))

    def sample(self, examples: Examples) -> Feeds:
        return self.decode(examples.table.take(evenly_spaced(len(examples), _SAMPLE)))
