"""Send one revision to one destination, over one association."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, dcmread, uid
from pydicom.filereader import read_file_meta_info
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance

from dicom_node.delivery.faults import Refused, TurnedAway
from dicom_node.delivery.objects import series_of, to_send, uids_of
from dicom_node.dimse.find_scu import querying
from dicom_node.dimse.scp import take_commitment
from dicom_node.dimse.scu import accepts, associate, status_of
from dicom_node.dimse.status import Status, kind_of
from dicom_node.errors import PeerError
from dicom_node.settings import Destination, Settings
from dicom_node.site import Site
from storage import deliveries
from storage.deliveries import ClaimedDelivery
from storage.lifecycle import DeliveryEvent

_SECONDS, _SECONDS_AN_OBJECT = 60, 5
_REQUEST_COMMITMENT = 1


def deliver(site: Site, destination: Destination, claimed: ClaimedDelivery) -> None:
    database, name = site.database, destination.ae_title
    files = {path: read_file_meta_info(path).MediaStorageSOPClassUID for path in to_send(site, destination, claimed)}
    if not files:
        return None
    if claimed.uncommitted and len(_held(site, destination, files)) == len(files):
        claimed.sent[:] = [path.name for path in files]
        return deliveries.finish(
            database, claimed, DeliveryEvent.STORED, "It did not commit, but C-FIND shows the results."
        )
    if claimed.uncommitted > 1:
        reason = f"{name} twice did not commit to keeping the results, and C-FIND does not show them. Look there."
        return deliveries.finish(database, claimed, DeliveryEvent.GIVEN_UP, reason)
    try:
        _send(site, destination, claimed, files)
    except PeerError as error:
        deliveries.try_later(database, claimed, str(error))


def _send(site: Site, destination: Destination, claimed: ClaimedDelivery, files: dict[Path, uid.UID]) -> None:
    database, name = site.database, destination.ae_title
    classes = [*dict.fromkeys(files.values()), StorageCommitmentPushModel]
    handlers = [(evt.EVT_N_EVENT_REPORT, take_commitment, [site])]
    seconds = _SECONDS + _SECONDS_AN_OBJECT * len(files)
    with associate(site.settings, destination, classes, seconds, handlers=handlers) as association:
        if deliveries.defer_to_search(database, claimed):
            return
        failed = _store(site, association, destination, claimed, files)
        unsupported = {files[path].name for path, status in failed.items() if status == Status.CLASS_NOT_SUPPORTED}
        refused = {path: status for path, status in failed.items() if status != Status.CLASS_NOT_SUPPORTED}
        for path in _held(site, destination, refused):  # some archives refuse what they have, with any status
            claimed.sent.append(path.name)
            del refused[path]
        if refused:
            path, status = next(iter(refused.items()))
            reason = f"{name} answered C-STORE of {files[path].name} with status 0x{status:04X}."
            deliveries.try_later(database, claimed, reason, refused=kind_of(status) != "busy")
        elif unsupported:
            reason = f"{name} refuses {', '.join(sorted(unsupported))}. Allow that there, or change `results` here."
            if claimed.sent:
                deliveries.finish(database, claimed, DeliveryEvent.PARTLY_STORED, reason)
            else:
                deliveries.try_later(database, claimed, reason)
        else:
            transaction = uid.generate_uid(None) if accepts(association, StorageCommitmentPushModel) else None
            deliveries.finish(database, claimed, DeliveryEvent.STORED, transaction_uid=transaction)
            if transaction:
                _ask_commitment(association, transaction, list(files))


def _store(
    site: Site, association: Association, destination: Destination, claimed: ClaimedDelivery, files: dict[Path, uid.UID]
) -> dict[Path, int]:
    """Gives the status of each object that was not taken."""
    failed = {}
    for path, sop_class in files.items():
        if path.name in claimed.sent or not deliveries.is_wanted(site.database, claimed):
            continue
        status: int = Status.CLASS_NOT_SUPPORTED
        if accepts(association, sop_class):
            status = status_of(association.send_c_store(dcmread(path)), destination, "C-STORE")
        if _is_stored(status):
            claimed.sent.append(path.name)
        else:
            failed[path] = status
    return failed


def _held(site: Site, destination: Destination, paths: Collection[Path]) -> list[Path]:
    """Those that the destination lists, if it answers queries."""
    headers = {path: uids_of(path) for path in paths}
    try:
        listed = DimseShelf(site.settings, destination).listed(series_of(headers.values())) if headers else set()
    except PeerError:
        return []
    return [path for path, header in headers.items() if header.SOPInstanceUID in listed]


@dataclass(frozen=True)
class DimseShelf:
    settings: Settings
    destination: Destination

    def listed(self, series: Collection[tuple[str, str]]) -> set[str]:
        with querying(self.settings, self.destination, _SECONDS) as queries:
            return {instance for uids in series for instance in queries.instances(*uids)}

    def store_note(self, note: Dataset) -> None:
        with associate(self.settings, self.destination, [note.SOPClassUID], _SECONDS) as association:
            status = status_of(association.send_c_store(note), self.destination, "C-STORE")
        if not _is_stored(status):
            said = f"{self.destination.ae_title} answered C-STORE of the rejection note with status 0x{status:04X}."
            raise (TurnedAway if kind_of(status) == "busy" else Refused)(said)


def _is_stored(status: int) -> bool:
    return kind_of(status) in ("success", "warning") or status == Status.DUPLICATE_INSTANCE


def _ask_commitment(association: Association, transaction: str, paths: list[Path]) -> None:
    request = Dataset()
    request.TransactionUID, request.ReferencedSOPSequence = transaction, []
    for path in paths:
        meta, item = read_file_meta_info(path), Dataset()  # the one part that need not be inflated
        item.ReferencedSOPClassUID = meta.MediaStorageSOPClassUID
        item.ReferencedSOPInstanceUID = meta.MediaStorageSOPInstanceUID
        request.ReferencedSOPSequence.append(item)
    association.send_n_action(
        request, _REQUEST_COMMITMENT, StorageCommitmentPushModel, StorageCommitmentPushModelInstance
    )
