"""Reads queries with their relevant documents: from one table, or from BEIR's two."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from mltk.plugins import (
    Data,
    MltkError,
    ReadOptions,
    Table,
    counted,
    fold_text,
    listing,
    name_key,
    notice,
    path_of,
    read_numbers,
    read_table,
    split_labels,
    text_array,
)
from mltk.plugins.kinds.hashing import hash_texts
from mltk.plugins.kinds.text.sources import text_column

QUERY, RELEVANT = "query", "relevant"  # The columns of the table that is made, a row a query.
_QUERY = re.compile("query|question|querytext|search|searchterms?")
_QUERY_ID = re.compile("(q|query|question|topic)(id|no|num|number)")
_GRADE = re.compile("score|relevance|grade|rel|rating")
_DOCUMENT = re.compile("(corpus|doc|document|passage|article|answer|relevant|positive).*|id")


def beir_file(folder: Path, stem: str) -> Path | None:
    """Return `corpus`, `queries` or `qrels/test` and the like, with whatever ending."""
    return min(folder.glob(f"{stem}.*"), default=None)


def read_judgements(data: Data, reading: ReadOptions, id_names: Collection[str]) -> Table:
    """Return a row for each query: its text, its documents' grades as JSON, and other columns."""
    table = read_table(data, reading, id_names)
    grade = _named(table, _GRADE)
    query_id, path = _named(table, _QUERY_ID), path_of(data)
    listed = path and path.parent.name == "qrels" and beir_file(path.parent.parent, "queries")
    named = next(filter(None, map(table.find, id_names)), None) or _named(table, _DOCUMENT)
    if listed and query_id:
        query, texts = query_id, _texts_of(table, query_id, read_table(listed, reading))
    else:
        query = _named(table, _QUERY) or text_column(table, None, [named, grade, query_id])
        texts = table[query].texts()
    others = [name for name in table.cells if name not in (query, query_id, grade)]
    if named not in others and len(others) != 1:
        raise MltkError(
            f"{table.source} needs a column of queries and one of documents' ids, such as 'query' "
            f"and 'id'. It has {listing(table.cells)}."
        )
    documents = table[named if named in others and named else others[0]]
    grades = read_numbers(table[grade]).checked() if grade else np.ones(len(table))
    lists = (split_labels(cell, None) for cell in documents.texts())

    # Queries that differ only in case or punctuation are one, so that none is on both sides.
    _, first, owners = np.unique(hash_texts(texts), return_index=True, return_inverse=True)
    relevant: list[dict[str, float]] = [{} for _ in first]
    for owner, text, ids, value in zip(owners, texts, lists, grades.tolist(), strict=True):
        if text and value > 0:
            relevant[owner] |= dict.fromkeys(ids, value)
    order = np.argsort(first)
    kept = table.take(first[order])
    columns = {name: kept.cells[name] for name in others if name != documents.name}
    answers = [json.dumps(relevant[place]) if relevant[place] else "" for place in order]
    columns |= {QUERY: text_array(texts[first[order]]), RELEVANT: text_array(answers)}
    return Table(table.source, columns, kept.rows)


def of_known_documents(table: Table, ids: Sequence[str]) -> Table:
    """Return the queries with ids spelt as the corpus has them, and name those that it lacks."""
    spellings = {_loosely(name): name for name in ids} | {name: name for name in ids}
    cells: list[str] = []
    unknown: dict[str, None] = {}
    for grades in (json.loads(cell or "{}") for cell in table[RELEVANT].texts()):
        found = {name: spellings.get(name) or spellings.get(_loosely(name)) for name in grades}
        unknown |= {name: None for name, own in found.items() if not own}
        known = {own: grades[name] for name, own in found.items() if own}
        cells.append(json.dumps(known) if known else "")
    if unknown and not any(cells):
        raise MltkError(f"No id in {table.source} is a document's: it has {listing(unknown, 5)}.")
    if unknown:
        notice(
            f"{table.source} judges {counted(len(unknown), 'document')} that the index lacks, and "
            f"those judgements are skipped: {listing(unknown, 5)}."
        )
    return Table(table.source, table.cells | {RELEVANT: text_array(cells)}, table.rows)


def _loosely(name: str) -> str:
    """Return an id as it is after a spreadsheet, which may write 007 as 7 or as 7.0."""
    return re.sub(r"^0+(?=\d+$)", "", re.sub(r"(?<=\d)\.0$", "", fold_text(name)))


def _named(table: Table, pattern: re.Pattern[str]) -> str | None:
    return next((name for name in table.cells if pattern.fullmatch(name_key(name))), None)


def _texts_of(judged: Table, query_id: str, queries: Table) -> np.ndarray:
    known = dict(zip(queries["id"].texts(), queries["text"].texts(), strict=True))
    ids = judged[query_id].texts()
    if unknown := list(dict.fromkeys(name for name in ids if name not in known)):
        notice(
            f"Skipped {counted(len(unknown), 'query', 'queries')} of {judged.source} that "
            f"{queries.source} lacks: {listing(unknown, 5)}."
        )
    return np.array([known.get(name, "") for name in ids], object)
