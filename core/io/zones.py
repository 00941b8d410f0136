"""The time zone of a column in training, and later times read in it.

A zone is "" for times that named none, an offset such as "+09:00", a name such as "Europe/Berlin"
where the offset changed with the seasons, or SEVERAL.
"""

import re
import zoneinfo
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone, tzinfo

import numpy as np

from mltk.core.io.dates import Dates, utc_offset
from mltk.core.io.table import Column
from mltk.core.onnx.ports import Array

SEVERAL = "several zones"
_MINUTES = 24 * 60
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_INSTANT = re.compile(r"-?\d{11,13}|\d{8}T\d{6}Z")  # In UTC, whichever zone it was written in.
_COMMON = (  # Tried first, so that a zone gets the name that people know it by.
    *(f"Europe/{city}" for city in ("London", "Berlin", "Athens")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles")),
    "Australia/Sydney",
    "Pacific/Auckland",
)


def find_zone(dates: Dates) -> str:
    """Return the zone that a column's times were written in, or "" if they name none."""
    offsets = _offsets(dates)
    if (named := np.flatnonzero(~np.isnan(offsets + dates.values))).size == 0:
        return ""
    if 0 < (spread := np.ptp(offsets[named])) <= 60:
        named = named[np.argsort(dates.values[named])]
        changes = np.flatnonzero(np.diff(offsets[named]))[:100]
        some = named[np.concatenate([changes, changes + 1, [0, -1]])]
        seen = [(_moment(dates.values[at]), timedelta(minutes=offsets[at])) for at in some]
        for name in (*_COMMON, *sorted(zoneinfo.available_timezones())):
            zone = zoneinfo.ZoneInfo(name)
            if all(moment.astimezone(zone).utcoffset() == offset for moment, offset in seen):
                return name
    if spread and not _without_zone(dates, offsets).any():
        return SEVERAL
    return offset_name(commonest_offset(dates.column) or 0)


def commonest_offset(column: Column) -> int | None:
    """Return how many minutes ahead of UTC most of a column's times are, if any names its zone."""
    offsets = Counter(o for o in map(utc_offset, column.distinct[0]) if o is not None)
    return offsets.most_common(1)[0][0] if offsets else None


def in_zone(dates: Dates, zone: str, *, hours_matter: bool) -> Array:
    """Return the days since 1970: in UTC, or as they were written if training's had no zone."""
    values, offsets, column = dates.checked(), _offsets(dates), dates.column
    if not zone:
        if hours_matter and len(others := np.flatnonzero(np.nan_to_num(offsets))):
            raise column.fault(
                others[0],
                "names a time zone, and training's times named none. Write it with no offset, "
                "on the clock that those were written by.",
            )
        return np.asarray(values + np.nan_to_num(offsets) / _MINUTES)
    local = _without_zone(dates, offsets)
    if zone == SEVERAL:
        if hours_matter and local.any():
            raise column.fault(
                int(local.argmax()),
                f"has no offset, and training's times were in {zone}. Add one, such as +02:00.",
            )
        return values
    clock = time_zone(zone)
    written, places = np.unique(values[local], return_inverse=True)
    ahead = [_days(_moment(days).replace(tzinfo=clock).utcoffset()) for days in written.tolist()]
    values = values.copy()
    values[local] -= np.array(ahead)[places]
    return values


def local_days(days: float, zone: str) -> float:
    """Return what the clock of a zone shows at a time in UTC."""
    return days + _days(_moment(days).astimezone(time_zone(zone)).utcoffset())


def time_zone(zone: str) -> tzinfo:
    """Return the clock of a zone that is an offset or a name."""
    if zone[0] in "+-":
        return timezone(timedelta(minutes=utc_offset(f":00{zone}") or 0))
    return zoneinfo.ZoneInfo(zone)


def offset_name(minutes: int) -> str:
    """Return so many minutes ahead of UTC as in +09:00."""
    return "{}{:02}:{:02}".format("-" if minutes < 0 else "+", *divmod(abs(minutes), 60))


def _offsets(dates: Dates) -> Array:
    """Return the minutes that each cell says it is ahead of UTC, or NaN."""
    texts, codes = dates.column.distinct
    return np.array([utc_offset(text) if ":" in text else None for text in texts], float)[codes]


def _without_zone(dates: Dates, offsets: Array) -> Array:
    texts, codes = dates.column.distinct
    instants = np.array([bool(_INSTANT.fullmatch(text)) for text in texts], bool)[codes]
    return np.asarray(np.isnan(offsets) & ~np.isnan(dates.values) & ~instants)


def _moment(days: float) -> datetime:
    return _EPOCH + timedelta(days=float(np.clip(days, -700_000, 2_900_000)))  # Years 53 to 9909.


def _days(offset: timedelta | None) -> float:
    return (offset or timedelta()) / timedelta(days=1)
