"""The graph of `export --dates iso`: from ISO 8601 strings to days since 1970.

A regular expression admits the strings, so that all that is left is to weigh their digits. Anything
else fails the call: Cast would read `12abc` as 12, and plain arithmetic 30 February as 2 March.
"""

import bisect
import re
import string
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import onnx

from mltk.core.errors import quoted
from mltk.core.io.dates import DAYS_IN_CYCLE
from mltk.core.io.iso_dates import MICROSECONDS, NOT_ISO, PATTERN, DateInput, IsoDates
from mltk.core.io.table import MISSING_WORDS, NO_MEASUREMENT
from mltk.core.io.zones import SEVERAL, offset_name, time_zone
from mltk.core.onnx.builder import (
    GraphBuilder,
    Value,
    ints,
    last_at_most,
    op,
    ports,
    take,
    typed,
    where,
)
from mltk.core.onnx.joining import include
from mltk.core.onnx.ports import Array

_PLUS, _MINUS, _ZULU = 10, 11, 12  # The ids of characters. A digit is its own, and all others -1.
_IDS = {character: id_ for id_, character in enumerate(string.digits + "+-Z")}
_MINUTE_DIGITS, _MOST_DIGITS = 12, 23  # Up to the minute, and up to the nanosecond.
_SECOND, _MINUTE = 1_000_000, 60_000_000
_CLOCK = [36_000, 3600, 600, 60]  # The seconds that each digit of hh:mm stands for.
# For each field: the place of its first digit, from 1, and what each of its digits counts for.
_FIELDS = {
    "year": (1, [1000, 100, 10, 1]),
    "month": (5, [10, 1]),
    "day": (7, [10, 1]),
    "time": (9, [*(_SECOND * n for n in _CLOCK), *(10**n for n in range(7, -1, -1))]),
    "offset": (_MOST_DIGITS + 1, [_SECOND * n for n in _CLOCK]),
}
_EPOCH = datetime(1970, 1, 1)
_FIRST_CHANGE, _SETTLED = datetime(1840, 1, 1), datetime(2100, 1, 1)  # Of any zone's rules.


def with_iso_dates(preprocessing: onnx.ModelProto, dates: IsoDates) -> onnx.ModelProto:
    """Return the preprocessing with strings in the place of its inputs in days."""
    graph, given = GraphBuilder("dates"), []
    for port in ports(preprocessing.graph.input):
        if port.name in dates.inputs:
            texts = graph.input(replace(port, type="string"))
            given.append(_parse(texts, port.name, dates.inputs[port.name], dates.missing))
        else:
            given.append(graph.input(port))
    tensors = zip(
        include(graph, preprocessing, "", *given), ports(preprocessing.graph.output), strict=True
    )
    graph.native.outputs.extend(typed(value.native, port) for value, port in tensors)
    return graph.model()


def _parse(texts: Value, name: str, own: DateInput, markers: tuple[str, ...]) -> Value:
    """Return float64 days in the shape of `texts`, with NaN for those that are missing."""
    words = sorted({*MISSING_WORDS, *NO_MEASUREMENT, *(marker.strip() for marker in markers)})
    # One more date follows, since a batch may have none, and the Tokenizer then gives no shape.
    spare = f"1970-01-01T00:00{offset_name(own.offsets[0]) if own.offsets else 'Z'}"
    flat = op("Concat", texts.reshape(-1), np.array([spare], object), axis=0)
    missing = flat.op("RegexFullMatch", pattern=rf"\s*(?i:{'|'.join(map(re.escape, words))})\s*")
    admitted, label = flat.op("RegexFullMatch", pattern=PATTERN), f"The input {quoted(name)} has"
    refusal = f"{label} a string that {NOT_ISO}"
    places = (~missing).nonzero().provided(_all(missing | admitted), refusal)

    fields, mark = _fields(flat[places])
    starts = np.arange("2000-01", "2400-02", dtype="datetime64[M]").astype("datetime64[D]")
    months = (fields["year"] % 400) * 12 + fields["month"]
    table = texts.graph.constant(starts.astype(np.int32)).cast("int64")
    days = table[months - 1] + fields["day"] - 1
    days = days.provided(_all(days < table[months]), f"{label} a day that its month does not have.")
    written = (days + (fields["year"] / 400 - 5) * DAYS_IN_CYCLE) * MICROSECONDS + fields["time"]
    moments = _in_zone(written, fields["offset"], mark, own, label)

    blanks = flat.full_like(np.float64("nan"))
    days = blanks.op("ScatterElements", places, moments.cast("float64") / np.float64(MICROSECONDS))
    return days.slice(0, -1).op("Reshape", texts.op("Shape"), allowzero=1)


def _fields(texts: Value) -> tuple[dict[str, Value], Value]:
    """Return the `_FIELDS` of admitted strings, in microseconds, and each zone's mark or 0."""
    split = texts.op("Tokenizer", mark=0, mincharnum=1, pad_value="", separators=[""])
    ids = split.lookup(_IDS, -1)  # [texts, characters]
    is_digit = (ids >= 0) & (ids < _PLUS)
    ranks = is_digit.cumsum(1)
    marks = (ids >= _PLUS) & (ranks >= _MINUTE_DIGITS)
    in_offset = marks.cumsum(1) > 0
    places = where(in_offset, (is_digit & in_offset).cumsum(1) + _MOST_DIGITS, ranks)
    weights = np.zeros((_MOST_DIGITS + 1 + len(_CLOCK), len(_FIELDS)), np.int64)
    for column, (start, own) in enumerate(_FIELDS.values()):
        weights[start : start + len(own), column] = own
    digits = (ids * is_digit.cast("int64")).unsqueeze(1)
    sums = (digits @ take(weights, places)).squeeze(1).op("Transpose")
    fields = {name: sums[column] for column, name in enumerate(_FIELDS)}
    mark = (ids * marks.cast("int64")).max(1)
    fields["offset"] = where(mark.equals(_MINUS), 0 - fields["offset"], fields["offset"])
    return fields, mark


def _in_zone(written: Value, offset: Value, mark: Value, own: DateInput, label: str) -> Value:
    """Do as `IsoDates.to_days` does with offsets, in microseconds."""
    has_offset = mark > 0
    if own.offsets:
        gaps = ((offset / _MINUTE).unsqueeze(1) - ints(*own.offsets)).op("Abs")
        near = gaps.op("ReduceMin", ints(1), keepdims=0) < where(mark.equals(_ZULU), 1, 61)
        return written.provided(_all(near | ~has_offset), f"{label} a time that {own.elsewhere}")
    if not own.zone:
        refusal = (
            f"{label} a time with an offset, and training's times named no zone. Write it with "
            "none, on the clock that those were written by."
        )
        return written.provided(_all(offset.equals(0)), refusal) if own.hours_matter else written
    if own.zone != SEVERAL:
        return written - where(has_offset, offset, _zones_offset(written, own.zone))
    if own.hours_matter:
        refusal = f"{label} a time with no offset, and training's were in {SEVERAL}. Add one."
        written = written.provided(_all(has_offset), refusal)
    return written - offset


def _zones_offset(written: Value, zone: str) -> Value:
    """Return a zone's offset at times on its own clock."""
    changes, offsets = _changes(zone)
    cycles = (written - _microseconds(_SETTLED - _EPOCH)).op("Max", 0) / (
        DAYS_IN_CYCLE * MICROSECONDS
    )
    written = written - cycles * (DAYS_IN_CYCLE * MICROSECONDS)
    table = written.graph.constant(np.append(np.iinfo(np.int64).min, changes))
    return take(offsets, last_at_most(table, len(offsets), written))


def _changes(zone: str) -> tuple[Array, Array]:
    """Return when a zone's clock takes each new offset, and its offsets before and after those."""
    clock, step = time_zone(zone), 3 * 86_400  # No offset has lasted for less.

    def offset(second: int) -> int:
        return _microseconds(clock.utcoffset(_EPOCH + timedelta(seconds=second)) or timedelta())

    ends = (_FIRST_CHANGE, _SETTLED + timedelta(DAYS_IN_CYCLE))
    first, last = (int(end.replace(tzinfo=UTC).timestamp()) for end in ends)
    changes, offsets = [], [offset(first)]
    for start in range(first, last, step):
        if offset(start + step) != offsets[-1]:
            seconds = range(start, start + step + 1)
            changes.append(
                start + bisect.bisect(seconds, False, key=lambda s: offset(s) != offsets[-1])
            )
            offsets.append(offset(changes[-1]))
    return np.array(changes, np.int64) * _SECOND, np.array(offsets, np.int64)


def _microseconds(span: timedelta) -> int:
    return span // timedelta(microseconds=1)


def _all(flags: Value) -> Value:
    return (~flags).cast("int64").max() < 1
