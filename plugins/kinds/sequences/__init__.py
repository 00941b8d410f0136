"""What text and series share: examples of unequal lengths."""

from dataclasses import dataclass

from mltk.plugins import option


@dataclass(frozen=True)
class SequenceOptions:
    max_length: int | None = option(
        None,
        "The most tokens or steps. By default a whole text, and up to 4,096 for series.",
        min=2,
        max=100_000,
    )
    drop: tuple[str, ...] = option((), "Leave this column out. Repeatable.")
