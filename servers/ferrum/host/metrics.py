"""What `ferrum serve` counts, for Prometheus. No label holds anything that a caller chose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from ferrum.client.version import version

_SECONDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 45, 120, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.calls = Counter(
            "ferrum_calls",
            "Calls that have ended, by their gRPC status.",
            ("server", "method", "status"),
            registry=self.registry,
        )
        self.seconds = Histogram(
            "ferrum_call_seconds",
            "How long calls took.",
            ("server", "method"),
            buckets=_SECONDS,
            registry=self.registry,
        )
        self.in_flight = Gauge("ferrum_calls_in_flight", "Calls under way.", registry=self.registry)
        self.turned_away = Counter(
            "ferrum_unauthenticated", "Requests without a valid token.", registry=self.registry
        )
        info = Gauge("ferrum_build_info", "The version.", ("version",), registry=self.registry)
        info.labels(version()).set(1)
