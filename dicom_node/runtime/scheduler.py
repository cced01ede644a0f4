"""The scheduler. A tick only looks and hands out; whatever can wait on a peer runs in a thread of its own."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from dicom_node import peers
from dicom_node.admin.notices import DiskWatch
from dicom_node.admin.senders import forget_admitted
from dicom_node.logs import log
from dicom_node.priors.fetch import fetch_priors
from dicom_node.priors.ordered import fetch_for_order
from dicom_node.programme.alerts import keep_up
from dicom_node.runtime.timers import Timers
from dicom_node.runtime.worker import Worker
from dicom_node.site import Site
from dicom_node.workflow.arrivals import Arrivals
from storage import deliveries, leases, orders, searches
from storage.old_results import delete_old_results
from storage.retention import delete_old_images

_TICK_SECONDS = 0.1


class Scheduler:
    def __init__(self, site: Site, workers: Sequence[Worker]) -> None:
        self.site, self.workers = site, workers
        self.ticked_at = time.monotonic()
        self._arrivals = Arrivals(site)
        self._running: set[tuple[str, Any]] = set()
        self._sending: set[int] = set()
        self._ordering: set[int] = set()
        self._begun: dict[Worker, int] = {}
        self._wake = threading.Lock()
        self._resting_until = 0.0
        self.timers = Timers()

    def rescan(self) -> None:
        self._arrivals.rescan()

    def start(self) -> None:
        site, retention = self.site, self.site.settings.retention
        self.timers.every(_TICK_SECONDS, self._tick)
        self.timers.every(leases.LEASE_SECONDS / 5, self._renew)
        self.timers.every(60, lambda: delete_old_images(site.database, site.spool, retention.image_days))
        self.timers.every(60, lambda: delete_old_results(site.database, site.spool, retention.result_days))
        self.timers.every(60, lambda: forget_admitted(site))
        self.timers.every(10, DiskWatch(site).look)
        self.timers.every(2, lambda: keep_up(site))
        self.timers.start()

    def stop(self) -> None:
        self.timers.stop()
        self._resting_until = float("inf")

    def _tick(self) -> None:
        with self._wake:
            if time.monotonic() < self._resting_until:
                return
            try:
                self._arrivals.notice()
                self._hand_out()
                self.ticked_at = time.monotonic()
            except Exception:
                log.exception("The scheduler could not reach the database or the disk, and will try again.")
                self._resting_until = time.monotonic() + 2

    def _hand_out(self) -> None:
        database = self.site.database
        for study_id in searches.claim(database, self._busy("search")):
            self._launch("search", study_id, self._search)
        if not self._busy("order") and orders.is_search_due(database):  # one at a time: nobody is waiting
            self._launch("order", None, self._fetch_for_order)
        for name in () if self.site.settings.node.shadow else deliveries.due_destinations(database):
            self._launch("deliver", name, self._deliver)
        if idle := [worker for worker in self.workers if worker not in self._busy("work")]:
            self._occupy(idle)

    def _occupy(self, idle: list[Worker]) -> None:
        begun = list(self._begun.values())  # each is left to the worker that has read its images
        waiting = leases.waiting(self.site.database, 1, begun)
        for worker in idle:
            if waiting or not worker.is_up():
                self._launch("work", worker, partial(Worker.work, passing=begun))
            elif early := self._arrivals.take_promising(list(self._begun.values())):
                self._begun[worker] = early
                self._launch("work", worker, self._start_early)
            elif not self._arrivals.noticed and orders.waiting(self.site.database):  # an arriving exam goes first
                self._launch("work", worker, partial(Worker.work, passing=begun))

    def _search(self, study_id: int) -> None:
        fetch_priors(self.site, study_id, peers.sources(self.site))
        self._arrivals.note_search(study_id)

    def _fetch_for_order(self, _: None) -> None:
        if claimed := orders.claim_search(self.site.database):
            self._ordering.add(claimed.order.id)
            try:
                fetch_for_order(self.site, claimed, peers.sources(self.site))
            finally:
                self._ordering.discard(claimed.order.id)

    def _start_early(self, worker: Worker) -> None:
        try:
            worker.start_early(self._begun[worker])
        finally:
            del self._begun[worker]

    def _busy(self, kind: str) -> list[Any]:
        return [subject for other, subject in list(self._running) if other == kind]

    def _launch(self, kind: str, subject: Any, task: Callable[[Any], object]) -> None:
        def run() -> None:
            try:
                task(subject)
            except Exception:
                log.exception("A %s task failed, and will be tried again.", kind)
                time.sleep(2)
            self._running.discard((kind, subject))
            self._tick()  # the next stage need not wait for the clock

        if (kind, subject) not in self._running:
            self._running.add((kind, subject))
            threading.Thread(target=run, name=kind, daemon=True).start()

    def _deliver(self, name: str) -> None:
        if claimed := deliveries.claim(self.site.database, name):
            self._sending.add(claimed.id)
            try:
                peers.deliver(self.site, name, claimed)
            finally:
                self._sending.discard(claimed.id)

    def _renew(self) -> None:
        if searching := self._busy("search"):
            searches.renew(self.site.database, searching)
        if ordering := list(self._ordering):
            orders.renew(self.site.database, ordering)
        if sending := list(self._sending):
            deliveries.renew(self.site.database, sending)
