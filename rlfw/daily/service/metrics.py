"""The service's metrics for Prometheus, summed over its workers."""

import datetime
import os
from collections.abc import Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.multiprocess import MultiProcessCollector

from rlfw.daily.service.newest import NewestModel

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
"""The environment variable from which prometheus-client takes the workers' common folder."""
_MOST_LABELS, _OTHER = 200, "(other)"
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class _BoundedLabels:
    """Passes on the first names that come, so that requests cannot make the metrics grow."""

    def __init__(self) -> None:
        self._names: set[str] = set()

    def __call__(self, name: str) -> str:
        if len(self._names) < _MOST_LABELS:
            self._names.add(name)
        return name if name in self._names else _OTHER


class Metrics:
    def __init__(self, model: NewestModel) -> None:
        self._model, self._counted = model, CollectorRegistry()
        own = CollectorRegistry() if SHARED_FOLDER in os.environ else self._counted
        if own is not self._counted:
            MultiProcessCollector(self._counted)  # type: ignore[no-untyped-call]

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"rlfw_{name}", meaning, labels, registry=own)

        self._decisions = counter("decisions", "Decisions that were logged.")
        self._arms = counter("arm_decisions", "Decisions by the arm that was drawn.", "arm")
        self._rewards = counter("rewards", "Reward calls for events that were ranked.")
        self._strays = counter("unmatched_rewards", "Reward calls for events that were not.")
        self._unseen = counter(
            "unseen_features", "Decisions with what the model has not learned.", "kind", "name"
        )
        self._requests = counter("requests", "Requests by their answer.", "call", "status")
        self._reward_sum = Gauge(
            "rlfw_reward_sum", "The sum of the rewards.", registry=own, multiprocess_mode="sum"
        )
        self._latency = Histogram(
            "rlfw_request_latency_seconds",
            "From a request's headers to its answer.",
            ["call"],
            registry=own,
            buckets=_SECONDS,
        )
        self._arm_label, self._feature_label = _BoundedLabels(), _BoundedLabels()

    def count_decision(self, arm: str, unseen: Iterable[tuple[str, str]]) -> None:
        self._decisions.inc()
        self._arms.labels(self._arm_label(arm)).inc()
        for kind, name in unseen:
            self._unseen.labels(kind, self._feature_label(name)).inc()

    def count_reward(self, value: float, *, known: bool) -> None:
        (self._rewards if known else self._strays).inc()
        self._reward_sum.inc(value if known else 0)

    def count_request(self, call: str, status: int, seconds: float) -> None:
        self._requests.labels(call, status).inc()
        self._latency.labels(call).observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        yield from (families := list(self._counted.collect()))
        samples = (sample for family in families for sample in family.samples)
        drawn = {s.labels["arm"]: s.value for s in samples if s.name == "rlfw_arm_decisions_total"}
        shares = GaugeMetricFamily("rlfw_arm_share", "Of all decisions so far.", labels=["arm"])
        for arm, count in drawn.items():
            shares.add_metric([arm], count / (sum(drawn.values()) or 1))
        yield shares

        ranker, damaged = self._model.ranker, bool(self._model.problem)
        yield GaugeMetricFamily("rlfw_model_version", "The version that serves.", ranker.version)
        yield GaugeMetricFamily("rlfw_model_damaged", "1 if the newest cannot be loaded.", damaged)
        made = ranker.made
        age = (datetime.datetime.now(datetime.UTC) - made).total_seconds() if made else float("nan")
        yield GaugeMetricFamily("rlfw_model_age_seconds", "Since that version was made.", age)
