"""`predict --explain`: what each column of a table adds to an answer, from the file alone."""

import functools
import time
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from mltk.core.contract.adapter import Reference
from mltk.core.contract.batching import Batching, Runner
from mltk.core.data.examples import Block
from mltk.core.errors import MltkError
from mltk.core.onnx.ports import Array, Feeds, Output
from mltk.exports.runtime.shapley import shapley_values

_ANSWERS = ("prediction", "probabilities")
_ROWS, _SECONDS = 64, 2  # The most for the chart in a report.
_NUMBERS = 2**26  # Of the inputs that are made at once.


class Explainer:
    """Splits an answer into that of a typical row, and a Shapley effect for each column.

    The answer is the number; or the probability of the positive one of two classes, so that an
    effect's sign means the same in every row; or with more classes, that of the predicted one.
    """

    def __init__(
        self,
        reference: Reference | None,
        outputs: Mapping[str, Output],
        batching: Batching,
        call: Runner,
    ) -> None:
        if reference is None:
            raise MltkError("--explain, like --reasons, is by column and takes a model of a table.")
        self._reference, self._pack = reference, batching.pack
        self._run = functools.partial(batching.run, run=call)
        self._typical = self._run(reference.feeds)
        prediction, probabilities = (outputs.get(n, Output("")) for n in _ANSWERS)
        self._classes = probabilities.labels
        self.positive = (
            next(iter(probabilities.thresholds)) if len(probabilities.thresholds) == 1 else None
        )
        number = self._typical.get("prediction", np.zeros((1, 0)))
        one_class = self._classes and set(self._classes) <= set(prediction.choices)
        if not (one_class or (number.ndim == 1 and number.dtype.kind == "f")):
            raise MltkError("Only a model that answers with one class or one number can explain.")

    @property
    def columns(self) -> list[str]:
        return list(self._reference.columns)

    def explain(self, batches: Iterable[Feeds], answers: Feeds) -> tuple[Array, Array]:
        """Return the typical row's answer `[rows]`, and the effects `[rows, columns]`."""
        count = len(answers["prediction"])
        base, effects = np.zeros(count), np.zeros((count, len(self.columns)))
        rows = (own for feeds in batches for own in _rows(feeds))
        for row, (own, chosen) in enumerate(zip(rows, self._chosen(answers), strict=True)):
            base[row] = self._value(self._typical, chosen)[0]
            effects[row] = self._effects(own, chosen)
        return base.astype(np.float32), effects.astype(np.float32)

    def as_columns(self, block: Block, answers: Feeds, each: bool, reasons: int) -> Feeds:
        """Return, as columns of `predict`, `each` column's effect and so many `reasons`."""
        count, columns = len(block.table), {}
        base, effects = np.full(count, np.nan), np.full((count, len(self.columns)), np.nan)
        if block.feeds:
            base, effects = self.explain([block.feeds], answers)
        if each:
            columns["effect_base"] = base
            for name, values in zip(self.columns, effects.T, strict=True):
                columns[f"effect_input_{name}" if name == "base" else f"effect_{name}"] = values
        if most := min(reasons, len(self.columns)):
            table, texts = block.table, np.full((most, count), "", object)
            cells = functools.cache(
                lambda name: table[table.find(name) or self._input(name)].texts()
            )
            for row, own in enumerate(effects):
                for rank, (name, effect) in enumerate(self.reasons(own, most)):
                    value = None if name in self._reference.joint else cells(name)[row]
                    texts[rank, row] = reason_in_words(name, value, effect)
            columns |= {f"reason_{rank}": values for rank, values in enumerate(texts, 1)}
        return columns

    def _input(self, column: str) -> str:
        return self._reference.columns[column][0]

    def reasons(self, effects: Array, most: int) -> list[tuple[str, float]]:
        """Return the columns with the greatest of one row's effects, of those that have any."""
        names, places = self.columns, np.argsort(-np.abs(effects), kind="stable")[:most]
        return [
            (names[place], float(effects[place])) for place in places if abs(effects[place]) > 0
        ]

    def mean_sizes(self, feeds: Feeds) -> dict[str, float]:
        """Return each column's mean absolute effect, over the rows that there is time for."""
        chosen, deadline = self._chosen(self._run(feeds)), time.monotonic() + _SECONDS
        sizes = []
        for row in np.random.default_rng(0).permutation(len(chosen))[:_ROWS]:
            own = {name: values[row : row + 1] for name, values in feeds.items()}
            sizes.append(np.abs(self._effects(own, chosen[row])))
            if time.monotonic() > deadline + (_SECONDS if len(sizes) < 10 else 0):
                break
        return dict(zip(self.columns, np.mean(sizes, 0).tolist(), strict=True))

    def _chosen(self, answers: Feeds) -> list[int]:
        """Return the class that is explained in each row. With no prediction, the likeliest."""
        if self.positive or not self._classes:
            return [self._classes.index(self.positive) if self.positive else 0] * len(
                answers["prediction"]
            )
        pairs = zip(answers["prediction"], answers["probabilities"].argmax(1), strict=True)
        return [self._classes.index(name) if name in self._classes else n for name, n in pairs]

    def _value(self, answers: Feeds, chosen: int) -> Array:
        if self._classes:
            return answers["probabilities"][:, chosen].astype(float)
        return answers["prediction"].astype(float)

    def _effects(self, own: Feeds, chosen: int) -> Array:
        """Return one row's effects. Only the columns that are not typical can have any."""
        own, reference = self._pack(own), self._reference
        # A missing photo, or a list of no events, takes the size of the row's own.
        typical = {n: np.broadcast_to(reference.feeds[n], v.shape) for n, v in own.items()}
        places = [
            [(name, () if place is None else (place,))]
            + [(other, ()) for other in reference.joint.get(column, ())]
            for column, (name, place) in reference.columns.items()
        ]
        differs = {name: (own[name] != typical[name])[0] for name in own}
        players = [
            column
            for column, parts in enumerate(places)
            if any(
                np.any(differs[name][within] if within else differs[name]) for name, within in parts
            )
        ]

        def game(masks: Array) -> Array:
            if len(masks) > (most := max(1, _NUMBERS // sum(v.size for v in own.values()))):
                return np.concatenate(
                    [game(masks[n : n + most]) for n in range(0, len(masks), most)]
                )
            feeds = {name: values.repeat(len(masks), axis=0) for name, values in typical.items()}
            for present, column in zip(masks.T, players, strict=True):
                for name, within in places[column]:
                    feeds[name][present, *within] = own[name][0, *within]
            return self._value(self._run(feeds), chosen)

        effects = np.zeros(len(places))
        effects[players] = shapley_values(game, len(players))
        return effects


def _rows(feeds: Feeds) -> Iterator[Feeds]:
    for row in range(len(next(iter(feeds.values())))):
        yield {name: values[row : row + 1] for name, values in feeds.items()}


def reason_in_words(column: str, value: str | None, effect: float) -> str:
    size = f"{effect:+,.0f}" if abs(effect) >= 1000 else f"{effect:+.3g}"
    if value is None:
        return f"{column} ({size})"
    shown = value if len(value) <= 60 else f"{value[:59]}…"
    return f"{column} = {shown} ({size})" if value else f"{column} is missing ({size})"
