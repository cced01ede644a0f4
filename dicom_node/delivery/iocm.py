"""Take the node's own objects back with a rejection note. That it was stored proves nothing, so the node looks."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Protocol

import highdicom as hd
from pydicom import Dataset, dcmread, uid
from pydicom.sr.coding import Code

from dicom_node import __version__
from dicom_node.delivery.faults import Refused
from dicom_node.delivery.objects import derived_uid, files_in, reissue, series_of
from dicom_node.errors import PeerError
from dicom_node.results.source import PRODUCT, UTF8, issuers, subject
from dicom_node.settings import Destination, WebDestination
from dicom_node.site import Site
from storage import deliveries, filings
from storage.deliveries import ClaimedDelivery
from storage.lifecycle import DeliveryEvent

_QUALITY = Code("113001", "DCM", "Rejected for Quality Reasons")
_SAFETY = Code("113037", "DCM", "Rejected for Patient Safety Reasons")
_MODIFIER, _OTHER_FAILURE = Code("113011", "DCM", "Document Title Modifier"), Code("111220", "DCM", "Other failure")
_NOTE_SENT = "note"
_SERIES_AFTER_THE_SR = 8


class Shelf(Protocol):
    """A destination, as far as a rejection needs it. Both raise PeerError."""

    def listed(self, series: Collection[tuple[str, str]]) -> set[str]:
        """The UIDs of the instances that it lists in those series, each given with its study."""

    def store_note(self, note: Dataset) -> None: ...


def take_back(site: Site, destination: Destination | WebDestination, claimed: ClaimedDelivery, shelf: Shelf) -> None:
    database, folder, name = site.database, site.spool.result_headers(claimed.folder), destination.name
    if (obsolete := filings.reject(database, claimed, takes_notes=destination.rejection_notes)) is None:
        return
    issues = [reissue(folder, number) for number in range(obsolete.reissues + 1)]
    objects: dict[Path, Dataset] = {
        path: dcmread(path, stop_before_pixels=True) for issue in issues for path in files_in(issue)
    }

    def remaining() -> list[Dataset]:
        listed = shelf.listed(series_of(objects.values()))
        return [one for one in objects.values() if one.SOPInstanceUID in listed]

    try:
        if _NOTE_SENT not in claimed.sent:
            targets = [objects[path] for path in files_in(issues[-1]) if path.name in obsolete.acknowledged]
            try:  # some may have arrived unacknowledged, and an archive may refuse a note that names what it lacks
                targets += [one for one in remaining() if one not in targets]
            except PeerError:
                targets = targets or [objects[path] for path in files_in(issues[-1], destination.results)]
            if targets:
                shelf.store_note(rejection_note(targets, is_withdrawn=obsolete.is_withdrawn))
                claimed.sent.append(_NOTE_SENT)
        try:
            left = remaining()
        except PeerError as error:
            raise PeerError(f"It is not confirmed that {name} has hidden the rejected result. {error}") from error
        if left:
            advice = "Remove them there, and then retry this exam"
            raise Refused(f"{name} took the rejection note, but still lists {len(left)} of the objects. {advice}.")
        deliveries.finish(database, claimed, DeliveryEvent.STORED, "It no longer lists the objects.")
    except PeerError as error:
        deliveries.try_later(database, claimed, str(error), refused=isinstance(error, Refused))


def rejection_note(targets: Sequence[Dataset], *, is_withdrawn: bool) -> Dataset:
    """The same targets give the same UIDs, so a note that is sent twice is one note."""
    title = _SAFETY if is_withdrawn else _QUALITY
    content = hd.ko.KeyObjectSelection(title, targets)
    if not is_withdrawn:
        reason = hd.sr.CodeContentItem(_MODIFIER, _OTHER_FAILURE, hd.sr.RelationshipTypeValues.HAS_CONCEPT_MOD)
        content[0].ContentSequence.insert(0, reason)
    named = title.value, *sorted(one.SOPInstanceUID for one in targets)
    note: Dataset = hd.ko.KeyObjectSelectionDocument(
        evidence=targets,
        content=content,
        series_instance_uid=derived_uid("series", *named),
        series_number=int(targets[0].SeriesNumber) // 10 * 10 + _SERIES_AFTER_THE_SR,
        sop_instance_uid=derived_uid("instance", *named),
        instance_number=1,
        manufacturer=PRODUCT,
        software_versions=__version__,
        series_description=f"AI Lung result {'withdrawn' if is_withdrawn else 'superseded'}",
        specific_character_set=UTF8,
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
    )
    note.update(subject(targets[0]))
    note.update(issuers(targets[0]))
    return note
