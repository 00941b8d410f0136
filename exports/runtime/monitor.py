"""Counts the inputs that are missing, unseen or far outside training's range."""

import numpy as np

from mltk.core.contract.inspector import Inspector
from mltk.core.errors import notice, quoted
from mltk.core.onnx.ports import Array, Feeds

ODDITIES = ("missing", "out_of_range", "unseen")
ENOUGH_ROWS = 10  # Rows, from which a column that is mostly empty is no chance.


class Monitor:
    def __init__(self, inspector: Inspector) -> None:
        self._inspector, bounds = inspector, inspector.bounds()
        self._numbers = {name: one for name, one in bounds.items() if one.limits}
        self._levels = {
            n: frozenset({"", *one.levels}) for n, one in bounds.items() if not one.limits
        }
        self.bounds = self._numbers | bounds
        fences = np.array([one.fences for one in self._numbers.values()]).reshape(-1, 2)
        self._low, self._high = fences[:, :1], fences[:, 1:]

    def count(self, feeds: Feeds) -> Array:
        """Return `[columns, oddities]`, in the order of `bounds` and of ODDITIES."""
        columns = self._inspector.monitored(feeds) if self.bounds else {}
        counts = np.zeros((len(self.bounds), len(ODDITIES)), int)
        if self._numbers:
            values = np.array([columns[name] for name in self._numbers])
            counts[: len(values), 0] = np.isnan(values).sum(1)
            counts[: len(values), 1] = self._far_outside(values).sum(1)
        for row, (name, levels) in enumerate(self._levels.items(), len(self._numbers)):
            texts = columns[name].tolist()
            counts[row, 0] = texts.count("")
            if not levels.issuperset(texts):
                counts[row, 2] = sum(text not in levels for text in texts)
        return counts

    def has_outliers(self, feeds: Feeds) -> bool:
        """Say whether any number is far outside training's range, in less time than `count`."""
        if not self._numbers:
            return False
        columns = self._inspector.monitored(feeds)
        far = self._far_outside(np.array([columns[name] for name in self._numbers]))
        return bool(np.count_nonzero(far))  # For a row, `any` takes several times as long.

    def _far_outside(self, values: Array) -> Array:  # [columns, rows]
        outside: Array = (values < self._low) | (values > self._high)
        return outside

    def warn(self, counts: Array, rows: int) -> None:
        """Tell the user of what decoding has not: it names unseen categories, and blank numbers."""
        for (name, bounds), (missing, outside, _) in zip(
            self.bounds.items(), counts.tolist(), strict=True
        ):
            if outside:
                bounds.warn_far(name, outside)
            is_new = missing == rows if bounds.gaps else missing > rows / 2
            said = missing == rows and bounds.limits and not (bounds.gaps or bounds.is_date)
            if rows >= ENOUGH_ROWS and is_new and not said:
                notice(
                    f"{quoted(name)} is empty in {missing:,} of {rows:,} rows. In training it was "
                    f"{'not always' if bounds.gaps else 'never'} empty."
                )
