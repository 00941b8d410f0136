"""Pairs: two records or two texts in one row of a table, which are compared."""

from dataclasses import dataclass

from mltk.plugins import Kind, option


@dataclass(frozen=True)
class PairOptions:
    compare: tuple[tuple[str, str], ...] = option(
        (), "Compare these two columns, if they are not found. Repeatable."
    )
    symmetric: bool | None = option(
        None, "Give the same answer when the sides are swapped. By default, validation decides."
    )


KIND = Kind(
    name="pair",
    summary="Two records or two texts in a table's row, compared.",
    order=9,
    featurizer=f"{__name__}.featurizer:PairFeaturizer",
    input_options=PairOptions,
)
