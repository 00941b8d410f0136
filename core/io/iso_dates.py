"""The inputs of a file that hold dates, between days since 1970 and ISO 8601 strings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from mltk.core.errors import CellError, MltkError, quoted
from mltk.core.io.dates import read_dates, utc_offset
from mltk.core.io.source import Source
from mltk.core.io.table import Table, text_array
from mltk.core.io.zones import SEVERAL, in_zone, offset_name
from mltk.core.onnx.ports import Array, Feeds
from mltk.core.settings import ReadOptions

MICROSECONDS = 86_400_000_000  # In a day.
_DATE = r"\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])"
_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d{1,9})?)?"
_OFFSET = r" ?(?:Z|[-+][01]\d(?::?[0-5]\d)?)"
_BLANK = r"\s{0,8}"  # Bounded, since in the graph the longest string pads all the others.
PATTERN = f"{_BLANK}{_DATE}(?:[T ]{_TIME}(?:{_OFFSET})?)?{_BLANK}"
NOT_ISO = "is no ISO 8601 date. Write 2024-01-31 or 2024-01-31T09:30Z."
_FIRST, _LAST = np.array(["0000-01-01", "9999-12-31T23:59:59"], "datetime64[us]").astype(float)


@dataclass(frozen=True)
class DateInput:
    """An input in days since 1970, and how a time's offset is read for it, as by `in_zone`."""

    zone: str = ""  # That of training's times, if they had one.
    hours_matter: bool = False
    offsets: tuple[int, ...] = ()  # For times that are read as written: the minutes they may name.

    def is_elsewhere(self, text: str) -> bool:
        """Tell whether a time is of another zone, whose days would begin at other hours."""
        slack = 0 if text.endswith("Z") else 60  # Training may not have seen summer time.
        own = utc_offset(text) if self.offsets else None
        return own is not None and min(abs(own - other) for other in self.offsets) > slack

    @property
    def elsewhere(self) -> str:
        """What is wrong with such a time."""
        return (
            f"is in another zone than training's times, which had {offset_name(self.offsets[0])}. "
            "Write the times in that zone."
        )

    @property
    def description(self) -> str:
        """What it takes as a string."""
        if self.offsets:
            return f"an ISO 8601 time in training's zone, {offset_name(self.offsets[0])}"
        if self.zone == SEVERAL and self.hours_matter:
            return "an ISO 8601 time with Z or an offset"
        if self.zone:
            zone = self.zone.replace(SEVERAL, "UTC")
            return f"an ISO 8601 date or time, in {zone} unless it has an offset"
        offset = "with no offset but Z" if self.hours_matter else "whatever its offset"
        return f"an ISO 8601 date or time, read as written, {offset}"


@dataclass(frozen=True)
class IsoDates:
    """The inputs that a file takes as strings, after `export --dates iso`. Decoding gives days."""

    inputs: Mapping[str, DateInput] = field(default_factory=dict)
    missing: tuple[str, ...] = ()  # The user's own spellings of a missing value.

    def describe(self, name: str, in_days: str) -> str:
        """Return the line on an input, from that on the same input in days."""
        own = self.inputs[name].description
        line, count = re.subn(r"days since 1970(-01-01)?( in UTC)?", own, in_days)
        return line.replace("NaN", "''") if count else own

    def to_strings(self, feeds: Feeds) -> Feeds:
        return feeds | {name: _strings(feeds[name], own) for name, own in self.inputs.items()}

    def to_days(self, feeds: Feeds) -> Feeds:
        """Read the strings as `predict` reads a column."""
        return feeds | {name: self._days(name, feeds[name]) for name in self.inputs}

    def _days(self, name: str, texts: Array) -> Array:
        if not texts.size:
            return np.zeros(texts.shape)
        source = Source(Path(), ReadOptions(missing=self.missing))
        cells = text_array(text.strip() for text in texts.ravel())
        column, own = Table(source, {name: cells}, np.arange(texts.size))[name], self.inputs[name]
        try:
            for code, text in enumerate(column.distinct[0]):
                if not (
                    re.fullmatch(PATTERN, text, re.ASCII) or column.is_missing(text, measured=True)
                ):
                    raise column.fault(column.first(code), NOT_ISO)
                if own.is_elsewhere(text):
                    raise column.fault(column.first(code), own.elsewhere)
            days = in_zone(read_dates(column), own.zone, hours_matter=own.hours_matter)
        except CellError as error:
            raise MltkError(f"In the input {quoted(name)}, {error.parts['problem']}") from None
        return days.reshape(texts.shape)


def _strings(days: Array, own: DateInput) -> Array:
    texts, present = np.full(days.shape, "", object), ~np.isnan(days)
    moments = (days[present] * MICROSECONDS).round().clip(_FIRST, _LAST).astype("datetime64[us]")
    # The shortest form of midnight is a date, which would be read on the zone's own clock.
    texts[present] = (
        np.datetime_as_string(moments, "us", "UTC")
        if own.zone
        else np.datetime_as_string(moments, "auto")
    )
    return texts
