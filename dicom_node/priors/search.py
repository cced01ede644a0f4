"""Ask an archive for a patient's earlier CT series, and check every answer here."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Literal, Protocol

from pydicom import Dataset, uid

from dicom_node.assemble.descriptions import names_chest, names_only_other_parts, words
from dicom_node.assemble.frames import number
from dicom_node.assemble.identity import Identity, day, is_uid, text
from dicom_node.assemble.reconstruction import is_unreadable, multi_energy_grade
from dicom_node.assemble.stacks import MIN_SLICES
from dicom_node.errors import PeerError
from dicom_node.priors.patient import KnownPatient
from dicom_node.settings import Archive, WebArchive
from storage.tables.exams import Retrieval
from storage.tables.states import RetrievalState

Level = Literal["STUDY", "SERIES", "IMAGE"]
_PATIENT_KEYS = ("PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex")
_STUDY_KEYS = ("StudyInstanceUID", "StudyDate", "StudyDescription", *_PATIENT_KEYS)
_SERIES_KEYS = (
    "SeriesInstanceUID",
    "Modality",
    "SeriesDescription",
    "BodyPartExamined",
    "NumberOfSeriesRelatedInstances",
)
_REFORMAT = re.compile(r"\b(cor|sag)")


class Queries(Protocol):
    @property
    def is_connected(self) -> bool: ...
    def find(self, level: Level, wanted: tuple[str, ...], **keys: str) -> list[Dataset]: ...


@dataclass(frozen=True)
class Search:
    patient: KnownPatient
    study_uid: str
    before: date
    chosen: Collection[str] = ()  # studies that a person vouches for, whatever their headers say


@dataclass(frozen=True)
class ListedSeries:
    uid: str
    description: str
    body_part: str
    instances: int  # 0 if the archive does not say


def earlier_series(queries: Queries, archive: Archive | WebArchive, search: Search) -> list[Retrieval]:
    patient, answers = search.patient, []
    for patient_id in dict.fromkeys(identity.patient_id for identity in patient.identities if identity.searchable):
        found = queries.find("STUDY", _STUDY_KEYS, PatientID=patient_id)
        answers += [answer for answer in found if text(answer, "PatientID") == patient_id]
    own_issuer = archive.issuer
    if not (own_issuer or patient.identities[0].issuer):  # one that it fills in for the current study is its own
        current = (answer for answer in answers if text(answer, "StudyInstanceUID") == search.study_uid)
        own_issuer = next((Identity.of(answer).issuer for answer in current), "")
    retrievals = []
    for answer in answers:
        other, when, study_uid = Identity.of(answer), day(answer, "StudyDate"), text(answer, "StudyInstanceUID")
        if study_uid == search.study_uid or not is_uid(study_uid) or when is None or when >= search.before:
            continue
        if not patient.may_be(other, own_issuer):
            continue
        for rank, series in enumerate(ct_series(queries, study_uid)):
            state, reason = RetrievalState.FOUND, None
            if study_uid not in search.chosen:
                state, reason = _unseen(words(answer, "StudyDescription"), series, patient.doubt(other, own_issuer))
            retrievals.append(
                Retrieval(
                    archive=archive.name,
                    own_issuer=own_issuer,
                    study_uid=study_uid,
                    series_uid=series.uid,
                    day=when,
                    rank=rank,
                    instances=series.instances,
                    state=state,
                    reason=reason,
                )
            )
    return retrievals


def ct_series(queries: Queries, study_uid: str) -> list[ListedSeries]:
    """The likeliest chest first."""
    return [series for _, series in sorted(_ranked(queries, study_uid), key=lambda ranked: ranked[0])]


def _unseen(order: str, series: ListedSeries, doubt: str | None) -> tuple[RetrievalState, str | None]:
    """A study that is no chest has no say, so a doubt counts unseen only against one that calls itself a chest."""
    described = f"{order} | {series.description}"
    if any(map(names_only_other_parts, (series.description, described, f"{described} | {series.body_part}"))):
        return RetrievalState.PASSED_OVER, "Its description names another part of the body."
    if doubt and names_chest(described):
        return RetrievalState.REJECTED, doubt
    return RetrievalState.FOUND, None


def _ranked(queries: Queries, study_uid: str) -> Iterator[tuple[tuple[object, ...], ListedSeries]]:
    for answer in queries.find("SERIES", _SERIES_KEYS, StudyInstanceUID=study_uid):
        series_uid, description = text(answer, "SeriesInstanceUID"), words(answer, "SeriesDescription")
        if text(answer, "StudyInstanceUID") not in ("", study_uid) or text(answer, "Modality") not in ("", "CT"):
            continue
        if not is_uid(series_uid) or is_unreadable(answer):
            continue
        instances, slices = _size(queries, study_uid, answer)
        if slices >= MIN_SLICES:
            unlikely = bool(_REFORMAT.search(description)) or names_only_other_parts(description)
            rank = (unlikely, multi_energy_grade(answer), not names_chest(description), -slices, series_uid)
            yield rank, ListedSeries(series_uid, description, words(answer, "BodyPartExamined"), instances)


def _size(queries: Queries, study_uid: str, series: Dataset) -> tuple[int, int]:
    """Instances and slices. A small count may be a scout or one Enhanced CT object, and some archives give none."""
    count = int(min(max(number(series, "NumberOfSeriesRelatedInstances") or 0, 0), 1e6))
    if count >= MIN_SLICES:
        return count, count
    keys = ("SOPInstanceUID", "SOPClassUID", "NumberOfFrames")
    try:
        images = queries.find("IMAGE", keys, StudyInstanceUID=study_uid, SeriesInstanceUID=series.SeriesInstanceUID)
    except PeerError:
        if not queries.is_connected:
            raise
        images = []
    if not images:  # the archive does not answer at this level
        return count, count or MIN_SLICES
    enhanced = (uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
    return len(images), sum(
        int(number(image, "NumberOfFrames") or (MIN_SLICES if text(image, "SOPClassUID") in enhanced else 1))
        for image in images
    )
