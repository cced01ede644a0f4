"""Bring past exams from an archive, oldest first, so that the node has their history."""

import re
import time
from collections.abc import Iterator
from datetime import date, timedelta

from dicom_node import peers
from dicom_node.assemble.descriptions import names_chest, words
from dicom_node.assemble.identity import day, is_uid, text
from dicom_node.errors import PeerError
from dicom_node.priors.search import ct_series
from dicom_node.settings import Archive, WebArchive
from dicom_node.site import Site
from dicom_node.workflow.corrections import first_subject
from storage import studies
from storage.tables.exams import Retrieval
from storage.tables.states import StudyState

_QUERY_SECONDS = 3600
_MOST_AT_ONCE = 4


def backfill(
    site: Site, archive: Archive | WebArchive, first: date, last: date, per_hour: float, *, deliver: bool
) -> Iterator[tuple[date, str | None]]:
    """Gives each exam's date and its fault, if any. Exams that the node has are passed over, so a run resumes."""
    next_at = time.monotonic()
    for when in (first + timedelta(days) for days in range((last - first).days + 1)):
        for patient_id, series in _chest_exams(site, archive, when):
            while time.monotonic() < next_at or _must_wait(site, patient_id):
                time.sleep(0.2)
            next_at = time.monotonic() + 3600 / per_hour
            try:
                peers.source(site, archive).retrieve(series)
            except PeerError as error:
                yield when, str(error)
            else:
                _queue(site, series.study_uid, deliver)
                yield when, None


def _chest_exams(site: Site, archive: Archive | WebArchive, when: date) -> list[tuple[str, Retrieval]]:
    """Patient IDs and series. Descriptions choose: fetching every CT to see its pixels would burden the archive."""
    only, found = site.settings.analysis.only, []
    keys = ("StudyInstanceUID", "StudyDescription", "PatientID")
    with peers.querying(site, archive, _QUERY_SECONDS) as queries:
        for answer in queries.find("STUDY", keys, StudyDate=f"{when:%Y%m%d}"):
            study_uid = text(answer, "StudyInstanceUID")
            if day(answer, "StudyDate") != when or not is_uid(study_uid) or _is_known(site, study_uid):
                continue
            series = ct_series(queries, study_uid)
            names = [
                text(answer, "StudyDescription"),
                words(answer, "StudyDescription"),
                *(one.description for one in series),
            ]
            if series and any(re.search(only, name, re.IGNORECASE) if only else names_chest(name) for name in names):
                best = Retrieval(study_uid=study_uid, series_uid=series[0].uid, instances=series[0].instances)
                found.append((text(answer, "PatientID"), best))
    return found


def _is_known(site: Site, study_uid: str) -> bool:
    """One that is still `receiving` was begun by a run that was cut off."""
    known = studies.with_uid(site.database, study_uid)
    return any(not study.backfill or study.state != StudyState.RECEIVING for study in known)


def _must_wait(site: Site, patient_id: str) -> bool:
    """Today's exams go first, and a patient's exams go in order."""
    busy = studies.under_way(site.database, _MOST_AT_ONCE)
    return len(busy) == _MOST_AT_ONCE or any(not study.backfill or study.patient_id == patient_id for study in busy)


def _queue(site: Site, study_uid: str, deliver: bool) -> None:
    for key in site.spool.keys("priors", study_uid):
        if subject := first_subject(site.spool.images("priors", key)):
            # Before the images, or a restart would take them for routed ones.
            studies.note_backfill(site.database, key, subject, deliver=deliver)
            site.spool.adopt(key)
            studies.note_quiet(site.database, key, subject, site.spool.listing(key))
