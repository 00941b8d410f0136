"""Reads a corpus. The examples are its queries, or else excerpts that stand in for them."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mltk.plugins import (
    ID_NAME,
    Array,
    Data,
    Example,
    Examples,
    Level,
    LimitError,
    MltkError,
    Reader,
    Table,
    Task,
    counted,
    evenly_spaced,
    inform,
    listing,
    notice,
    path_of,
    quoted,
    read_table,
    text_array,
)
from mltk.plugins.kinds.search.judgements import (
    QUERY,
    RELEVANT,
    beir_file,
    of_known_documents,
    read_judgements,
)
from mltk.plugins.kinds.text import examples as generated
from mltk.plugins.kinds.text.sources import text_column, text_columns_of

MAX_PASSAGES, MAX_CHARACTERS = 500_000, 300_000_000
_EXCERPTS, _EXCERPT_WORDS = 200, 8
_FEWEST_QUERIES = 10


@dataclass(frozen=True)
class Corpus:
    ids: tuple[str, ...]
    texts: Array
    id_column: str
    judged: bool  # Whether the examples are real queries.


def too_large(what: str, limit: int) -> LimitError:
    return LimitError(
        f"The corpus has over {limit:,} {what}, which is more than one file searches well. Train "
        "a text model, export it with --embedding, and keep its vectors in a vector database."
    )


class SearchReader(Reader):
    def example(self, task: Task) -> Example:
        reviews = generated.reviews(False).data["review"].drop_duplicates()
        return Example("reviews", reviews.rename_axis("id").reset_index(), {"id": "id"})

    @staticmethod
    def parts(data: Data) -> dict[str, Path]:
        if not (folder := _beir_folder(data)):
            return {}
        held = {"valid": beir_file(folder, "qrels/dev"), "test": beir_file(folder, "qrels/test")}
        found = {name: path for name, path in held.items() if path}
        return found and {"data": folder, **found}

    def recognise(self, data: Data) -> Level | None:
        return "query" if _beir_folder(data) else None

    def read(self, data: Data, expected: Collection[str]) -> Examples:
        """Read queries, as those of --valid and --test are."""
        table = read_judgements(data, self.reading, list(filter(None, [self.options.id])))
        return Examples(table, target=RELEVANT, target_type="annotation")

    def read_or_sample(self, data: Data, expected: Collection[str], task: Task) -> Examples:
        if task.target not in (None, RELEVANT):  # A run's config has that one.
            raise MltkError("Search takes no --target. Name the documents' ids with --id.")
        queries, options = self.options.queries, self.options
        if folder := _beir_folder(data):
            data = beir_file(folder, "corpus") or folder
            queries = beir_file(folder, "qrels/train") if queries is None else queries
        table = read_table(data, self.reading, list(filter(None, [options.id, options.text])))
        corpus = self._corpus(table, judged=queries is not None)
        if queries is None:
            return Examples(
                _excerpts(table, corpus), None, RELEVANT, context=corpus, valid_share=0.5
            )
        judged = read_judgements(queries, self.reading, [corpus.id_column])
        judged = of_known_documents(judged, corpus.ids)
        if (count := int(judged[RELEVANT].present().sum())) < _FEWEST_QUERIES:
            raise MltkError(
                f"{judged.source} has {counted(count, 'query', 'queries')} with a relevant "
                f"document, and tuning needs {_FEWEST_QUERIES}. Give them to --test instead."
            )
        return Examples(judged, target=RELEVANT, context=corpus)

    def arrange_other(self, other: Examples, earlier: Examples, task: Task) -> Examples:
        table = of_known_documents(other.table, earlier.context.ids)
        return replace(other, table=table, context=earlier.context)

    def _corpus(self, table: Table, judged: bool) -> Corpus:
        if len(table) > MAX_PASSAGES:
            raise too_large("documents", MAX_PASSAGES)
        options = self.options
        key = table[options.id].name if options.id else _id_column(table, options.drop)
        others = [key, *options.drop]
        names = [] if options.text else text_columns_of(table, others)
        names = names or [text_column(table, options.text, others)]
        columns = [np.where(table[name].present(), table[name].texts(), "") for name in names]
        texts = np.array(
            [" ".join(filter(None, cells)) for cells in zip(*columns, strict=True)], object
        )
        if sum(map(len, texts)) > MAX_CHARACTERS:
            raise too_large("characters", MAX_CHARACTERS)
        ids = table[key].texts() if key else np.arange(len(table)).astype(str).astype(object)
        if all(re.fullmatch(r"(\d+\.0)?", name) for name in ids):  # As pandas saves them with gaps.
            ids = np.array([name.removesuffix(".0") for name in ids], object)
        named = f"the id in {quoted(key)}" if key else "its row, from 0, as its id; --id names one"
        inform(f"Searching in {listing(names)}. A document has {named}.")
        rows = _usable(table, ids, texts)
        return Corpus(tuple(ids[rows]), texts[rows], key or "id", judged)


def _beir_folder(data: Data) -> Path | None:
    path = path_of(data, stem=True)
    return path if path and path.is_dir() and beir_file(path, "corpus") else None


def _id_column(table: Table, dropped: Collection[str]) -> str | None:
    """Return the column that is named as ids are, and that repeats least."""
    left = table.cells.keys() - {table[name].name for name in dropped}
    named = [name for name in table.cells if name in left and ID_NAME.search(name)]
    best = max(named, key=lambda name: len(table[name].distinct[0]), default=None)
    return best if best and len(table[best].distinct[0]) > 0.9 * len(table) else None


def _usable(table: Table, ids: Array, texts: Array) -> Array:
    """Return the rows that have a text, each id once. Refuse an id with no one document."""
    if not (filled := texts != "").any():
        raise MltkError(f"No document of {table.source} has any text.")
    if len(nameless := np.flatnonzero(filled & (ids == ""))):
        raise MltkError(f"{table.source.place(table.rows[nameless[0]])} has no id. Give it one.")
    if empty := [name for name in ids[~filled] if name]:
        notice(f"Skipped {counted(len(empty), 'empty document')}: {listing(empty, 5)}.")
    first: dict[str, int] = {}
    for row in np.flatnonzero(filled).tolist():
        if texts[earlier := first.setdefault(ids[row], row)] != texts[row]:
            raise MltkError(
                f"{table.source} has the id {quoted(ids[row])} in rows {table.rows[earlier]} and "
                f"{table.rows[row]}, for different texts. Give each document an id of its own."
            )
    rows = np.array(list(first.values()))
    if len(copies := np.setdiff1d(np.flatnonzero(filled), rows)):
        repeated = listing(dict.fromkeys(ids[copies]), 5)
        notice(f"Skipped {counted(len(copies), 'row')} that repeat a document: {repeated}.")
    return rows


def _excerpts(table: Table, corpus: Corpus) -> Table:
    """Return a few words of some documents, as queries for them. They have no grade, but -1."""
    random, queries = np.random.default_rng(0), []
    places = np.resize(evenly_spaced(len(corpus.ids), _EXCERPTS), _EXCERPTS)
    for text in corpus.texts[places]:
        words = text.split()
        start = random.integers(max(1, len(words) - _EXCERPT_WORDS))
        queries.append(" ".join(words[start : start + _EXCERPT_WORDS])[:200])
    relevant = [json.dumps({corpus.ids[place]: -1}) for place in places]
    columns = {QUERY: text_array(queries), RELEVANT: text_array(relevant)}
    return Table(table.source, columns, np.arange(_EXCERPTS))
