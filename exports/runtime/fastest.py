"""Learns, for each size of batch, which of several ways to run a file is the fastest.

That depends on the network, the processor and the GPU, so it is measured. No call is made for the
sake of measuring: the caller's first few batches of a size take the ways in turn.
"""

import math
import threading
from collections.abc import Sequence
from time import perf_counter

from mltk.core.contract.batching import Runner
from mltk.core.onnx.ports import Feeds

_TRIALS = 4  # For each way and size. The best counts, since the first also warms it up.
_HOPELESS = 10  # Times as long as another way.


class Fastest:
    """Answers by one of the `ways`, which agree. Those that are likelier to suit come first.

    `small_only` is one more, as the CPU is. Once it is hopeless for a size, it gets no further
    trial there or on larger batches.
    """

    def __init__(self, ways: Sequence[Runner], small_only: Runner | None = None) -> None:
        self._ways, self._small_only = [*ways, *filter(None, [small_only])], small_only
        self._trying = threading.Lock()
        self._too_large = math.inf  # For `small_only`.
        self._trials: dict[int, dict[Runner, list[float]]] = {}
        self._chosen: dict[int, Runner] = {}

    def __call__(self, feeds: Feeds) -> Feeds:
        size = sum(values.size for values in feeds.values()).bit_length()
        if way := self._chosen.get(size) or self._settled(size):
            return way(feeds)
        # One trial at a time. The calls that come meanwhile take the first way.
        if not self._trying.acquire(blocking=False):
            return self._ways[0](feeds)
        try:
            way = next((way for way in self._ways if self._is_open(way, size)), self._ways[0])
            began = perf_counter()
            outputs = way(feeds)
            self._trials[size][way].append((perf_counter() - began) / _weight(feeds))
        finally:
            self._trying.release()
        return outputs

    def _settled(self, size: int) -> Runner | None:
        """Return the fastest way, unless one still wants a trial."""
        trials = self._trials.setdefault(size, {way: [] for way in self._ways})
        if any(self._is_open(way, size) for way in self._ways):
            return None
        if self._small_only and 0 < len(trials[self._small_only]) < _TRIALS:
            self._too_large = min(size, self._too_large)
        self._chosen[size] = min(trials, key=lambda way: min(trials[way], default=math.inf))
        return self._chosen[size]

    def _is_open(self, way: Runner, size: int) -> bool:
        trials = self._trials[size]
        if way != self._small_only:
            return len(trials[way]) < _TRIALS
        best = min(min(times, default=math.inf) for times in trials.values())
        hopeless = size > self._too_large or min(trials[way], default=0) > _HOPELESS * best
        return len(trials[way]) < _TRIALS and not hopeless


def _weight(feeds: Feeds) -> int:
    """Count the numbers and the characters, so that batches of texts can be compared."""
    texts = (values for values in feeds.values() if values.dtype == object)
    sizes = sum(values.size for values in feeds.values())
    return 1 + sizes + sum(len(text) for values in texts for text in values.flat)
