"""What the values in a set's masks mean: class numbers, a palette, colours, or black and white."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    Array,
    MltkError,
    Unreadable,
    fold_text,
    listing,
    notice,
    quoted,
    suggestion,
)

MOST_CLASSES = 255
_COLOUR = 2**24  # Is added to a colour's bits, to tell it from a number.
_VOID = 255  # Among class numbers, a pixel that does not count, as in Pascal VOC.
_NEAR = 60  # A colour this near to a class's is that, blurred by saving or resizing.
_BLURRED = 32  # Grey levels. With more, and most pixels black or white, a mask is of two classes.
Cell = Mapping[str, Any]  # As annotations/reading.py writes it.


@dataclass(frozen=True)
class Legend:
    names: tuple[str, ...]
    numbers: tuple[int, ...]  # What the file gives for each class,
    colours: tuple[str, ...]  # and how it is shown.
    values: tuple[tuple[int, str], ...]  # Each value that a file may hold, with its class.
    two_tone: bool = False  # Whether files are black and white, with any greys from blurring.
    by_colour: bool = False  # Whether a palette's colours count, and not its numbers.
    stated: tuple[str, ...] = ()  # The names as training's file of them has them.

    @staticmethod
    def fit(cells: Sequence[Cell], ignore: Collection[str]) -> Legend:
        if "regions" in cells[0]:
            drawn = {fold_text(name): name for cell in cells for name, _ in cell["regions"]}
            names = ["background", *sorted(n for key, n in drawn.items() if key != "background")]
            legend = _of(dict(enumerate(names)), {})
        else:
            legend = _fit_files(cells)
        for name in ignore:
            legend = legend.without(name)
        if not 2 <= len(legend.names) <= MOST_CLASSES:
            raise MltkError(
                f"The masks have the classes {listing(legend.names)}; it takes from 2 to "
                f"{MOST_CLASSES}. For colours, name the classes in a labelmap.txt, as in "
                "weed:255,0,0::"
            )
        return legend

    def without(self, given: str) -> Legend:
        """Return the legend less a class, which is given by its name or its number."""
        keys = {str(number): n for n, number in enumerate(self.numbers)}
        keys |= {fold_text(name): n for n, name in enumerate(self.names)}
        if (place := keys.get(fold_text(given))) is None:
            raise MltkError(f"There is no class {quoted(given)}. {suggestion(given, self.names)}")
        rest: Any = {
            name: (own := getattr(self, name))[:place] + own[place + 1 :]
            for name in ("names", "numbers", "colours")
        }
        return replace(self, **rest)

    def load(self, cell: Cell, *, telling: bool = False) -> Array:
        """Return int16 `[height, width]`: each pixel's place in `names`, or -1 for none."""
        from PIL import Image

        from mltk.plugins.heads.segment.rasters import rasterize
        from mltk.plugins.kinds.image.decoding import turned

        places = {fold_text(name): place for place, name in enumerate(self.names)}
        if "regions" in cell:
            mask = np.full(cell["drawn"][::-1], places.get("background", -1), np.int16)
            for name, outline in cell["regions"]:
                mask[rasterize(outline, *cell["drawn"])] = places.get(fold_text(name), -1)
        else:
            found, where = _distinct(_read(cell["file"], self.by_colour)[0])
            names = self.names_of(found, cell)
            mask = np.array([places.get(fold_text(name or ""), -1) for name in names], np.int16)[
                where
            ]
            if telling and (stray := _strays(found, names)):
                notice(f"{cell['file']} has values of no class, which do not count: {stray}.")
        if cell["orientation"] == 1 and mask.shape == tuple(cell["size"][::-1]):
            return mask
        image = turned(Image.fromarray(mask.astype(np.int32)), cell["orientation"])
        return np.array(image.resize(cell["size"], Image.Resampling.NEAREST), np.int16)

    def names_of(self, found: Array, cell: Cell) -> list[str | None]:
        """Return the class of each value. Another set's own names count before training's."""
        learnt = dict(self.values)
        if self.two_tone:
            light = (found > 0) if found.max() == 1 else (_as_colours(found).max(1) >= 128)
            return [learnt[255 * own] for own in light.tolist()]
        own = _stated(cell)
        # A labelmap.txt of colours also numbers its lines, for masks that hold numbers.
        if own and not self.by_colour and min(own) >= _COLOUR:
            own = dict(enumerate(own.values()))
        values = own if own and tuple(own.values()) != self.stated else learnt
        if min(values) < _COLOUR:
            return list(map(values.get, found.tolist()))
        known = np.array(list(values))
        apart = np.linalg.norm(_as_colours(found)[:, None] - _as_colours(known), axis=2)
        return [values[known[row.argmin()]] if row.min() <= _NEAR else None for row in apart]


def _fit_files(cells: Sequence[Cell]) -> Legend:
    stated = _stated(cells[0])
    by_colour = bool(stated) and min(stated) >= _COLOUR
    counts, palette = _survey(cells, by_colour)
    if palette is None:  # Each file has a palette of its own, so its numbers mean nothing.
        counts, palette = _survey(cells, by_colour := True)
    total = sum(counts, Counter[int]())
    found = sorted(total)
    if by_colour and stated:
        if found[-1] < len(stated):  # The masks number the lines of a labelmap.txt.
            legend = _of(dict(enumerate(stated.values())), dict(enumerate(map(_hex, stated))))
        else:
            legend = _of(stated, {}, by_colour=True)
    elif found[-1] >= _COLOUR:
        colours = sorted(
            {value if value >= _COLOUR else _COLOUR + 0x010101 * value for value in found}
        )
        legend = _of({value: _hex(value) for value in colours}, {}, by_colour=True)
    elif _is_two_tone(total) and len(stated) <= 2:
        names = ("background", *(stated.values() or ["foreground"]))[-2:]
        return Legend(names, (0, 1), ("#000000", "#ffffff"), ((0, names[0]), (255, names[1])), True)
    else:
        used = (
            [n for n in found if n != _VOID or found[-2] >= 128 or n in stated]
            if found[1:]
            else found
        )
        rare = total[used[-1]] < 1e-3 * (total.total() - total[0])  # Then it is a stray value.
        named_zero = fold_text(stated.get(0, "background")).strip("_") == "background"
        if used[-1] == len(stated) and not (rare or named_zero):
            notice(f"The masks' numbers go up to {used[-1]}, so the names are read as from 1.")
            stated = {0: "background"} | {number + 1: name for number, name in stated.items()}
            stated = {n: name for n, name in stated.items() if n or 0 in used}
        legend = _of(stated or {number: str(number) for number in used}, palette or {})

    legend, stray = replace(legend, stated=tuple(cells[0]["names"].values())), []
    for cell, own in zip(cells, counts, strict=True):
        values = np.array(list(own))
        if text := _strays(values, legend.names_of(values, cell)):
            stray.append((Path(cell["file"]).name, text))
    if stray:
        notice(
            f"Masks with values of no class: {len(stray):,}, in {listing(dict(stray), 5)}. "
            f"Those pixels are neither learnt nor scored. The first has {stray[0][1]}."
        )
    return legend


def _of(values: dict[int, str], palette: Mapping[int, str], by_colour: bool = False) -> Legend:
    """Make a legend. A name with several values is one class."""
    from mltk.plugins.kinds.image.dense.drawing import colour

    first = {name: value for value, name in reversed(values.items())}
    names = tuple(dict.fromkeys(values.values()))
    if by_colour:
        colours = tuple(_hex(first[name]) for name in names)
        return Legend(
            names, tuple(range(len(names))), colours, tuple(values.items()), by_colour=True
        )
    numbers = tuple(first[name] for name in names)
    colours = tuple(palette.get(n, colour(n - 1) if n else "#000000") for n in numbers)
    return Legend(names, numbers, colours, tuple(values.items()))


def _survey(
    cells: Sequence[Cell], by_colour: bool
) -> tuple[list[Counter[int]], dict[int, str] | None]:
    """Return the count of each value in each mask, and their palette if they agree on one."""
    counts, palette = [], dict[int, str]()
    for cell in cells:
        values, colours = _read(cell["file"], by_colour)
        found, where = _distinct(values)
        counts.append(
            Counter(dict(zip(found.tolist(), np.bincount(where.ravel()).tolist(), strict=True)))
        )
        for number in found.tolist() if colours else ():
            own = "#" + bytes((colours or [])[3 * number : 3 * number + 3]).hex().ljust(6, "0")
            if palette.setdefault(number, own) != own:
                return counts, None
    return counts, palette


def _is_two_tone(total: Counter[int]) -> bool:
    extreme = sum(count for value, count in total.items() if not 16 < value < 239)
    if not 239 <= max(total) <= 255 or total.keys() <= {0, 255}:
        return total.keys() <= {0, 255}
    return len(total) > _BLURRED and extreme > 0.8 * total.total() and total[254] + total[253] > 0


def _read(file: str, by_colour: bool) -> tuple[Array, list[int] | None]:
    """Return a mask's numbers or colours, and its palette if the numbers are of one."""
    from mltk.plugins.kinds.image.decoding import MAX_PIXELS, opened, upright

    try:
        with opened(Path(file), MAX_PIXELS) as stored:
            image = upright(stored)
            if image.mode.startswith(("I", "F")) or (image.mode == "P" and not by_colour):
                return np.asarray(image).astype(np.int32).clip(0, 65535), image.getpalette()
            if image.mode in ("1", "L"):
                return np.asarray(image.convert("L"), np.int32), None
            rgba = np.asarray(image.convert("RGBA"), np.int32)
    except Unreadable as error:
        raise MltkError(f"The mask {file} cannot be used: {error}.") from None
    red, green, blue = (rgba[..., channel] * (rgba[..., 3] > 0) for channel in range(3))
    if (red == green).all() and (green == blue).all():
        return red, None
    return _COLOUR + (red << 16 | green << 8 | blue), None


def _distinct(values: Array) -> tuple[Array, Array]:
    """Return the different values, and each pixel's place among them, without sorting."""
    import pandas as pd

    where, found = pd.factorize(values.ravel())
    return found, where.reshape(values.shape)


def _stated(cell: Cell) -> dict[int, str]:
    keys = (_COLOUR + int(key[1:], 16) if key[0] == "#" else int(key) for key in cell["names"])
    return dict(zip(keys, cell["names"].values(), strict=True))


def _as_colours(values: Array) -> Array:
    bits = np.where(values >= _COLOUR, values, values * 0x010101)
    return np.asarray(bits[:, None] >> [16, 8, 0] & 255)


def _hex(value: int) -> str:
    return f"#{value - _COLOUR:06x}"


def _strays(found: Array, names: Sequence[str | None]) -> str:
    values = [v for v, name in zip(found.tolist(), names, strict=True) if not name and v != _VOID]
    return listing((_hex(value) if value >= _COLOUR else str(value) for value in values), 3)
