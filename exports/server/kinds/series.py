"""A sequence is `{"values": steps}`, or an object with a list for each channel."""

from typing import Any

import numpy as np

from mltk.core.blueprint import Blueprint
from mltk.core.errors import listing, quoted
from mltk.core.kinds.schema import Runner
from mltk.core.readers.table import name_key
from mltk.core.tensors import Feeds, joined
from mltk.exports.server.kinds.adapter import (
    CELL,
    Adapter,
    Json,
    array,
    cells,
    in_parts,
    obj,
    only_one,
)
from mltk.exports.server.limits import MAX_CELLS, MAX_POSITIONS, check_most, invalid


class SeriesAdapter(Adapter):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.many = self.schema.each_step
        self._channels = [channel.name for channel in self.schema.channels]
        self._names = [*self._channels, *filter(None, [self.schema.time])]

    def items(self, examples: list[Any]) -> list[Feeds]:
        found, listed = [], list(map(self._steps, examples))
        check_most(sum(map(len, listed)) * len(self._names), MAX_CELLS, "cells")
        for rows in listed:
            only_one(rows, list(filter(None, [self.schema.id])), "Step")
            steps = cells(rows, self._names, "Step")
            if not any(steps):
                raise invalid(f"A sequence needs a step or more, with {listing(self._channels)}.")
            if self.many:
                check_most(len(steps), MAX_POSITIONS, "steps in a sequence")
            [block] = self.schema.stream(steps, self.reading, ())
            found.append(block.feeds)
        return found

    def _steps(self, example: Any) -> list[Any]:
        if type(example) is dict and type(example.get("values")) is list:
            example = example["values"]
        if type(example) is dict:
            wanted = set(map(name_key, self._names))
            columns = {key: value for key, value in example.items() if name_key(key) in wanted}
            lengths = {len(value) if type(value) is list else -1 for value in columns.values()}
            if len(lengths) == 1 and -1 not in lengths:
                return [
                    dict(zip(columns, row, strict=True))
                    for row in zip(*columns.values(), strict=True)
                ]
        if type(example) is not list:
            raise invalid(
                'A sequence is {"values": [step, step, ...]}, or has a list of one length for '
                f"each of {listing(self._channels)}."
            )
        return [step if type(step) is dict else self._named(step) for step in example]

    def _named(self, step: Any) -> Json:
        values = step if type(step) is list else [step]
        if len(values) != len(self._channels):
            raise invalid(
                f"A step of {quoted('values')} needs a number for each of "
                f"{listing(self._channels)}."
            )
        return dict(zip(self._channels, values, strict=True))

    def size(self, items: list[Feeds]) -> int:
        return sum(item["values"].size for item in items)

    def answer(self, items: list[Feeds], run: Runner) -> Feeds:
        feeds = joined(items)
        if self.many:
            lengths = feeds["lengths"]
            feeds["order"] = feeds["order"] + np.repeat(lengths.cumsum() - lengths, lengths)
        outputs: Feeds = self.schema.answer(feeds, run)
        return outputs

    def labels(self, item: Feeds) -> tuple[int, Json]:
        return len(item["values"]), {}

    def check(self, feeds: Feeds) -> None:
        width, lengths = feeds["values"].shape[1], feeds["lengths"]
        if lengths.min() < 1 or lengths.max() > width:
            raise invalid(
                f"The input 'lengths' takes numbers from 1 to {width:,}, the steps given."
            )
        if self.many:
            check_most(width, MAX_POSITIONS, "steps in a sequence")

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        return in_parts(feeds, run, MAX_POSITIONS // feeds["values"].shape[1])

    def example(self) -> Json:
        return {
            "values": [
                dict(zip(self._channels, s, strict=True)) for s in self.schema.typical()["values"]
            ]
        }

    def json_schema(self) -> Json:
        step = {"anyOf": [obj(dict.fromkeys(self._channels, CELL)), array(CELL)]}
        return obj({"values": array(step) | {"minItems": 1}})
