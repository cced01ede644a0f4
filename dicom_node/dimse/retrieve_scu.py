"""C-MOVE and C-GET. A series has come when its images are in the spool, whatever the archive says."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from pydicom import Dataset
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.sop_class import (
    StudyRootQueryRetrieveInformationModelGet as Get,
    StudyRootQueryRetrieveInformationModelMove as Move,
)

from dicom_node.assemble.frames import CT_CLASSES
from dicom_node.dimse.find_scu import identifier, querying
from dicom_node.dimse.scu import accepts, associate, registration_advice
from dicom_node.dimse.status import Status, kind_of
from dicom_node.dimse.store_scp import take
from dicom_node.errors import PeerError
from dicom_node.priors.search import Search, earlier_series
from dicom_node.settings import Archive, Settings
from dicom_node.site import Site
from storage.expected import ExpectedSeries, Request
from storage.spool import digest
from storage.tables.exams import Retrieval

RETRIEVE_CLASSES = {"move": Move, "get": Get}
_ASK_AGAIN_SECONDS = 5
_MOST_LISTED = 900  # UIDs in one identifier, whose value may hold 64 kB
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class DimseArchive:
    """An archive as a source of priors."""

    site: Site
    archive: Archive

    @property
    def name(self) -> str:
        return self.archive.ae_title

    def find(self, search: Search, seconds: float) -> list[Retrieval]:
        with querying(self.site.settings, self.archive, seconds) as queries:
            return earlier_series(queries, self.archive, search)

    def retrieve(self, series: Retrieval) -> None:
        _Transfer(self.site, self.archive, series).run()


def probe_move(settings: Settings, archive: Archive, association: Association, absent_uid: str) -> None:
    query = identifier("SERIES", {"StudyInstanceUID": absent_uid, "SeriesInstanceUID": absent_uid})
    *_, (answer, _) = association.send_c_move(query, settings.node.ae_title, Move)
    if answer.get("Status", Status.UNKNOWN_DESTINATION) == Status.UNKNOWN_DESTINATION:
        raise PeerError(
            f"{archive.ae_title} does not move images to this node. {registration_advice(settings, archive)}."
        )


class _Transfer:
    """One series. It goes on for as long as images arrive, and ends after `deadline_seconds` without one."""

    def __init__(self, site: Site, archive: Archive, series: Retrieval) -> None:
        self.site, self.archive, self.series = site, archive, series
        self.expected = ExpectedSeries(site.spool, series.study_uid, series.series_uid)
        self.patience, self.count = site.settings.priors.deadline_seconds, series.instances
        self.held, self.progressed_at = self.expected.held(), time.monotonic()
        self.request: Request | None = None
        by_get = 'or set retrieve = "get" here.'
        self.advice = f"{registration_advice(site.settings, archive)}, {by_get}" if archive.retrieve == "move" else ""

    def run(self) -> None:
        try:
            if not (self._is_whole() or self._ask_for_the_rest()):
                self._ask()
            self._await_images()
        finally:
            self.expected.hand_over_if_routed(self.count)
        self.expected.fulfil()

    def _is_whole(self) -> bool:
        return 0 < self.count <= len(self.held)

    def _idle_seconds(self) -> float:
        if len(held := self.expected.held()) != len(self.held):
            self.held, self.progressed_at = held, time.monotonic()
            if self.request and self.request.is_open:
                self.request.keep_open()
        return time.monotonic() - self.progressed_at

    def _await_images(self) -> None:
        asked_at_count = 0
        while True:
            idle = self._idle_seconds()
            uncounted_but_quiet = (
                not self.count and self.held and idle >= min(self.site.settings.node.quiet_seconds, self.patience)
            )
            if self._is_whole() or uncounted_but_quiet:
                return
            if idle >= self.patience:
                came = (
                    f"only {len(self.held)} of {self.count} images came."
                    if self.held
                    else f"no image came. {self.advice}"
                )
                raise PeerError(f"{self.archive.ae_title} reported success, but {came}".strip())
            if idle >= min(_ASK_AGAIN_SECONDS, self.patience / 2) and len(self.held) > asked_at_count:
                asked_at_count = len(self.held)
                self._ask_for_the_rest()
            time.sleep(_POLL_SECONDS)

    def _ask_for_the_rest(self) -> bool:
        """False if nothing is here yet, or the archive does not list or send single images."""
        if self.held:
            with suppress(PeerError):
                with querying(self.site.settings, self.archive, self.patience) as queries:
                    listed = {
                        digest(uid): uid for uid in queries.instances(self.series.study_uid, self.series.series_uid)
                    }
                if self.held <= listed.keys():
                    self.count = len(listed)
                    if missing := sorted(listed.keys() - self.held)[:_MOST_LISTED]:
                        self._ask([listed[one] for one in missing], except_for=listed.keys() - set(missing))
                    return True
        return False

    def _ask(self, instance_uids: Collection[str] = (), except_for: Collection[str] = ()) -> None:
        """For the whole series, or for those instances."""
        settings, title, model = self.site.settings, self.archive.ae_title, RETRIEVE_CLASSES[self.archive.retrieve]
        keys = {"StudyInstanceUID": self.series.study_uid, "SeriesInstanceUID": self.series.series_uid}
        images = keys | {"SOPInstanceUID": "\\".join(instance_uids)}
        query = identifier("IMAGE", images) if instance_uids else identifier("SERIES", keys)
        self.progressed_at = time.monotonic()
        with associate(
            settings,
            self.archive,
            [model],
            self.patience,
            idle_seconds=self._idle_seconds,
            receiving=sorted(CT_CLASSES) if model == Get else [],
            handlers=[(evt.EVT_C_STORE, partial(take, site=self.site, asked_for=True))],
        ) as association:
            if not accepts(association, model):
                raise PeerError(f"{title} does not offer {self._service}. Change `retrieve` in this node's file.")
            self.request = request = self.expected.request(except_for)
            move = partial(association.send_c_move, query, settings.node.ae_title, Move)
            for answer, _ in association.send_c_get(query, Get) if model == Get else move():
                if answer.get("NumberOfCompletedSuboperations"):
                    request.confirm()
        self._check(answer, request)

    def _check(self, answer: Dataset, request: Request) -> None:
        title, idle = self.archive.ae_title, self._idle_seconds()
        if "Status" in answer and kind_of(answer.Status) == "success":
            request.confirm()
            self.count = self.count or int(answer.get("NumberOfCompletedSuboperations") or 0)
            return
        if self._is_whole() and request.has_been_confirmed:
            return
        if "Status" not in answer and idle >= self.patience:  # the request stays open, for stragglers
            raise PeerError(f"{title} stalled during {self._service}.")
        request.close()
        if "Status" not in answer:
            fault = f"broke off during {self._service}."
        elif answer.Status == Status.UNKNOWN_DESTINATION:
            fault = "does not know this node as a move destination."
        else:
            fault = f"could not send the whole series (status 0x{answer.Status:04X})."
        raise PeerError(f"{title} {fault} {self.advice}".strip())

    @property
    def _service(self) -> str:
        return f"C-{self.archive.retrieve.upper()}"
