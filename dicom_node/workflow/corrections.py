"""What a sender takes back: images that it rejects with a note, and copies that a corrected one has replaced."""

from collections.abc import Iterable
from pathlib import Path

from pydicom import Dataset, uid

from dicom_node.assemble.frames import read_headers
from dicom_node.assemble.identity import Identity, exam_day, items, text
from dicom_node.site import Site
from storage import rejections, studies
from storage.spool import Listing, instance_of, latest_first, stored_at
from storage.studies import Subject
from storage.tables.exams import Study
lazy from dicom_node.results.source import PRODUCT

# IOCM's titles for quality, patient safety and the wrong worklist entry. An expired retention finds no fault with them.
_MISFILED = ("113037", "113038")
_REJECTING = ("113001", *_MISFILED)


def subject_of(header: Dataset) -> Subject:
    identity = Identity.of(header)
    return Subject(
        study_uid=text(header, "StudyInstanceUID"),
        patient_id=identity.patient_id,
        issuer=identity.issuer,
        patient_name=text(header, "PatientName"),
        birth_date=identity.birth,
        sex=identity.sex,
        accession=text(header, "AccessionNumber"),
        description=text(header, "StudyDescription"),
        day=exam_day(header),
    )


def first_subject(paths: Iterable[Path]) -> Subject | None:
    return next((subject_of(header) for path in paths for header in read_headers([path]).values()), None)


def take_rejection_notes(site: Site, key: str) -> None:
    """Each note is recorded, and then leaves the study's folder."""
    others = [versions[-1] for versions in site.spool.versions("routed", key, "*.other")]
    for path, header in read_headers(others).items():
        titles = [text(title, "CodeValue") for title in items(header, "ConceptNameCodeSequence")]
        if header.SOPClassUID != uid.KeyObjectSelectionDocumentStorage or not set(titles) & set(_REJECTING):
            continue
        is_own = text(header, "Manufacturer") == PRODUCT  # routed back; it names only the node's results
        for study in () if is_own else items(header, "CurrentRequestedProcedureEvidenceSequence"):
            series = items(study, "ReferencedSeriesSequence")
            instances = [item for one in series for item in items(one, "ReferencedSOPSequence")]
            rejections.note(
                site.database,
                site.spool,
                text(study, "StudyInstanceUID"),
                {text(one, "SeriesInstanceUID") for one in series},
                {text(item, "ReferencedSOPInstanceUID") for item in instances},
                misfiled=not set(titles).isdisjoint(_MISFILED),
            )
        site.spool.set_aside(path)


def keep_corrections(site: Site, study: Study, listing: Listing) -> bool:
    """Leave one version of each image in the study's folder: the latest that no correction has replaced before.

    `study.outdated` knows such a copy by its file's name or, however it is encoded, by its instance and its subject.
    Gives whether any file has left.
    """
    outdated, stale, replaced, standing = set(study.outdated), [], [], []
    for versions in listing.versions:
        fresh = [path for path in versions if not _is_outdated(path, outdated, study.last_image_at)]
        stale += [path for path in versions if path not in fresh]
        replaced += fresh[:-1]
        standing += fresh[-1:]
    digests, before = {path.name for path in replaced}, studies.as_imaged(site.database, study)
    if study.signature and (replaced or study.pruned) and first_subject(latest_first(standing)) not in (None, before):
        digests |= {before.digest, *map(instance_of, standing if study.pruned else replaced)}
    if digests:
        studies.note_outdated(site.database, study.id, digests)
    if stale:
        site.database.note(study.id, f"{len(stale)} image(s) came as they were before a correction, which stands.")
    for path in (*stale, *replaced):
        site.spool.set_aside(path)
    return bool(stale or replaced)


def _is_outdated(path: Path, outdated: set[str], known_until: float) -> bool:
    if path.name in outdated:
        return True
    if instance_of(path) not in outdated or stored_at(path) <= known_until:
        return False
    subject = first_subject([path])
    return subject is not None and subject.digest in outdated
