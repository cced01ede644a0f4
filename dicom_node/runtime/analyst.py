"""Inside the analysis process: load the models once, then do what the supervisor orders, under a time limit."""

import gc
import multiprocessing
import os
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from dicom_node.errors import UserError
from dicom_node.gpu import fallback
from dicom_node.logs import log
from dicom_node.results.encode import warm_up
from dicom_node.settings import Settings
from dicom_node.site import Site
from dicom_node.watchdog import time_limit
from dicom_node.workflow.cache import ImageCache
from dicom_node.workflow.filing import file_signed
from dicom_node.workflow.job import Job
from dicom_node.workflow.ordered import analyse_ordered
from dicom_node.workflow.pipeline import Pipeline
from inference.process import tune_process
from inference.refusal import Refusal
from storage import leases, signatures


def serve(settings: Settings, name: str, pipe: Connection, clean_exit: int) -> None:
    """`clean_exit` is the status that tells the supervisor to hold nothing against the exam."""
    try:
        site, pipeline = Site.open(settings), Pipeline.of_site(settings.analysis)
    except (Refusal, UserError) as error:
        pipe.send((None, str(error)))
        return
    analyst = _Analyst(site, pipeline, name, clean_exit)
    threading.Thread(target=analyst.heartbeat, daemon=True).start()
    with suppress(EOFError, OSError):
        warm_up()
        tune_process(sharing=max(settings.node.workers, 1))
        gc.enable()
        pipeline.models.warm_up()
        device = str(pipeline.models.device)
        if why := fallback(settings.analysis, pipeline.models.device):
            log.warning(why)
            device += ", since the GPU cannot be used"
        pipe.send((device, None))
        while True:
            order = pipe.recv()
            if isinstance(order, int):
                analyst.start_early(order)
            pipe.send(isinstance(order, int) or analyst.work(order))


class _Analyst:
    def __init__(self, site: Site, pipeline: Pipeline, name: str, clean_exit: int) -> None:
        self.site, self.pipeline, self.name, self.clean_exit = site, pipeline, name, clean_exit
        self.database, self.cache = site.database, ImageCache(site)
        self.seconds = site.settings.analysis.time_limit_seconds
        self.lease: leases.Lease | None = None

    def start_early(self, study_id: int) -> None:
        with suppress(Exception), time_limit(self.seconds):  # the job will meet the same fault, and answer for it
            Job(self.site, self.pipeline, self.cache, study_id).start_early()

    def work(self, passing: list[int]) -> bool:
        try:
            if unfiled := signatures.claim(self.database):  # a radiologist is waiting
                with time_limit(self.seconds):
                    file_signed(self.site, self.pipeline, unfiled)
                return True
            self.lease = leases.claim(self.database, self.name, passing)
            if self.lease:
                with time_limit(self.seconds):
                    Job(self.site, self.pipeline, self.cache, self.lease.study_id).run(self.lease)
                return True
            with time_limit(self.seconds):
                return analyse_ordered(self.site, self.pipeline)
        except leases.LeaseLost:
            return True
        except Exception as error:
            log.exception("The analysis failed.", extra={"exam": self.lease and self.lease.study_id})
            self.cache.turn_to(None)
            with suppress(Exception):  # with the database away, the lease simply runs out
                leases.release(self.database, self.name, f"The analysis stopped with {type(error).__name__}.")
            if self.pipeline.models.device.type == "cuda":  # a CUDA error can spoil the context for the next exam
                os._exit(self.clean_exit)
            if self.lease is None:  # it could not even claim, and would be asked again at once
                time.sleep(1)
            return False
        finally:
            self.lease = None

    def heartbeat(self) -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        while parent.is_alive():
            if lease := self.lease:
                with suppress(Exception):
                    leases.renew(self.database, lease)
            parent.join(leases.LEASE_SECONDS / 5)
        with suppress(Exception):
            leases.release(self.database, self.name)
        os._exit(self.clean_exit)
