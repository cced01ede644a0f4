"""Health, readiness and Prometheus metrics. They hold counts only, and need no login."""

from collections.abc import Callable, Iterator

from flask import Blueprint, Response
from flask.typing import ResponseReturnValue
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from dicom_node.admin.exams import status
from dicom_node.site import Site

Readiness = Callable[[], dict[str, bool]]


class _Counts(Collector):
    def __init__(self, site: Site, readiness: Readiness) -> None:
        self.site, self.readiness = site, readiness

    def collect(self) -> Iterator[GaugeMetricFamily]:
        now = status(self.site)
        groups = [
            ("exams", "state", now["exams"]),
            ("deliveries", "state", now["deliveries"]),
            ("ready", "part", self.readiness()),
        ]
        for name, label, counts in groups:
            family = GaugeMetricFamily(f"ldct_{name}", f"By {label}", labels=[label])
            for value, count in counts.items():
                family.add_metric([value], count)
            yield family
        yield GaugeMetricFamily("ldct_oldest_waiting_seconds", "Since it went quiet", now["oldest_waiting_seconds"])
        yield GaugeMetricFamily("ldct_disk_free_bytes", "In the data folder", now["disk_free_bytes"])
        yield GaugeMetricFamily("ldct_disk_low", "1 once the node warns", int(bool(now["disk_warning"])))
        yield GaugeMetricFamily("ldct_exams_needing_attention", "Until they are closed", now["exams_needing_attention"])
        yield GaugeMetricFamily("ldct_rejected_senders", "Until they are admitted", now["rejected_senders"])


def monitoring(site: Site, readiness: Readiness) -> Blueprint:
    routes, registry = Blueprint("monitoring", __name__), CollectorRegistry()
    registry.register(_Counts(site, readiness))
    ProcessCollector(registry=registry)

    @routes.get("/healthz")
    def health() -> ResponseReturnValue:
        return {"alive": True}

    @routes.get("/readyz")
    def ready() -> ResponseReturnValue:
        parts = readiness()
        return parts, 200 if all(parts.values()) else 503

    @routes.get("/metrics")
    def metrics() -> ResponseReturnValue:
        return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)

    return routes
