"""Start the parts in order, and stop them in reverse."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dicom_node import __version__
from dicom_node.admin import notices
from dicom_node.console.app import serve_console
from dicom_node.dimse.scp import listen, stop_listening
from dicom_node.logs import log
from dicom_node.runtime.scheduler import Scheduler
from dicom_node.runtime.worker import Worker
from dicom_node.settings import Settings
from dicom_node.site import Site
from storage import leases, locks, messages, orders
lazy from dicom_node.hl7.listener import Listener
lazy from dicom_node.runtime.cluster import Dispatcher

_STALLED_SECONDS = 30


@contextmanager
def running(settings: Settings, *, console: bool = True) -> Iterator[Site]:
    os.umask(0o077)
    site = Site.open(settings)
    for notice in notices.configuration(settings):
        log.warning(notice)
    workers = [Worker(site) for _ in range(settings.node.workers)]
    scheduler = Scheduler(site, workers)

    def readiness() -> dict[str, bool]:
        return {
            "scheduler": time.monotonic() - scheduler.ticked_at < _STALLED_SECONDS,  # a tick needs the database
            "workers": all(worker.is_up() for worker in workers),
            "disk": site.spool.free_bytes() > settings.node.min_free_mb << 20,
        }

    with ExitStack() as stack:
        is_cluster = settings.cluster.broker_url is not None
        stack.enter_context((locks.shared if is_cluster else locks.alone)(site.spool.root))
        for worker in workers:
            stack.callback(worker.stop)
        leases.resume(site.database, alone=not is_cluster)
        if not is_cluster:
            messages.resume(site.database)
            orders.resume(site.database)
        scheduler.rescan()
        stack.callback(stop_listening, listen(site))
        if settings.hl7.port:
            stack.callback(Listener(site).stop)
        if console:
            serve_console(
                site, readiness, lambda: [worker.device if worker.is_up() else "starting" for worker in workers]
            )
        for worker in workers:
            worker.start()
        if is_cluster:  # another receiver may have died for good, just as a study went quiet
            scheduler.timers.every(600, scheduler.rescan)
            scheduler.timers.every(0.25, Dispatcher(site).call_workers)
        stack.callback(scheduler.stop)
        scheduler.start()
        log.info("ldct-node %s is ready as %s on port %d.", __version__, settings.node.ae_title, settings.node.port)
        yield site
    log.info("Stopped.")
