"""Finds the fields of an example in JSON, in any letter case, for the kinds' adapters."""

from collections.abc import Sequence
from typing import Any

from mltk.plugins import Json, MltkError, name_key, quoted


def member(example: Any, names: Sequence[str]) -> Any:
    """Return the value under the first of these names, in any letter case, or a bare example."""
    if type(example) is not dict:
        return example
    if names[0] in example:
        return example[names[0]]
    keys = {name_key(key): key for key in example}
    for name in map(name_key, names):
        if name in keys:
            return example[keys[name]]
    raise MltkError(f"An example lacks the field {quoted(names[0])}.")


def cells(records: Sequence[Any], names: Sequence[str], what: str) -> list[Json]:
    """Return objects with just the fields among `names`, spelt as those, each with one value."""
    exact, alike, decoded = set(names), {name_key(name): name for name in reversed(names)}, []
    meant: dict[str, str | None] = {}
    for number, record in enumerate(records):
        if type(record) is not dict:
            raise MltkError(
                f"{what} {number} is not an object with fields such as {quoted(names[0])}."
            )
        row: Json = {}
        for key, value in record.items():
            if key not in meant:
                meant[key] = key if key in exact else alike.get(name_key(key[:1000]))
            if (name := meant[key]) is not None and (name == key or name not in record):
                if type(value) in (list, dict):
                    raise MltkError(
                        f"The field {quoted(key)} takes one value, not a list or an object."
                    )
                row[name] = value
        decoded.append(row)
    return decoded


def only_one(records: Sequence[Any], names: Sequence[str], what: str) -> None:
    """Refuse the rows of several graphs or sequences, which would be answered as one."""
    for name in names:
        if len({str(row[name]) for row in cells(records, [name], what) if name in row}) > 1:
            raise MltkError(f"{quoted(name)} varies within one example. Send a list of examples.")
