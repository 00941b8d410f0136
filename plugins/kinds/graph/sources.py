"""The one way in for graphs: finds which format the data is in."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from mltk.plugins import (
    Data,
    Examples,
    MltkError,
    ReadOptions,
    Table,
    file_types,
    files_in,
    fold_text,
    is_data,
    listing,
    notice,
    path_of,
    quoted,
    read_table,
)
from mltk.plugins.kinds.graph import GraphOptions, listed, molecules, tu

_ROLES = {
    "train": ("train", "training"),
    "valid": ("valid", "val", "validation", "dev"),
    "test": ("test", "testing"),
    "": ("none", "unused", "unlabelled", "unlabeled", "-"),
}


def read_graphs(
    data: Data,
    reading: ReadOptions,
    options: GraphOptions,
    expected: Collection[str],
    whole: bool | None = None,
) -> Examples:
    """Read an example for each node or, if `whole`, each graph. By default the data decides."""
    path = path_of(data)
    if path and path.is_file() and _role(path) in ("nodes", "edges") and not options.smiles:
        path = path.parent
    if path and path.is_dir():
        if options.smiles:
            raise MltkError(f"{path} is a folder. With --smiles, name a table of molecules.")
        examples = _read_folder(path, reading, options, expected, whole)
    elif isinstance(data, Mapping) and "nodes" in data:
        examples = listed.read(data, reading, options, expected, whole)
    else:
        table = read_table(data, reading, [*expected, options.smiles or "smiles"])
        if not (options.smiles or table.find("smiles")):
            raise MltkError(
                f"{table.source} is one table. Give a folder with nodes.csv and edges.csv or, for "
                "molecules, name their column with --smiles."
            )
        examples = molecules.read(table, options.smiles or "smiles", options.edge_features)
    return with_split(examples, options.drop)


def _read_folder(
    folder: Path,
    reading: ReadOptions,
    options: GraphOptions,
    expected: Collection[str],
    whole: bool | None,
) -> Examples:
    entries = sorted(filter(is_data, folder.iterdir()))
    parts: dict[str, Data] = {}
    for role in ("nodes", "edges", "graphs"):
        candidates = [path for path in entries if path.is_file() and _role(path) == role]
        if len(candidates) > 1:
            names = listing(path.name for path in candidates)
            raise MltkError(f"{folder} has {names}, and either could be the {role}. Keep one.")
        if candidates:
            parts[role] = candidates[0]
    if "nodes" in parts:
        if "edges" not in parts:
            raise MltkError(f"{folder} has no edges.csv. With no edges, give just its header.")
        return listed.read(parts, reading, options, expected, whole)
    if tu_parts := tu.find(entries):
        if whole is False:
            raise MltkError(f"{folder} holds whole graphs, and this model answers for nodes.")
        return tu.read(tu_parts, reading, options.edge_features)
    inner = [path for path in entries if path.is_dir()]
    if len(inner) == 1 and "edges" not in parts and not inner[0].is_symlink():  # As unzipped.
        return _read_folder(inner[0], reading, options, expected, whole)
    raise MltkError(
        f"{folder} has no nodes.csv, and no files in the TU format such as NAME_A.txt. "
        f"It has {file_types(files_in(folder))}. docs/guides/graphs.md shows both."
    )


def holds_graphs(folder: Path) -> bool:
    return any(_role(p) in ("nodes", "edges") or tu.is_part(p) for p in files_in(folder))


def _role(path: Path) -> str:
    return path.name.lower().split(".")[0].removesuffix("s") + "s"


def with_split(examples: Examples, dropped: Collection[str] = ()) -> Examples:
    """Add the split that each example belongs to, if a column `split` gives it."""
    table: Table = examples.table
    name = table.find("split")
    if name is None and table.find("train_mask"):
        notice(f"{table.source}: masks split nothing. Give one column 'split', and --drop them.")
    if name is None or name in map(table.find, dropped):
        return examples
    column = table[name]
    texts, codes = column.distinct
    known = {spelling: role for role, spellings in _ROLES.items() for spelling in spellings}
    roles = ["" if column.is_missing(text) else known.get(fold_text(text)) for text in texts]
    if not any(roles):
        notice(f"{quoted(name)} has none of train, valid and test, so it splits nothing.")
        return examples
    if None in roles:
        position = column.first(roles.index(None))
        raise column.fault(position, "is none of train, valid, test and none. Correct or empty it.")
    return replace(examples, split=np.array(roles, object)[codes])
