"""The options that are the same for every family."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mltk.core.options import option

Device = Literal["auto", "cpu", "cuda"]


@dataclass(frozen=True)
class TaskOptions:
    """What to learn, and which examples to judge it on."""

    target: str | tuple[str, ...] | None = option(None, "The column to predict. Repeatable.")
    labels: tuple[Path, ...] = option(
        (), "Targets for rows of DATA, filled in on a file of --to-label or review. Repeatable."
    )
    task: str | None = option(None, "What to learn, such as classify. By default, inferred.")
    each: Literal["classify", "regress"] | None = option(
        None, "In tagging: a class or a number for each position. By default, inferred."
    )
    kind: str | None = option(None, "The kind of data, for a family that takes several.")
    valid_fraction: float | None = option(
        None, "The share of DATA held out to validate on. By default 10 to 20%.", min=0.001, max=0.9
    )
    valid_table: str | None = option(None, "The table or sheet of --valid, or of DATA, to use.")
    test_table: str | None = option(None, "The table or sheet of --test, or of DATA, to use.")
    split: Literal["auto", "random"] = option(
        "auto", "With random, no twins, repeated things or times are looked for."
    )
    group: str | None = option(
        None, "Keep rows with one value of this column, or with one scaffold, on one side."
    )
    order: str | None = option(None, "Validate on the latest rows by this column.")
    gap: float | str | None = option(
        None, "With --order: leave this long before the validation rows, as in 90d or 6mo."
    )
    weight: str | None = option(None, "The column that says how much each row counts.")
    keep_rare: bool = option(
        False, "Store values that under five rows share too. The file then holds people's data."
    )
    seed: int = option(0, "The same seed gives the same run.", min=0, max=2**32 - 1)
    device: Device = option("auto", "Where to train.")


@dataclass(frozen=True)
class ReadOptions:
    """What a file does not say of itself: how it was written, and which table goes with it."""

    no_header: bool = option(False, "The first row is data; the columns are named 1, 2, ...")
    encoding: str = option("utf-8", "The encoding of a text file, such as cp1252 or utf-16.")
    separator: str | None = option(None, "The character between cells, if it is not found.")
    decimal: Literal[".", ","] | None = option(None, "The decimal mark, if 1,234 is ambiguous.")
    date_order: Literal["dmy", "mdy"] | None = option(None, "How to read 01/02/2024.")
    missing: tuple[str, ...] = option((), "One more spelling of a missing value. Repeatable.")
    not_missing: tuple[str, ...] = option((), "Take this, such as NA, as a category. Repeatable.")
    sheet: str | None = option(None, "The sheet of a workbook. By default, the first with data.")
    table: str | None = option(None, "The table or view of an SQLite database that has several.")
    all_rows: bool = option(False, "Keep the rows that are totals or averages of other rows.")
    # In Python it may be data in memory, so like DATA it is never parsed.
    events: Path | None = option(None, "A second table: the dated events of DATA's rows.")
    event_table: str | None = option(None, "The table or sheet of --events, or of DATA, to use.")


@dataclass(frozen=True, kw_only=True)
class Training:
    """The settings of the shared loop. A family's description holds its own defaults."""

    epochs: int = option(100, "The most passes over the training examples.", min=1)
    batch_size: int = option(128, "The most examples in one step.", min=1)
    learning_rate: float = option(1e-3, "The peak learning rate.", min=0)
    weight_decay: float = option(0.01, "Decay of weight matrices, not biases or norms.", min=0)
    optimizer: Literal["sgd", "adagrad", "rmsprop", "adam", "adamw", "muon"] = option(
        "adamw", "The update rule."
    )
    momentum: float = option(0.9, "The momentum of sgd.", min=0, max=0.9999)
    schedule: Literal["constant", "exponential", "inverse-sqrt", "cosine"] = option(
        "cosine", "How the learning rate falls after the warm-up."
    )
    warmup: float = option(0.02, "The share of all steps in which the rate rises.", min=0, max=0.9)
    clip: float = option(0.0, "The greatest norm of the gradient; 0 for no clipping.", min=0)
    label_smoothing: float = option(0.0, "Probability moved off the true class.", min=0, max=0.9)
    average: float = option(
        0.0, "Keep a moving average of the weights, with this decay a step.", min=0, max=0.99999
    )
    patience: int = option(
        20, "Stop after this many epochs with no better validation loss; 0 never stops.", min=0
    )
    bf16: bool = option(False, "On a GPU that has it, work out the steps in bfloat16.")
    max_time: float | None = option(
        None, "Seconds to train for at most. The schedule is hurried to fit.", min=0
    )
