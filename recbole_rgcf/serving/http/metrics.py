"""Prometheus metrics. Several workers share theirs through files."""

import os

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

_LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0)
_BATCH_SIZE_BUCKETS = (1, 2, 4, 8, 16, 32)


class Metrics:
    """The metrics of one application. No label takes its value from a request's content."""

    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self.request_seconds = Histogram(
            "rgcf_request_seconds",
            "The time to answer a request.",
            ["path", "status"],
            buckets=_LATENCY_BUCKETS,
            registry=self._registry,
        )
        self.batch_size = Histogram(
            "rgcf_batch_size",
            "The number of requests that were scored together.",
            buckets=_BATCH_SIZE_BUCKETS,
            registry=self._registry,
        )
        self.model_reloads = Counter(
            "rgcf_model_reloads",
            "Attempts to load a replaced model file.",
            ["result"],
            registry=self._registry,
        )
        for result in ("success", "failure"):
            self.model_reloads.labels(result)

    def render_text(self) -> bytes:
        """Return the metrics of all workers, in Prometheus's text format."""
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
