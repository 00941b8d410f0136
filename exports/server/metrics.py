"""What `/metrics` counts."""

import contextlib
import functools
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import prometheus_client as prometheus
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from mltk.core.onnx.ports import Feeds, concatenate
from mltk.exports.runtime.monitor import ODDITIES, Monitor

SHARED = "PROMETHEUS_MULTIPROC_DIR"  # The library's own name for where workers pool their counts.
_HELD, _HELD_CALLS = 20_000, 32  # Input values, and calls, that may wait to be counted.
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Meters:
    """One app's. They are not in the global registry, which an app that mounts this one owns."""

    def __init__(self) -> None:
        self._registry = registry = prometheus.CollectorRegistry()
        self.requests = prometheus.Counter(
            "mltk_requests", "Requests for answers.", ["model", "status"], registry=registry
        )
        self.seconds = prometheus.Histogram(
            "mltk_request_seconds",
            "From a request's arrival to its reply.",
            ["model"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.batches = prometheus.Histogram(
            "mltk_batch_requests",
            "Requests that ran together.",
            ["model"],
            registry=registry,
            buckets=[2**n for n in range(9)],
        )
        self.oddities = prometheus.Counter(
            "mltk_input_values",
            "Input values that were missing, unseen or far outside training's range.",
            ["model", "column", "oddity"],
            registry=registry,
        )
        prometheus.ProcessCollector(registry=registry)

    def of(self, model: str) -> "Meter":
        return Meter(self, model)

    def text(self) -> bytes:
        registry = self._registry
        if SHARED in os.environ:
            registry = prometheus.CollectorRegistry()
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
            registry.register(_WorkersCollector(Path(os.environ[SHARED])))
        return prometheus.generate_latest(registry)


class _WorkersCollector(Collector):
    """The `process_` figures of the living workers together, which the library does not pool."""

    def __init__(self, folder: Path) -> None:
        # The library names each worker's file `<type>_<pid>.db`.
        self._pids = {path.stem.rpartition("_")[2] for path in folder.glob("*.db")}

    def collect(self) -> Iterator[prometheus.Metric]:
        by_name: dict[str, list[prometheus.Metric]] = {}
        for pid in self._pids:
            for metric in prometheus.ProcessCollector(pid=pid.__str__, registry=None).collect():
                by_name.setdefault(metric.name, []).append(metric)
        for name, metrics in by_name.items():
            values = [metric.samples[0].value for metric in metrics]
            total = min(values) if name == "process_start_time_seconds" else sum(values)
            metrics[0].samples = [metrics[0].samples[0]._replace(value=total)]
            yield metrics[0]


class Meter:
    """One model's, with the labels looked up once."""

    def __init__(self, meters: Meters, model: str) -> None:
        self.batches, self._seconds = meters.batches.labels(model), meters.seconds.labels(model)
        self._requests = functools.cache(functools.partial(meters.requests.labels, model))

    def count(self, status: int, seconds: float) -> None:
        self._requests(status).inc()
        self._seconds.observe(seconds)


class Oddities:
    """Counts one model's odd inputs, for many calls at once, which costs far less than for each."""

    def __init__(self, meters: Meters, model: str, monitor: Monitor) -> None:
        self._counter, self._monitor = functools.partial(meters.oddities.labels, model), monitor
        self._held: deque[Feeds] = deque()  # The model's thread adds to it, and a scrape takes too.
        self._size, self._due = 0, 0.0

    def add(self, feeds: Feeds) -> None:
        if self._monitor.bounds:
            self._held.append(feeds)
            self._size += len(feeds) * next(iter(feeds.values())).size
            if self._size > _HELD or len(self._held) >= _HELD_CALLS or time.monotonic() > self._due:
                self.flush()

    def flush(self) -> None:
        held, self._size, self._due = [], 0, time.monotonic() + 1
        with contextlib.suppress(IndexError):
            while True:
                held.append(self._held.popleft())
        counts = self._monitor.count(concatenate(held)) if held else np.zeros((0, 0))
        names = list(self._monitor.bounds)
        for column, oddity in np.argwhere(counts):
            self._counter(names[column], ODDITIES[oddity]).inc(int(counts[column, oddity]))
