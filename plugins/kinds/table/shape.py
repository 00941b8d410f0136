"""What a family is told about a table."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Number:
    """A column of the tensor `numbers`, which holds `(value - centre) / scale`, or 0 if missing.

    `edges` rise from the least to the greatest scaled training value, with at most 64 bins
    between them that hold about as many examples each.
    """

    name: str
    centre: float
    scale: float
    edges: tuple[float, ...]
    source: str = ""  # The column of the user's table that it comes from.
    flag: int | None = None  # Which of the categories is 2 where it is missing, if any was.
    derived: str = ""  # "descriptor" or "fingerprint", if it was worked out from a molecule.


@dataclass(frozen=True)
class Category:
    """A column of the tensor `categories`: `i + 1` for `levels[i]`, and 0 for anything else."""

    name: str
    levels: tuple[str, ...]
    source: str = ""


@dataclass(frozen=True)
class TableShape:
    """The network is called as `model(numbers, categories)`. Either tensor may have no columns.

    numbers: float32 `[batch, len(shape.numbers)]`
    categories: int64 `[batch, len(shape.categories)]`
    """

    numbers: tuple[Number, ...]
    categories: tuple[Category, ...]

    @property
    def axes(self) -> dict[str, int]:
        """The free axis of each tensor, by name."""
        return {"numbers": 0, "categories": 0}

    @property
    def parts(self) -> dict[str, Any]:
        """The shape that it has as each kind, for members of an ensemble."""
        return {"table": self}
