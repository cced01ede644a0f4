"""The worker's job: one study, from its images to its report."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pydicom import Dataset

from dicom_node.assemble.exam import Exam
from dicom_node.assemble.identity import Identity, age_on, patient, text
from dicom_node.assemble.study import StudyImages
from dicom_node.priors.choice import wanted
from dicom_node.priors.lost import last_revision_stands
from dicom_node.results.report import Report
from dicom_node.site import Site
from dicom_node.workflow.acquisitions import Analysed
from dicom_node.workflow.arrivals import PAUSE_SECONDS
from dicom_node.workflow.cache import ImageCache, StoredAnalyses
from dicom_node.workflow.comparison import PriorReader
from dicom_node.workflow.keeping import keep
from dicom_node.workflow.pipeline import Pipeline
from dicom_node.workflow.publish import Publisher
from dicom_node.workflow.selection import why_unwanted
from inference.findings import Findings, Patient
from inference.follow_up.track import follow
from inference.refusal import NotAChestCT, Refusal
from storage import clock, leases, registry, rejections, studies
from storage.leases import CRASH_STRIKES, MOST_STRIKES, Lease, LeaseLost
from storage.lifecycle import ExamEvent
from storage.patients import PatientId
from storage.programme import entries
from storage.spool import signature, stored_at
from storage.tables.states import RevisionKind


class Job:
    def __init__(self, site: Site, pipeline: Pipeline, cache: ImageCache, study_id: int) -> None:
        """Raises LeaseLost if the study is gone."""
        if (study := studies.get(site.database, study_id)) is None:
            raise LeaseLost
        self.site, self.cache, self.study = site, cache, study
        self.pipeline = replace(pipeline, store=StoredAnalyses(site.database, study_id))
        cache.turn_to(study_id)

    def start_early(self) -> None:
        """Use the time until the study is quiet. This reports nothing; the job that follows finds the work done."""
        study, spool = self.study, self.site.spool
        if why_unwanted(self._images(), self.site.settings.analysis):
            return
        priors = PriorReader(self.site, self.pipeline, self.cache, study)
        for chosen in wanted(study, study.retrievals):
            if chosen.fetched:
                with suppress(Refusal):
                    priors.open(chosen)
        if clock.now() - max(map(stored_at, spool.images("routed", study.key))) > PAUSE_SECONDS:
            images = self._images()
            if not images.exam.chest.limitations and images is self._images():
                self.pipeline.analyse(images.exam)

    def run(self, lease: Lease) -> None:
        study = self.study
        routed = self.site.spool.images("routed", study.key, only_ct=True) if study.has_images else []
        publisher = Publisher(self.site, lease, study, signature(routed))
        if study.strikes >= MOST_STRIKES + CRASH_STRIKES:  # even the report of the failure failed
            publisher.settle(ExamEvent.FAILED, study.reason)
        elif study.pruned and study.series_uid:
            self._report_again(lease, publisher)
        else:
            self._report(lease, publisher, self._images())
        if publisher.has_ended:
            self.cache.turn_to(None)

    def _images(self) -> StudyImages:
        study = self.study
        paths = self.site.spool.images("routed", study.key) if study.has_images else []
        return self.cache.images(study.study_uid, paths, [study.chosen_series])

    def _report(self, lease: Lease, publisher: Publisher, images: StudyImages) -> None:
        study = self.study
        some_rejected = bool(rejections.rejected(self.site.database, study.study_uid))
        if some_rejected and not images.slices:
            return publisher.withdraw(rejections.REASON)
        if not images.headers:
            return publisher.settle(ExamEvent.FAILED, "No image of the study can be read. Send it again.")
        self._list_series(lease, images)
        if not study.chosen_series and (reason := why_unwanted(images, self.site.settings.analysis)):
            return publisher.settle(ExamEvent.SKIPPED, reason)
        if study.strikes >= MOST_STRIKES:
            reason = f"The analysis failed repeatedly. {study.reason or ''}".strip()
            return publisher.publish(Report(Findings(status="failed", reason=reason), images.leading_header))
        try:
            current = self.pipeline.analyse_study(images)
        except Refusal as refusal:
            if isinstance(refusal, NotAChestCT) and some_rejected:
                return publisher.withdraw(rejections.REASON)
            # A study that calls itself a chest CT, or that has a result already, must not go unanswered.
            if isinstance(refusal, NotAChestCT) and not study.series_uid and not images.claims_chest():
                return publisher.settle(ExamEvent.SKIPPED, str(refusal))
            return publisher.publish(Report(Findings(status="refused", reason=str(refusal)), images.leading_header))
        return self._compare(lease, publisher, current)

    def _report_again(self, lease: Lease, publisher: Publisher) -> None:
        """Its images were deleted once. A few of them, sent again, must not unseat the whole exam's result."""
        if self.study.strikes >= MOST_STRIKES:
            return publisher.settle(ExamEvent.REPORTED, f"It could not be assessed again. {self.study.reason or ''}")
        images = self._images()
        with suppress(Refusal):
            chest = images.exam.chest
            if not chest.limitations or chest.fingerprint == self.study.fingerprint:
                return self._report(lease, publisher, images)
        if kept := self.cache.kept(self.study.key):
            return self._compare(lease, publisher, self.pipeline.analyse(kept))
        return publisher.settle(ExamEvent.REPORTED, None)

    def _compare(self, lease: Lease, publisher: Publisher, current: Analysed) -> None:
        reader = PriorReader(self.site, self.pipeline, self.cache, self.study)
        if (priors := reader.gather(lease, current)) is None:
            return
        family_history = entries.family_history(self.site.database, PatientId(self.study.patient_id, self.study.issuer))
        exam = current.exam
        findings = self.pipeline.findings(current, priors, family_history, self._as_registered(exam))
        with leases.holding(self.site.database, lease) as (session, _):
            entries.note_scanner(session, self.study.id, _scanner(exam.header))
        analysed = [current, *(Analysed(one.exam, one.analysis) for one in priors.earlier)]
        if (
            priors.status == "unavailable"
            and (self._was_reported(exam) or self._has_the_same_images())
            and last_revision_stands(self.study, reader.study.retrievals, findings)
        ):
            publisher.settle(ExamEvent.REPORTED, "The last revision stands, since one of its priors cannot be had now.")
            if self._was_reported(exam):
                keep(self.site, self.study.id, analysed)
            return
        report = Report(findings, exam.header, exam, [one.exam for one in priors.earlier])
        publisher.publish(report, reader.study.search_round, partial(follow, self.pipeline.models, priors=priors.known))
        if publisher.has_ended:
            keep(self.site, self.study.id, analysed)

    def _as_registered(self, exam: Exam) -> Patient:
        """The age and sex in the images, unless the patient administration has corrected them."""
        imaged, person = patient(exam.header), registry.person_now(self.site.database, self.study)
        age = age_on(exam.day, person.birth_date) if person.birth_date != self.study.birth_date else None
        sex = Identity.sex_of(person.sex or "") if person.sex != self.study.sex else None
        return Patient(age_years=age or imaged.age_years, sex=sex or imaged.sex)

    def _was_reported(self, exam: Exam) -> bool:
        if self.study.fingerprint is None:  # release 0.1.0 recorded none
            return self.study.series_uid == text(exam.header, "SeriesInstanceUID")
        return self.study.fingerprint == exam.chest.fingerprint

    def _has_the_same_images(self) -> bool:
        """As at its last revision, whichever series is read now."""
        study = self.study
        own = [revision for revision in study.reports if revision.kind != RevisionKind.SIGNED]
        if not own or own[-1].created_at < study.last_image_at:
            return False
        return not rejections.rejected(self.site.database, study.study_uid)

    def _list_series(self, lease: Lease, images: StudyImages) -> None:
        counts = Counter(text(header, "SeriesInstanceUID") for header in images.slices)
        samples = {text(header, "SeriesInstanceUID"): header for header in images.slices}
        series = [
            {
                "number": text(header, "SeriesNumber"),
                "description": text(header, "SeriesDescription"),
                "images": counts[uid],
                "uid": uid,
            }
            for uid, header in sorted(samples.items())
        ]
        if series != self.study.series:
            with leases.holding(self.site.database, lease) as (_, study):
                study.series = series


def _scanner(header: Dataset) -> str:
    """Two machines of one model differ in their station name, or else in their serial number."""
    unit = text(header, "StationName") or text(header, "DeviceSerialNumber")
    return " ".join(f"{text(header, 'Manufacturer')} {text(header, 'ManufacturerModelName')} {unit}".split())[:200]
