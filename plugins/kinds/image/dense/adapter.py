"""Photos in requests, for a model whose answers may each have their photo's size."""

from typing import Any

import numpy as np

from mltk.plugins import Adapter, Feeds, Runner, check_limit
from mltk.plugins.kinds.image.adapter import ImageAdapter

MAX_ANSWERED = 25_000_000  # Pixels of a request, where each gets a number in the answer.


class DenseAdapter(ImageAdapter):
    def items(self, examples: list[Any]) -> list[Feeds]:
        items = super().items(examples)
        self._check_pixels(self.size(items) // 3)
        return items

    def check(self, feeds: Feeds) -> None:
        self._check_pixels(feeds["image"][..., 0].size)

    def _check_pixels(self, count: int) -> None:
        if self.preprocessor.level != "box":
            check_limit(count, MAX_ANSWERED, "pixels that get an answer each")

    def answer(self, items: list[Any], run: Runner) -> Feeds:
        rows, outputs = [run(item) for item in items], {}
        for name in rows[0]:
            own = [row[name][0] for row in rows]
            alike = len({np.shape(each) for each in own}) == 1
            outputs[name] = (
                np.array(own, rows[0][name].dtype) if alike else np.fromiter(own, object, len(own))
            )
        return outputs

    answer_tensors = Adapter.answer_tensors  # The preprocessor's batches, which are smaller.
