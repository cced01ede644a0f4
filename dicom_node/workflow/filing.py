"""Make the files of a signed revision: in the process that has just shown its images, or else in a worker."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from pydicom import Dataset, dcmread

from dicom_node.assemble.exam import Exam
from dicom_node.assemble.identity import text
from dicom_node.results.report import Predecessor, Report
from dicom_node.results.source import issuers, subject
from dicom_node.site import Site
from dicom_node.workflow.cache import ImageCache, StoredAnalyses
from dicom_node.workflow.comparison import PriorReader
from dicom_node.workflow.pipeline import Pipeline
from dicom_node.workflow.publish import encode_revision
from inference.findings import Findings
from inference.refusal import Refusal
from storage import revisions, signatures, studies
from storage.tables.exams import Revision, Study

_MOST_TRIES_WITH_IMAGES = 4  # images that kill the worker must not keep the signed text from the PACS


def file_signed(site: Site, pipeline: Pipeline, revision: Revision, cache: ImageCache | None = None) -> None:
    """It says what was signed, whatever has happened to the exam since, and is drawn only on the voxels signed for."""
    if (study := studies.get(site.database, revision.study_id)) is None:
        return
    findings, cache, exam = Findings.model_validate_json(revision.findings), cache or ImageCache(site), None
    if revision.tries <= _MOST_TRIES_WITH_IMAGES:
        exam = exam_at_hand(site, cache, study, revision.fingerprint)
    if exam:
        reader = PriorReader(site, replace(pipeline, store=StoredAnalyses(site.database, study.id)), cache, study)
        report, remark = (
            Report(findings, exam.header, exam, [prior.exam for _, prior in reader.compared(findings)]),
            None,
        )
    else:
        report = Report(findings, _header_of_last_report(site, study, revision))
        remark = f"Revision {revision.number} has no pictures or outlines, since its images could not be had."
    uids = Predecessor(revision.sr_series_uid, revision.sr_instance_uid)
    earlier = [one for one in revisions.of_study(site.database, study.study_uid) if one.number < revision.number]
    files, _ = encode_revision(site, replace(report, revision=revision.number, sr_uids=uids), earlier)
    folder = site.spool.store_results(study.key, files)
    if not signatures.note_files(site.database, revision, folder, remark):
        shutil.rmtree(site.spool.results(folder), ignore_errors=True)


def exam_at_hand(site: Site, cache: ImageCache, study: Study, fingerprint: str | None) -> Exam | None:
    """With those very voxels, from its images or else from its kept lungs."""
    return next((exam for exam in _at_hand(site, cache, study) if _has_voxels(exam, study, fingerprint)), None)


def _at_hand(site: Site, cache: ImageCache, study: Study) -> Iterator[Exam]:
    if paths := site.spool.images("routed", study.key):
        images = cache.images(study.study_uid, paths, [study.chosen_series])
        with suppress(Refusal):
            yield images.exam
            yield from images.other_acquisitions
    if kept := cache.kept(study.key):
        yield kept


def _has_voxels(exam: Exam, study: Study, fingerprint: str | None) -> bool:
    if fingerprint is None:  # release 0.1.0 recorded none
        return study.fingerprint is None and study.series_uid == text(exam.header, "SeriesInstanceUID")
    return exam.chest.fingerprint == fingerprint


def _header_of_last_report(site: Site, study: Study, revision: Revision) -> Dataset:
    """Its patient and study, and the first image that it names."""
    last = [one for one in study.reports if one.number < revision.number and one.files_due_at is None][-1]
    document = dcmread(site.spool.results(last.folder) / "sr-001.dcm")
    header = subject(document)
    header.update(issuers(document))
    evidence = document.get("CurrentRequestedProcedureEvidenceSequence") or document.PertinentOtherEvidenceSequence
    series = evidence[0].ReferencedSeriesSequence[0]
    header.SeriesInstanceUID = series.SeriesInstanceUID
    header.SOPClassUID = series.ReferencedSOPSequence[0].ReferencedSOPClassUID
    header.SOPInstanceUID = series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
    return header
