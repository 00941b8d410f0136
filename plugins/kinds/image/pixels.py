"""Tables with a column for each pixel."""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from mltk.plugins import Array, Column, Examples, MltkError, Table, listing, notice, read_numbers


@dataclass(frozen=True)
class PixelColumns:
    """Which columns are pixels, how they are laid out, and what stands for black and white."""

    names: tuple[str, ...]
    shape: tuple[int, int, int]  # Height, width, channels.
    planes: bool = False  # Whether all of one channel comes before the next.
    black: float = 0
    white: float = 255

    @staticmethod
    def find(table: Table, shape: tuple[int, ...], aside: Collection[str]) -> PixelColumns:
        """Find the pixel columns of a table. `aside` names columns that are not pixels."""
        taken = {table.find(name) for name in aside}
        others = [name for name in table.cells if name not in taken]
        by_pattern: dict[str, list[str]] = {}
        for name in others:
            by_pattern.setdefault(re.sub(r"\d+", "0", name), []).append(name)
        numbered = max(by_pattern.values(), key=len, default=[])
        numbered.sort(key=lambda name: [int(number) for number in re.findall(r"\d+", name)])
        names = numbered if 2 * len(numbered) > len(others) else others
        layout, planes = _layout(table, len(names), shape)
        columns = PixelColumns(tuple(names), layout, planes)

        low, high = math.inf, -math.inf
        for name in names:
            values = _pixel_values(table[name])
            low, high = min(low, values.min()), max(high, values.max())
        if low >= 0 and 1 < high <= 255:
            return columns
        black, white = (0.0, 1.0) if low >= 0 and high <= 1 else (float(low), float(high))
        notice(f"Reading pixels from {black:g} for black to {white:g} for white.")
        return replace(columns, black=black, white=max(white, black + 1e-6))

    def images(self, table: Table) -> Array:  # -> uint8 [rows, height, width, channels]
        if absent := [name for name in self.names if table.find(name) is None]:
            raise MltkError(f"{table.source} lacks the pixel columns {listing(absent, 3)}.")
        flat = np.empty((len(self.names), len(table)), np.uint8)
        for position, name in enumerate(self.names):
            levels = (_pixel_values(table[name]) - self.black) * (255 / (self.white - self.black))
            # A little outside training's range is a brighter pixel; far outside is another scale.
            if len(outside := np.flatnonzero((levels < -255) | (levels > 510))):
                span = f"{self.black:g} to {self.white:g}"
                raise table[name].fault(outside[0], f"is far outside the pixels' range, {span}.")
            flat[position] = levels.round().clip(0, 255)
        if self.white == 255 and flat.max() == 1:
            raise MltkError(
                f"{table.source} has pixels from 0 to 1, and training had 0 to 255. "
                "Multiply them by 255."
            )
        height, width, channels = self.shape
        if self.planes:
            planes = flat.T.reshape(-1, channels, height, width)
            return np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
        return np.ascontiguousarray(flat.T).reshape(-1, height, width, channels)


def pictures_of(examples: Examples, pixels: PixelColumns | None) -> Array:
    if examples.items is not None:
        return examples.items
    if pixels is None:
        raise MltkError(
            f"{examples.table.source} has no column of image files, and the model was not trained "
            "on a table of pixels. Name a folder of images, or a table of their names."
        )
    return pixels.images(examples.table)


def _pixel_values(column: Column) -> Array:
    values = read_numbers(column).checked()
    if len(missing := np.flatnonzero(np.isnan(values))):
        raise column.fault(missing[0], "is missing, and every pixel needs a value.")
    return values


def _layout(table: Table, count: int, shape: tuple[int, ...]) -> tuple[tuple[int, int, int], bool]:
    if not shape:
        side = math.isqrt(count)
        if side < 3 or side * side != count:
            raise MltkError(
                f"{table.source} has no column of image files, and its {count:,} other columns are "
                "not a square of pixels. Pass --image-column COL, or --image-shape such as 32x32x3."
            )
        return (side, side, 1), False
    sizes = (*shape, 1) if len(shape) == 2 else shape
    if len(sizes) != 3 or not {sizes[0], sizes[2]} & {1, 3}:
        raise MltkError("--image-shape takes HEIGHTxWIDTH, with 1 or 3 channels before or after.")
    if math.prod(sizes) != count:
        raise MltkError(
            f"--image-shape makes {math.prod(sizes):,} values, and {table.source} has {count:,} "
            "pixel columns. Correct it, or leave columns out with --drop."
        )
    if sizes[2] in (1, 3):
        return (sizes[0], sizes[1], sizes[2]), False
    return (sizes[1], sizes[2], sizes[0]), True
