"""The process that decodes and measures for the reading page, as the receiving process sees it."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache, partial
from typing import Any, cast

lazy import torch  # these are imported in that process alone

from dicom_node.logs import log, start_logging
from dicom_node.settings import Settings
from dicom_node.site import Site
from dicom_node.watchdog import time_limit
from storage import clock
from storage.errors import NotAllowed
lazy from dicom_node.results.encode import warm_up
lazy from dicom_node.workflow.measuring import Measurer
lazy from dicom_node.workflow.pipeline import Pipeline
lazy from inference.process import tune_process

_settings: Settings


def in_own_process(settings: Settings) -> Measurer:
    """Its process starts at the first call, and again after it has died."""
    return cast("Measurer", _Remote(settings))


class _Remote:
    def __init__(self, settings: Settings) -> None:
        context, arguments = multiprocessing.get_context("spawn"), (settings, log.level, clock.offset())
        self._new_pool = partial(ProcessPoolExecutor, 1, context, _start, arguments)
        self._lock = threading.Lock()
        self._pool: ProcessPoolExecutor | None = None

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._ask, method)

    def _ask(self, method: str, *arguments: Any) -> Any:
        for _ in range(2):  # it may have died of an earlier call
            with self._lock:
                pool = self._pool = self._pool or self._new_pool()
            try:
                return pool.submit(_call, method, *arguments).result()
            except BrokenExecutor:
                log.warning("The reading page's process died, and is started again.")
                with self._lock:
                    self._pool = None if self._pool is pool else self._pool
        raise NotAllowed("The node failed on this exam's images. Try again, or read them in your PACS.")


def _start(settings: Settings, log_level: int, clock_offset: float) -> None:
    global _settings
    _settings = settings
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # sent to the whole group; the parent decides
    start_logging(log_level)
    clock.follow(clock_offset)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(0)


@cache
def _measurer() -> Measurer:
    """On two cores at most, and no GPU: its patches are small, and the rest is the workers'."""
    pipeline = Pipeline.of_site(_settings.analysis.model_copy(update={"device": "cpu", "risk_dir": None}))
    warm_up()
    tune_process()
    torch.set_num_threads(min(torch.get_num_threads(), 2))
    pipeline.models.warm_up()
    return Measurer(Site.open(_settings), pipeline)


def _call(method: str, *arguments: Any) -> Any:
    with time_limit(_settings.analysis.time_limit_seconds):
        return getattr(_measurer(), method)(*arguments)
