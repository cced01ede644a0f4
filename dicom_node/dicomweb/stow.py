"""STOW-RS. An object counts as stored only if the answer names it, or a query lists it."""

import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO

from pydicom import Dataset

from dicom_node.assemble.identity import items, text
from dicom_node.delivery import objects
from dicom_node.delivery.faults import Refused, TurnedAway
from dicom_node.dicomweb.qido import JSON, dataset_of, querying
from dicom_node.dimse.status import Status, kind_of
from dicom_node.errors import PeerError
from dicom_node.settings import Settings, WebDestination
from dicom_node.site import Site
from dicom_node.web_session import WebSession
from storage import deliveries
from storage.deflation import inflated
from storage.deliveries import ClaimedDelivery
from storage.lifecycle import DeliveryEvent

_SECONDS = 60
_HAS_IT = (Status.DUPLICATE_INSTANCE, 45070)  # the second is Azure's


class _ClassRefused(Refused):
    pass


def deliver(site: Site, destination: WebDestination, claimed: ClaimedDelivery) -> None:
    """One object a request, so that their order holds and a repeat sends only what is missing."""
    database, shelf = site.database, WebShelf(site.settings, destination)
    if not (paths := objects.to_send(site, destination, claimed)):
        return
    refusals: list[Refused] = []
    try:
        with WebSession(site.settings, destination, _SECONDS) as session:
            session.reach("studies?PatientID=LDCT-NODE-DOCTOR")
            if deliveries.defer_to_search(database, claimed):
                return
            for path in paths:
                if path.name not in claimed.sent and deliveries.is_wanted(database, claimed):
                    try:
                        shelf.store(session, inflated(path.read_bytes()), objects.uids_of(path))
                        claimed.sent.append(path.name)
                    except Refused as refusal:
                        refusals.append(refusal)
    except PeerError as error:
        return deliveries.try_later(database, claimed, str(error))
    if not refusals:
        return deliveries.finish(database, claimed, DeliveryEvent.STORED)
    if claimed.sent and all(isinstance(refusal, _ClassRefused) for refusal in refusals):
        return deliveries.finish(database, claimed, DeliveryEvent.PARTLY_STORED, str(refusals[0]))
    return deliveries.try_later(database, claimed, str(refusals[0]), refused=True)


@dataclass(frozen=True)
class WebShelf:
    settings: Settings
    destination: WebDestination

    def listed(self, series: Collection[tuple[str, str]]) -> set[str]:
        with querying(self.settings, self.destination, _SECONDS) as queries:
            if series:  # so that a wrong address, which gives 404 too, is not taken for an empty series
                queries.find("STUDY", ("StudyInstanceUID",), StudyInstanceUID=min(series)[0])
            return {instance for uids in series for instance in queries.instances(*uids)}

    def store_note(self, note: Dataset) -> None:
        note.save_as(content := BytesIO(), enforce_file_format=True)
        with WebSession(self.settings, self.destination, _SECONDS) as session:
            self.store(session, content.getvalue(), note)

    def store(self, session: WebSession, content: bytes, header: Dataset) -> None:
        """The body goes whole, with its length: some servers answer a chunked one with 200, and store nothing."""
        name, boundary = self.destination.name, secrets.token_hex(16)
        body = (
            f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
            + content
            + f"\r\n--{boundary}--".encode()
        )
        headers = {"Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}', "Accept": JSON}
        answer, said = session.post(f"{self.destination.url}/studies", body, headers=headers), Dataset()
        with suppress(ValueError, AttributeError):
            said = dataset_of(answer.json())
        stored = {text(item, "ReferencedSOPInstanceUID") for item in items(said, "ReferencedSOPSequence")}
        reasons = [int(item.get("FailureReason") or 0) for item in items(said, "FailedSOPSequence")]
        if (answer.ok and header.SOPInstanceUID in stored and not reasons) or set(reasons) & set(_HAS_IT):
            return
        if answer.status_code not in (200, 202, 204, 409):
            session.check(answer)
        with suppress(PeerError):
            if header.SOPInstanceUID in self.listed(objects.series_of([header])):
                return
        kind = header.SOPClassUID.name
        if Status.CLASS_NOT_SUPPORTED in reasons:
            raise _ClassRefused(f"{name} refuses {kind}. Allow that there, or change this node's file.")
        why = f"reason 0x{reasons[0]:04X}" if reasons else f"HTTP status {answer.status_code}"
        is_busy = bool(reasons) and kind_of(reasons[0]) == "busy"
        raise (TurnedAway if is_busy else Refused)(f"{name} did not store an object of {kind} ({why}).")
