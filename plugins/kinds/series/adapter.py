"""A sequence is `{"values": steps}`, or an object with a list for each channel."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mltk.plugins import (
    CELL_SCHEMA,
    MAX_CELLS,
    MAX_POSITIONS,
    Adapter,
    Feeds,
    Json,
    MltkError,
    ReadOptions,
    Runner,
    array_schema,
    check_limit,
    concatenate,
    listing,
    name_key,
    object_schema,
    run_in_parts,
)
from mltk.plugins.kinds.records import cells, only_one
from mltk.plugins.kinds.table.adapter import control, typical


class SeriesAdapter(Adapter):
    takes_tables = True
    script = Path(__file__).with_name("page.js")

    def __init__(self, preprocessor: Any, reading: ReadOptions) -> None:
        super().__init__(preprocessor, reading)
        self.many = self.answers_rows = self.preprocessor.each_step
        self._channels = [channel.name for channel in self.preprocessor.channels]
        self._names = [*self._channels, *filter(None, [self.preprocessor.time])]

    def items(self, examples: list[Any]) -> list[Feeds]:
        decoded, listed = [], list(map(self._steps, examples))
        lengths = [length for length, _ in listed]
        check_limit(sum(lengths) * len(self._names), MAX_CELLS, "cells")
        if self.many:
            check_limit(max(lengths), MAX_POSITIONS, "steps in a sequence")
        for rows in (list(steps) for _, steps in listed):
            only_one(rows, list(filter(None, [self.preprocessor.id])), "Step")
            steps = cells(rows, self._names, "Step")
            if not any(steps):
                raise MltkError(f"A sequence needs a step or more, with {listing(self._channels)}.")
            # An example is one sequence, and in order unless it has times. Neither needs a notice.
            timed = any(self.preprocessor.time in step for step in steps)
            own = replace(
                self.preprocessor, id=None, time=self.preprocessor.time if timed else None
            )
            [block] = own.stream(steps, self.reading, ())
            decoded.append(block.feeds)
        return decoded

    def _steps(self, example: Any) -> tuple[int, Iterator[Json]]:
        """Return how many steps a sequence has, and the steps, which are not yet made."""
        if type(example) is dict and type(example.get("values")) is list:
            example = example["values"]
        if type(example) is dict:
            wanted = set(map(name_key, self._names))
            columns = {key: value for key, value in example.items() if name_key(key) in wanted}
            lengths = {len(value) if type(value) is list else -1 for value in columns.values()}
            if len(lengths) == 1 and -1 not in lengths:
                rows = zip(*columns.values(), strict=True)
                return lengths.pop(), (dict(zip(columns, row, strict=True)) for row in rows)
        if type(example) is not list:
            raise MltkError(
                'A sequence is {"values": [step, step, ...]}, or has a list of one length for '
                f"each of {listing(self._channels)}."
            )
        return len(example), (step if type(step) is dict else self._named(step) for step in example)

    def _named(self, step: Any) -> Json:
        values = step if type(step) is list else [step]
        if len(values) != len(self._channels):
            channels = listing(self._channels)
            raise MltkError(f"A step of 'values' needs a number for each of {channels}.")
        return dict(zip(self._channels, values, strict=True))

    def size(self, items: list[Feeds]) -> int:
        return sum(item["values"].size for item in items)

    def answer(self, items: list[Feeds], run: Runner) -> Feeds:
        feeds = concatenate(items)
        if self.many:
            lengths = feeds["lengths"]
            feeds["order"] = feeds["order"] + np.repeat(lengths.cumsum() - lengths, lengths)
        outputs: Feeds = self.preprocessor.batching.run(feeds, run)
        return outputs

    def labels(self, item: Feeds) -> tuple[int, Json]:
        return len(item["values"]), {}

    def check(self, feeds: Feeds) -> None:
        width, lengths = feeds["values"].shape[1], feeds["lengths"]
        if lengths.min() < 1 or lengths.max() > width:
            raise MltkError(
                f"The input 'lengths' takes numbers from 1 to {width:,}, the steps given."
            )
        if self.many:
            check_limit(width, MAX_POSITIONS, "steps in a sequence")

    def answer_tensors(self, feeds: Feeds, run: Runner) -> Feeds:
        return run_in_parts(feeds, run, MAX_POSITIONS // feeds["values"].shape[1])

    def example(self) -> Json:
        step = {channel.name: typical(channel) for channel in self.preprocessor.channels}
        return {"values": [step, step]}

    def fields(self) -> list[Json]:
        columns = list(map(control, self.preprocessor.channels))
        keys = list(filter(None, [self.preprocessor.id]))
        return [
            {"name": "values", "type": "grid", "noun": "step", "columns": columns, "keys": keys}
        ]

    def json_schema(self) -> Json:
        named = object_schema(dict.fromkeys(self._channels, CELL_SCHEMA))
        step = {"anyOf": [named, array_schema(CELL_SCHEMA)]}
        return object_schema({"values": array_schema(step) | {"minItems": 1}})
