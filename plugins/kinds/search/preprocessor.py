"""A query is a text for a published encoder. The documents are the network's to hold."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from mltk.plugins import (
    Array,
    Batching,
    Block,
    Data,
    Examples,
    Feeds,
    MltkError,
    Pupil,
    Ragged,
    ReadOptions,
    Runner,
    Table,
    Task,
    evenly_spaced,
    path_of,
    read_blocks,
    run_in_parts,
    silenced,
)
from mltk.plugins.encoders.hub import DEFAULT_ENCODER, fetch_again
from mltk.plugins.encoders.text_config import read_prefix
from mltk.plugins.kinds.search import SearchOptions
from mltk.plugins.kinds.search.judgements import (
    QUERY,
    RELEVANT,
    beir_file,
    of_known_documents,
    query_column,
    read_judgements,
)
from mltk.plugins.kinds.sequences.shape import Lengths
from mltk.plugins.kinds.text.batching import TokenizerBatching
from mltk.plugins.kinds.text.inspector import PretrainedTextInspector
from mltk.plugins.kinds.text.pretrained import PretrainedTextPreprocessor
from mltk.plugins.kinds.text.published import PublishedEncoder
from mltk.plugins.kinds.text.sources import as_strings, is_lines, text_blocks

if TYPE_CHECKING:
    from torch import nn

    from mltk.plugins import Dataset

_QUERIES = 16  # In a batch. Each has a score for every passage.


class _QueryBatching(TokenizerBatching):
    largest = _QUERIES

    def run(self, feeds: Feeds, run: Runner) -> Feeds:
        return super().run(feeds, lambda batch: run_in_parts(batch, run, _QUERIES))


@dataclass(frozen=True)
class SearchPreprocessor(PretrainedTextPreprocessor):
    SAMPLE = (30, 600)
    leading = (QUERY,)

    ids: tuple[str, ...]
    id_column: str
    document_prefix: str
    judged: bool  # Whether it was validated on real queries.

    @classmethod
    def fit(cls, examples: Examples, rows: Array, options: SearchOptions, task: Task) -> Self:  # type: ignore[override]
        corpus, source = examples.context, task.pretrained or DEFAULT_ENCODER
        queries = examples.table[QUERY].texts()[rows]
        documents = corpus.texts[evenly_spaced(len(corpus.texts), 1000)]
        some = np.array([*queries[:1000], *(text[:1000] for text in documents)], object)
        encoder = PublishedEncoder.read(source, some, role="query")
        # A query is cut at one window. That bounds its words, each of which has a list to read.
        tokenizer = replace(encoder.tokenizer, whole=False)
        tokens = np.array([2 + len(ids) for ids in tokenizer.ids(queries[:1000])])
        return cls(
            *(QUERY, (QUERY,), None, Lengths.of(tokens, tokenizer.positions)),
            encoder=replace(encoder, tokenizer=tokenizer),
            ids=corpus.ids,
            id_column=corpus.id_column,
            document_prefix=read_prefix(fetch_again(encoder.origin, source), "document"),
            judged=corpus.judged,
        )

    @property
    def batching(self) -> Batching:
        return _QueryBatching(self.BATCH, self.encoding)

    def continued(self, examples: Examples) -> Self:
        raise MltkError("A search index is built in one go. Leave out --from.")

    def pupils(self, examples: Examples, task: Task) -> list[list[Pupil]]:
        return []

    def transform(self, examples: Examples, target: Array, options: SearchOptions) -> Dataset:  # type: ignore[override]
        from mltk.plugins.kinds.search.training import Queries

        texts = self.encoding.clipped(examples.table[QUERY].texts())
        queries = Queries(Ragged(texts, np.ones(len(texts), np.int64)), target).using(self.encoding)
        queries.corpus, queries.document_prefix = examples.context, self.document_prefix
        return queries

    def initialize(self, model: nn.Module, options: object, task: Task) -> None:
        super().initialize(model, options, replace(task, pretrained=task.pretrained or "auto"))

    def tables(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Table]:
        """A table of several columns may name its queries as one for training could."""
        column = QUERY
        if as_strings(data) is None and not ((path := path_of(data)) and is_lines(path)):
            with silenced(), contextlib.suppress(MltkError):
                first = next(read_blocks(data, reading, [QUERY]))
                column = query_column(first) if len(first.cells) > 1 else QUERY
        for table in text_blocks(data, reading, column, (column,), None, expected):
            yield Table(table.source, table.cells | {QUERY: table[column].cells}, table.rows)

    def stream(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        if (path := path_of(data)) and path.is_dir():
            data = beir_file(path, "queries") or path
        for block in super().stream(data, reading, expected):
            yield replace(block, columns={QUERY: block.table[QUERY].texts()})

    def stream_scored(
        self, data: Data, reading: ReadOptions, expected: Collection[str]
    ) -> Iterator[Block]:
        target = next(iter(expected))
        table = read_judgements(data, reading, [*{target} - {RELEVANT}, self.id_column])
        table = of_known_documents(table, self.ids)
        table = Table(table.source, table.cells | {target: table.cells[RELEVANT]}, table.rows)
        yield Block(table, {"text": self.encoding.clipped(table[QUERY].texts())})


class SearchInspector(PretrainedTextInspector):
    def log_summary(self, train: Dataset) -> None:
        """The index tells of itself as it is built."""

    def describe_inputs(self) -> dict[str, str]:
        return super().describe_inputs() | {"text": f"a query; {self.preprocessor.encoding.reach}"}

    def reference(self, examples: Examples) -> Feeds:
        return super().reference(examples) if self.preprocessor.judged else {}
