"""Celery calls workers on other machines to the queue. Leases and retries stay in the database, so a message is
only a hint: one that is lost is sent again, and one too many finds nothing to claim.
"""

import time

from celery import Celery

from dicom_node.errors import UserError
from dicom_node.logs import log
from dicom_node.runtime.worker import Worker
from dicom_node.settings import Settings
from dicom_node.site import Site
from storage import leases, orders

_TASK = "ldct_node.work"
_REPEAT_SECONDS = 10
_MOST_CALLS = 200


def _application(settings: Settings) -> Celery:
    if settings.cluster.broker_url is None:
        raise UserError("A separate worker needs cluster.broker_url and node.database_url.")
    application = Celery("ldct-node", broker=settings.cluster.broker_url.get_secret_value(), set_as_current=False)
    application.conf.update(
        task_default_queue="ldct-node",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_hijack_root_logger=False,
        worker_enable_remote_control=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_timeout": 10, "socket_connect_timeout": 5},
    )
    return application


class Dispatcher:
    def __init__(self, site: Site) -> None:
        self.site, self.application = site, _application(site.settings)
        self.called: dict[tuple[int, int, float], float] = {}
        self.reachable = True

    def call_workers(self) -> None:
        now = time.monotonic()
        jobs = leases.waiting(self.site.database, _MOST_CALLS) | orders.waiting(self.site.database)
        self.called = {job: at for job, at in self.called.items() if job in jobs and now - at < _REPEAT_SECONDS}
        try:
            for job in jobs - set(self.called):
                self.application.send_task(_TASK, expires=_REPEAT_SECONDS)
                self.called[job], self.reachable = now, True
        except Exception:  # kombu's, or the transport's own
            if self.reachable:
                log.warning("The broker cannot be reached. Exams wait in the database.")
            self.reachable = False


def work_for_cluster(site: Site) -> None:
    """The solo pool, since the prefork pool's processes may not start the supervised child."""
    application, worker = _application(site.settings), Worker(site)

    def work() -> None:
        while worker.work():
            pass

    application.task(work, name=_TASK)
    try:
        worker.start()
        log.info("The worker is ready, on %s.", worker.device)
        application.WorkController(
            pool="solo", without_heartbeat=True, without_gossip=True, without_mingle=True
        ).start()
    finally:
        worker.stop()
