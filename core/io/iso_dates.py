"""The inputs of a file that hold dates, between days since 1970 and ISO 8601 strings."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mltk.core.errors import CellError, MltkError, quoted
from mltk.core.io.dates import read_dates
from mltk.core.io.source import Source
from mltk.core.io.table import Table, text_array
from mltk.core.io.zones import SEVERAL, in_zone
from mltk.core.onnx.ports import Array, Feeds
from mltk.core.settings import ReadOptions

MICROSECONDS = 86_400_000_000  # In a day.
_FIRST, _LAST = np.array(["0000-01-01", "9999-12-31T23:59:59"], "datetime64[us]").astype(float)


@dataclass(frozen=True)
class DateInput:
    """An input in days since 1970, and how a time's offset is read for it, as by `in_zone`."""

    zone: str = ""
    hours_matter: bool = False

    @property
    def description(self) -> str:
        """What it takes as a string."""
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

    inputs: Mapping[str, DateInput]
    missing: tuple[str, ...] = ()  # The user's own spellings of a missing value.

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
            days = in_zone(read_dates(column), own.zone, hours_matter=own.hours_matter)
        except CellError as error:
            raise MltkError(f"In the input {quoted(name)}, {error.parts['problem']}") from None
        return days.reshape(texts.shape)


def _strings(days: Array, own: DateInput) -> Array:
    texts, present = np.full(days.shape, "", object), ~np.isnan(days)
    moments = (days[present] * MICROSECONDS).round().clip(_FIRST, _LAST).astype("datetime64[us]")
    texts[present] = np.datetime_as_string(moments, "auto", "UTC" if own.zone else "naive")
    return texts
