"""What `/metrics` counts."""

import functools
import os

import prometheus_client as prometheus
from prometheus_client.multiprocess import MultiProcessCollector

SHARED = "PROMETHEUS_MULTIPROC_DIR"  # The library's own name for where workers pool their counts.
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
        prometheus.ProcessCollector(registry=registry)

    def of(self, model: str) -> "Meter":
        return Meter(self, model)

    def text(self) -> bytes:
        registry = self._registry
        if SHARED in os.environ:
            registry = prometheus.CollectorRegistry()
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return prometheus.generate_latest(registry)


class Meter:
    """One model's, with the labels looked up once."""

    def __init__(self, meters: Meters, model: str) -> None:
        self.batches, self._seconds = meters.batches.labels(model), meters.seconds.labels(model)
        self._requests = functools.cache(functools.partial(meters.requests.labels, model))

    def count(self, status: int, seconds: float) -> None:
        self._requests(status).inc()
        self._seconds.observe(seconds)
