"""What a user can say about a table's columns."""

from dataclasses import dataclass

from mltk.plugins import option


@dataclass(frozen=True)
class ColumnOptions:
    drop: tuple[str, ...] = option((), "Leave this column out. Repeatable.")
    numeric: tuple[str, ...] = option((), "Read this column as numbers. Repeatable.")
    categorical: tuple[str, ...] = option((), "Read this column as categories. Repeatable.")
    date: tuple[str, ...] = option((), "Read this column as dates. Repeatable.")
    smiles: str | None = option(None, "DATA is a table of molecules, written in this column.")


@dataclass(frozen=True)
class TableOptions(ColumnOptions):
    pretrained: str | None = option(
        None,
        "Also read text with an encoder: NAME[@REVISION] on Hugging Face, or a folder. With no "
        "name, a small one for the text's language.",
        const="auto",
    )
    codes: bool | None = option(
        None, "Add target statistics for numbers that act as codes. By default, trees and auto do."
    )
    many_levels: int | None = option(
        None,
        "Add target statistics for a category with more levels. By default 1,000; 16 for trees "
        "and auto.",
        min=1,
    )
