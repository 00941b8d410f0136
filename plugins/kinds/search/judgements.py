"""Reads queries with their relevant documents: from one table, or from BEIR's two."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from mltk.plugins import (
    ID_NAME,
    Array,
    Column,
    Data,
    MltkError,
    ReadOptions,
    Table,
    counted,
    fold_text,
    inform,
    listing,
    name_key,
    notice,
    path_of,
    quoted,
    read_numbers,
    read_table,
    split_labels,
    text_array,
)
from mltk.plugins.kinds.hashing import hash_texts
from mltk.plugins.kinds.text.sources import text_column

QUERY, RELEVANT = "query", "relevant documents"  # The columns of the table that is made.
_QUERY = re.compile("query|question|querytext|search|searchterms?")
_QUERY_ID = re.compile("(q|query|question|topic)(id|no|num|number)")
_GRADE = re.compile("score|relevance|grade|rel|rating|label|(is)?relevant|match|clicked")
_YES_NO = {"yes": 1, "y": 1, "true": 1, "no": 0, "n": 0, "false": 0}
_DOCUMENT = re.compile("(corpus|doc|document|passage|article|answer|relevant|positive).*")


def beir_file(folder: Path, stem: str) -> Path | None:
    """Return `corpus`, `queries` or `qrels/test` and the like, with whatever ending."""
    return min(folder.glob(f"{stem}.*"), default=None)


def read_judgements(data: Data, reading: ReadOptions, id_names: Collection[str]) -> Table:
    """Return a row for each query: its text, its documents' grades as JSON, and other columns."""
    table = read_table(data, reading, id_names)
    query_id, path = _named(table, _QUERY_ID), path_of(data)
    grade = next(
        (n for n in table.cells if _GRADE.fullmatch(name_key(n)) and _are_grades(table[n])), None
    )
    listed = path and path.parent.name == "qrels" and beir_file(path.parent.parent, "queries")
    if listed and query_id:
        query, texts = query_id, _texts_of(table, query_id, read_table(listed, reading))
    else:
        query = query_column(table, [grade, query_id, *map(table.find, id_names)])
        texts = table[query].texts()
    others = [name for name in table.cells if name not in (query, query_id, grade)]
    documents = table[_document_column(table, others, id_names)]
    graded = f", graded by {quoted(grade)}" if grade else ", all relevant"
    inform(
        f"{table.source}: queries in {quoted(query)}, and ids in {quoted(documents.name)}{graded}."
    )
    grades = _grades(table[grade]) if grade else np.ones(len(table))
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


def query_column(table: Table, others: Collection[str | None] = ()) -> str:
    """Return the column that is named as queries are, or else the one with the most text."""
    return _named(table, _QUERY) or text_column(table, None, others)


def of_known_documents(table: Table, ids: Sequence[str]) -> Table:
    """Return the queries with ids spelt as the corpus has them, and name those that it lacks."""
    spellings = {_loosely(name): name for name in ids} | {name: name for name in ids}
    cells: list[str] = []
    unknown: dict[str, None] = {}
    for grades in (json.loads(cell or "{}") for cell in table[RELEVANT].texts()):
        # A cell that is no id may be several, as in "1, 2".
        grades = {
            part: grade
            for name, grade in grades.items()
            for part in ([name] if _loosely(name) in spellings else re.findall(r"[^\s,;|]+", name))
        }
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


def _document_column(table: Table, others: list[str], id_names: Collection[str]) -> str:
    """Return the column of ids. A bare `id` beside another may be the query's own."""
    given = [name for name in map(table.find, id_names) if name in others]
    plain = [name for name in others if name_key(name) == "id"]
    named = [name for name in others if _DOCUMENT.fullmatch(name_key(name))]
    ids = [name for name in named if ID_NAME.search(name)]
    found = [*(n for n in given if n not in plain), *ids, *plain, *named]
    if not found and len(others) != 1:
        raise MltkError(
            f"{table.source} needs a column of queries and one of documents' ids, such as 'query' "
            f"and 'id'. It has {listing(table.cells)}."
        )
    return str((found or others)[0])


def _are_grades(column: Column) -> bool:
    """A column named `relevant` or `label` may hold ids instead, which take many values."""
    texts = [fold_text(text) for text in column.distinct[0] if text]
    numbers = all(re.fullmatch(r"-?[\d.,]+", text) for text in texts)
    ambiguous = name_key(column.name) in ("relevant", "label")
    few = len(texts) <= 5 and len(column.table.cells) > 2
    return _YES_NO.keys() >= set(texts) or (numbers and few) or not ambiguous


def _grades(column: Column) -> Array:
    if _YES_NO.keys() >= set(texts := [fold_text(text) for text in column.distinct[0]]) - {""}:
        return np.array([_YES_NO.get(text, 0) for text in texts], float)[column.distinct[1]]
    return read_numbers(column).checked()


def _loosely(name: str) -> str:
    """Return an id as it is after a spreadsheet, which may write 007 as 7 or as 7.0."""
    return re.sub(r"^0+(?=\d+$)", "", re.sub(r"(?<=\d)\.0$", "", fold_text(name)))


def _named(table: Table, pattern: re.Pattern[str]) -> str | None:
    return next((name for name in table.cells if pattern.fullmatch(name_key(name))), None)


def _texts_of(judged: Table, query_id: str, queries: Table) -> Array:
    known = dict(zip(queries["id"].texts(), queries["text"].texts(), strict=True))
    ids = judged[query_id].texts()
    if unknown := list(dict.fromkeys(name for name in ids if name not in known)):
        notice(
            f"Skipped {counted(len(unknown), 'query', 'queries')} of {judged.source} that "
            f"{queries.source} lacks: {listing(unknown, 5)}."
        )
    return np.array([known.get(name, "") for name in ids], object)
