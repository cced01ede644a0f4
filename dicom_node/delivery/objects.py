"""The files of a revision that a destination of DICOM objects is to get."""

import uuid
from collections.abc import Collection, Iterable
from pathlib import Path

from pydicom import Dataset, dcmread

from dicom_node.settings import Destination, Kind, WebDestination
from dicom_node.site import Site
from storage import deliveries, filings
from storage.deliveries import ClaimedDelivery
from storage.lifecycle import DeliveryEvent

_ORDER: tuple[Kind, ...] = ("summary", "gsps", "pdf", "seg", "sr")  # whoever sees the SR can also see the rest
_UIDS = ["SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"]


def to_send(site: Site, destination: Destination | WebDestination, claimed: ClaimedDelivery) -> list[Path]:
    """In order. If there are none, the delivery has ended."""
    folder = site.spool.results(claimed.folder)
    if not files_in(folder, destination.results):
        event = DeliveryEvent.STORED if folder.is_dir() else DeliveryEvent.GIVEN_UP
        deliveries.finish(site.database, claimed, event, "There is no result of the kinds that it takes.")
        return []
    reissues = filings.begin(site.database, claimed, takes_notes=destination.rejection_notes)
    return files_in(reissue(folder, reissues), destination.results)


def files_in(folder: Path, kinds: Collection[Kind] = _ORDER) -> list[Path]:
    return [path for kind in _ORDER if kind in kinds for path in sorted(folder.glob(f"{kind}-*.dcm"))]


def uids_of(path: Path) -> Dataset:
    return dcmread(path, specific_tags=_UIDS)


def series_of(headers: Iterable[Dataset]) -> set[tuple[str, str]]:
    """Study and series UIDs."""
    return {(header.StudyInstanceUID, header.SeriesInstanceUID) for header in headers}


def reissue(folder: Path, number: int) -> Path:
    """The same results under other UIDs, which are the same each time. Number 0 is the original."""
    if not number:
        return folder
    objects = {path.name: dcmread(path) for path in files_in(folder)}
    own = {value for one in objects.values() for value in (one.SOPInstanceUID, one.SeriesInstanceUID)}
    (target := folder / f"reissue-{number}").mkdir(0o700, exist_ok=True)
    for name, one in objects.items():
        for element in (*one.file_meta, *one.iterall()):
            if element.VR == "UI" and element.VM == 1 and element.value in own:
                element.value = derived_uid(element.value, str(number))
        draft = target / uuid.uuid4().hex  # another destination's thread may be reading
        one.save_as(draft, enforce_file_format=True)
        draft.replace(target / name)
    return target


def derived_uid(*parts: str) -> str:
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, ' '.join(parts)).int}"
