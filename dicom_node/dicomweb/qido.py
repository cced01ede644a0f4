"""QIDO-RS, with the questions and answers of C-FIND, so that the same code judges them."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword

from dicom_node.assemble.identity import text
from dicom_node.delivery.faults import Refused, TurnedAway
from dicom_node.errors import PeerError
from dicom_node.priors.search import Level
from dicom_node.settings import Settings, WebPeer
from dicom_node.web_session import WebSession

JSON = "application/dicom+json"
_LEVELS = {
    "STUDY": ("studies", "StudyInstanceUID"),
    "SERIES": ("studies/{StudyInstanceUID}/series", "SeriesInstanceUID"),
    "IMAGE": ("studies/{StudyInstanceUID}/series/{SeriesInstanceUID}/instances", "SOPInstanceUID"),
}
_ESCAPED = re.compile(r"[^A-Za-z0-9_.~-]")
_MOST_ANSWERS = 20_000


@dataclass
class Qido:
    session: WebSession
    deadline: float  # by `time.monotonic`
    is_connected: bool = True

    def find(self, level: Level, wanted: tuple[str, ...], **keys: str) -> list[Dataset]:
        """The answers are the archive's word: check them. Raises PeerError."""
        found, patient_id = self._all(level, wanted, keys), keys.get("PatientID", "")
        # Orthanc does not decode an escaped character, and would seem to have no exam of that patient.
        if not any(text(answer, "PatientID") == patient_id for answer in found) and _ESCAPED.search(patient_id):
            with suppress(Refused):  # not every server takes wildcards
                pattern = _ESCAPED.sub(lambda letter: "?" if letter[0].isascii() else "*", patient_id)
                return self._all(level, wanted, keys | {"PatientID": pattern})
        return found

    def _all(self, level: Level, wanted: tuple[str, ...], keys: dict[str, str]) -> list[Dataset]:
        """A server may cut an answer short without a word, or ignore `offset`. So it is asked until nothing is new."""
        path, unique = _LEVELS[level]
        url = f"{self.session.peer.url}/{path.format_map({key: quote(value, '') for key, value in keys.items()})}"
        query = [(key, value) for key, value in keys.items() if key not in path]
        query += [("includefield", f"{tag_for_keyword(one):08X}") for one in wanted]  # Orthanc ignores an encoded list
        found: dict[str, Dataset] = {}
        offset = 0
        while page := self._page(url, [*query, ("offset", offset)] if offset else query, level):
            new = {text(answer, unique): answer for answer in page}
            if new.keys() <= found.keys():
                break
            found, offset = new | found, offset + len(page)
            if offset > _MOST_ANSWERS:
                raise PeerError(f"{self.session.peer.name} gave over {_MOST_ANSWERS:,} answers to a query.")
        return list(found.values())

    def instances(self, study_uid: str, series_uid: str) -> set[str]:
        answers = self.find("IMAGE", ("SOPInstanceUID",), StudyInstanceUID=study_uid, SeriesInstanceUID=series_uid)
        return {text(answer, "SOPInstanceUID") for answer in answers} - {""}

    def _page(self, url: str, query: list[Any], level: Level) -> list[Dataset]:
        name, self.is_connected = self.session.peer.name, False
        self.session.seconds = self.deadline - time.monotonic()
        if self.session.seconds <= 0:
            raise PeerError(f"{name} stalled during a query.")
        answer = self.session.get(f"{url}?{urlencode(query, safe='?*', quote_via=quote)}", headers={"Accept": JSON})
        self.is_connected = answer.status_code < 500
        if answer.status_code == 204 or (answer.status_code == 404 and level == "IMAGE"):  # or no such series
            return []
        self.session.check(answer)
        try:
            return [dataset_of(item) for item in answer.json()]
        except (ValueError, TypeError, AttributeError) as error:
            raise TurnedAway(f"{name} gave no DICOM JSON for a query. Check url in this node's file.") from error


@contextmanager
def querying(settings: Settings, peer: WebPeer, seconds: float) -> Iterator[Qido]:
    """Cut off after `seconds` in all."""
    with WebSession(settings, peer) as session:
        yield Qido(session, time.monotonic() + seconds)


def dataset_of(item: dict[str, Any]) -> Dataset:
    """One malformed element must not hide the others."""
    dataset = Dataset()
    for tag, element in item.items():
        with suppress(Exception):  # pydicom raises many types
            dataset.update(Dataset.from_json({tag: element}))
    return dataset
