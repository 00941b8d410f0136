"""Numbers that come with words: `12 kg`, `SEK 450`, `1.2M`, and durations such as `1h 30m`."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

# These two stand where a unit would, and no cell can spell them.
DURATION, MAGNITUDE = "<duration>", "<magnitude>"
FRACTION = "fraction"  # The unit of a percentage: 0.48 for 48%.
MAX_UNITS = 4  # With more different endings, a column holds codes or addresses.

_CURRENCY = (
    r"(?:[A-Z]{1,2}\$|[Kk]r\.?|Rs\.?|Rp\.?|RM|S?Fr\.|zł|Kč|AED|ARS|AUD|BRL|CAD|CLP|CNY|COP|CZK|DKK"
    r"|EGP|HKD|HUF|IDR|ILS|INR|JPY|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN|RMB|RON|RUB|SAR|SEK|SGD"
    r"|THB|TRY|TWD|UAH|VND|ZAR)"
)
_BEFORE = re.compile(rf"(?P<sign>[-+−(]?)(?P<unit>{_CURRENCY})\s?(?P<number>[-−]?\d.*)")
_AFTER = re.compile(
    r"(?P<sign>)(?P<number>[-+−]?[$€£¥₹]?\.?\d(?:[\d.,'’\s]*\d)?(?:[eE][-+]?\d+)?)\s?"
    r"(?P<unit>(?:[^\W\d_]|[°‰℃℉/\"″])(?:[^\W\d_]|[°/·.$€£]|\^?[23](?!\d)){0,15}"
    r"(?: [^\W\d_]{1,12}\.?){0,2})"
)
_MAGNITUDES = {"k": 1e3, "thousand": 1e3, "M": 1e6, "mn": 1e6, "mio": 1e6, "million": 1e6}
_MAGNITUDES |= {"b": 1e9, "bn": 1e9, "billion": 1e9}
_SECONDS = {
    name: seconds
    for names, seconds in (
        (("w", "wk", "week"), 604_800),
        (("d", "day"), 86_400),
        (("h", "hr", "hour"), 3600),
        (("m", "min", "minute"), 60),
        (("s", "sec", "second"), 1),
        (("ms",), 1e-3),
    )
    for name in names
}
_AMOUNT = r"\d{1,15}(?:\.\d{1,15})?"
_PART = re.compile(rf"({_AMOUNT}) ?([a-z]+),? ?")
_CLOCK = re.compile(  # As pandas and Python write them, in which only the days have the sign.
    r"(?:(?P<days>-?\d{1,9}) days?,? \+?|(?P<sign>-))?"
    r"(?:(?P<h>\d{1,9}):(?=\d\d:))?(?P<m>\d{1,4}):(?P<s>[0-5]\d(?:\.\d{1,12})?)"
)
_ISO = re.compile(rf"-?P(?=.)({_AMOUNT}W)?({_AMOUNT}D)?(T({_AMOUNT}[HMS]){{1,3}})?")


class Split(NamedTuple):
    """A cell taken apart: its value is `factor` times the number that `text` spells."""

    text: str
    unit: str = ""
    factor: float = 1


def unit_key(unit: str) -> str:
    """Return a key under which `lb`, `LBS` and `lbs.` are one unit, and `mW` and `MW` are two."""
    key = unit.rstrip(".") if len(unit) <= 2 and unit[:1] in "mM" else unit.rstrip(".").casefold()
    return key.removesuffix("s") if len(key) > 2 and "/" not in key else key


def split_unit(text: str) -> Split:
    parts = _BEFORE.fullmatch(text) or _AFTER.fullmatch(text) if len(text) < 100 else None
    return Split(parts["sign"] + parts["number"], parts["unit"]) if parts else Split(text)


def parse_duration(text: str) -> float | None:
    """Return the length of a duration, or None if the text is not one. `25:10` has minutes."""
    if len(text) > 100:
        return None
    if clock := _CLOCK.fullmatch(text):
        length = 3600 * int(clock["h"] or 0) + 60 * int(clock["m"]) + float(clock["s"])
        return -length if clock["sign"] else 86_400 * int(clock["days"] or 0) + length
    words = re.sub("[PT]", "", text).lower() if _ISO.fullmatch(text) else text
    total, position = 0.0, int(words.startswith("-"))
    while part := _PART.match(words, position):
        if (size := _SECONDS.get(unit_key(part[2]))) is None:
            return None
        total, position = total + float(part[1]) * size, part.end()
        if position == len(words):
            return -total if words.startswith("-") else total
    return None


def infer_unit(texts: Sequence[str], counts: Sequence[int], bare: int) -> str:
    """Return the unit of a column's texts that are not plain numbers, or "" if they have none.

    `counts` says how many cells have each text, and `bare` how many hold a plain number.
    """
    units: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    durations = 0
    for text, count in zip(texts, counts, strict=True):
        durations += count * (parse_duration(text) is not None)
        if unit := split_unit(text).unit:
            units[unit_key(unit)] += count
            spellings.setdefault(unit_key(unit), unit)
    half, measured = (bare + sum(counts)) / 2, units.total()
    # pandas writes whole days as `5 days`, which must mean what the typed duration does.
    if durations > half and (len(units) > 1 or durations > measured or "day" in units):
        return DURATION
    if units and set(units) <= set(_MAGNITUDES) and (bare or len(units) > 1):
        return MAGNITUDE if bare + measured > half else ""
    if measured <= half or len(units) > MAX_UNITS:
        return ""
    return spellings[units.most_common(1)[0][0]]


def without_unit(text: str, unit: str) -> Split:
    """Take a cell apart, in a column that has the given unit."""
    if unit == DURATION:
        length = parse_duration(text)
        return Split(text) if length is None else Split("1", unit, length)
    parts = split_unit(text)
    if unit == MAGNITUDE:
        factor = _MAGNITUDES.get(unit_key(parts.unit))
        return Split(parts.text, unit, factor) if factor else Split(text)
    return parts


def unit_name(unit: str, symbol: str | None) -> str:
    """Return what a model's plain numbers are in, where cells had this unit or this symbol."""
    if symbol == "%":
        return FRACTION
    return {DURATION: "seconds", MAGNITUDE: ""}.get(unit, unit) or symbol or ""


def describe_unit(unit: str) -> str:
    """Return the words for what a column with this unit holds."""
    named = {
        DURATION: "durations, in seconds",
        MAGNITUDE: "numbers, with k, M and B multiplied out",
    }
    return named.get(unit, f"numbers in {unit!r}")
