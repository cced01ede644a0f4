"""The worker's job: one leased study, from its images to a committed report."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace

from dicom_node.assemble.exam import Exam, leading_header
from dicom_node.assemble.identity import text
from dicom_node.priors.choice import wanted
from dicom_node.priors.fetch import own_record
from dicom_node.reading import Absence, Earlier, match, read, with_risk
from dicom_node.results.encode import encode
from dicom_node.results.report import Predecessor, Report
from dicom_node.results.source import subject
from dicom_node.service.desk import Desk
from inference.findings import Analysis, Findings
from inference.refusal import NoAxialSeries, NotAChestCT, Refusal
from storage import searches, studies
from storage.spool import digest
from storage.studies import CRASH_STRIKES, MOST_STRIKES, Lease
from storage.tables import Retrieval, RetrievalState, Revision, SearchState, Study, StudyState


class _Postponed(Exception):
    """The study has been handed back, and will be claimed again."""


class Job:
    def __init__(self, desk: Desk, lease: Lease) -> None:
        self.desk, self.site, self.lease = desk, desk.site, lease

    def run(self) -> None:
        with suppress(_Postponed):
            self._report()
            self.desk.clear()

    def _report(self) -> None:
        with self.site.database.reading() as session:
            study = session.get_one(Study, self.lease.study_id)
        if study.strikes >= MOST_STRIKES + CRASH_STRIKES:  # even the report of the failure failed
            return self._settle(StudyState.FAILED, study.reason)
        images = self.desk.images(study)
        if not images.headers:
            return self._settle(StudyState.FAILED, "No image of the study can be read. Send it again.")
        if reason := images.unwanted(self.site.settings.analysis):
            return self._settle(StudyState.SKIPPED, reason)
        header = leading_header(images.headers)
        if study.strikes >= MOST_STRIKES:
            reason = f"The analysis failed repeatedly. {study.reason or ''}".strip()
            return self._publish(Report(Findings(status="failed", reason=reason), header))
        try:
            exam = images.exam
        except Refusal as refusal:
            # A study that calls itself a chest CT, or that has a result already, must not go unanswered.
            if isinstance(refusal, NotAChestCT) and not study.series_uid and not images.claim_chest():
                return self._settle(StudyState.SKIPPED, str(refusal))
            return self._publish(Report(Findings(status="refused", reason=str(refusal)), header))
        analysis = self.desk.analysis(study.id, exam)
        earlier, absent, search_round = self._priors(exam, analysis)
        findings = with_risk(self.desk.risk, read(self.desk.models, exam, analysis, earlier, absent), exam, earlier)
        return self._publish(Report(findings, exam.header, exam, [prior.exam for prior in earlier]), search_round)

    def _priors(self, exam: Exam, analysis: Analysis) -> tuple[list[Earlier], Absence, int]:
        """Look at each chosen series. Whenever that calls for one that is not here yet, the search goes on."""
        accepted: dict[int, Earlier] = {}
        while True:
            with studies.holding(self.site.database, self.lease) as (_, study):
                chosen = wanted(study.retrievals, study.day, oldest=study.wants_oldest) if study.day else []
                here = [retrieval for retrieval in chosen if retrieval.state == RetrievalState.FETCHED]
                unseen = [retrieval for retrieval in here if retrieval.id not in accepted]
                earlier = [accepted[retrieval.id] for retrieval in here if retrieval.id in accepted]
                if not unseen and not study.wants_oldest and _needs_oldest(analysis, earlier):
                    study.wants_oldest = True
                    continue
                if not unseen and len(here) < len(chosen) and study.search == SearchState.ANSWERED:
                    studies.await_search(study)
                if study.search == SearchState.PENDING:
                    study.state, study.lease = StudyState.AWAITING_PRIOR, None
            if study.search == SearchState.PENDING:
                raise _Postponed
            if not unseen:
                return earlier, _absence(study), study.search_round
            for retrieval in unseen:
                if prior := self._examine(study, exam, retrieval):
                    accepted[retrieval.id] = prior

    def _examine(self, study: Study, exam: Exam, retrieval: Retrieval) -> Earlier | None:
        with self.site.database.reading() as session:
            own = own_record(session, study, retrieval)
            reported = Findings.model_validate_json(own.reports[-1].findings).nodules if own else ()
        images = self.desk.prior_images(study, retrieval)
        try:
            if images.headers:
                prior = images.exam
                return Earlier(
                    prior, match(exam, prior, retrieval.own_issuer), self.desk.analysis(study.id, prior), reported
                )
            state, reason = RetrievalState.FOUND, "Its images are not here, and will be retrieved again."
            if retrieval.reason == reason:
                state, reason = RetrievalState.PASSED_OVER, "The series holds no CT images."
        except (NotAChestCT, NoAxialSeries) as refusal:
            state, reason = RetrievalState.PASSED_OVER, str(refusal)
        except Refusal as refusal:
            state, reason = RetrievalState.REJECTED, str(refusal)
        with studies.holding(self.site.database, self.lease) as (session, _):
            searches.mark(session, retrieval, state, reason)
        return None

    def _settle(self, state: StudyState, reason: str | None) -> None:
        with studies.holding(self.site.database, self.lease) as (session, study):
            studies.settle(session, study, state, reason)

    def _outweighs(self, rival: Study, study: Study) -> bool:
        theirs, ours = (len(self.site.spool.images("routed", one.key, only_ct=True)) for one in (rival, study))
        return rival.series_uid is not None or theirs > ours

    def _publish(self, report: Report, search_round: int | None = None) -> None:
        """The files, with their UIDs, are on disk before the revision exists, so a repeated send is the same object."""
        settings, findings = self.site.settings, report.findings
        frames = report.exam.stack.frames if report.exam else ()
        sources = dict.fromkeys(frame.header.SOPInstanceUID for frame in frames)
        basis = digest(findings.model_dump_json(), subject(report.header).to_json(), *sources)
        with self.site.database.reading() as session:
            study = session.get_one(Study, self.lease.study_id)
            earlier = studies.revisions_of(session, study.study_uid)
            destinations = list(settings.all_destinations) if study.deliver and not settings.node.shadow else []
            last = earlier[-1] if earlier and earlier[-1].study_id == study.id else None
            rivals = studies.rivals(session, study)
            repeated = last is not None and last.basis == basis and bool(last.deliveries or not destinations)
        # A few images, sent again or under another patient, must not unseat the whole exam's result.
        if study.pruned and study.series_uid and (findings.status == "refused" or findings.limitations):
            return self._settle(StudyState.REPORTED, None)
        if findings.status == "refused" and not last and any(self._outweighs(rival, study) for rival in rivals):
            return self._settle(StudyState.FAILED, "These images name another patient than the rest of their study.")
        revision = None
        if not repeated:
            report = replace(
                report,
                revision=earlier[-1].number + 1 if earlier else 1,
                predecessors=[Predecessor(r.sr_series_uid, r.sr_instance_uid) for r in earlier],
            )
            files, sr = encode(report, {"summary", *(k for d in settings.all_destinations.values() for k in d.results)})
            revision = Revision(
                number=report.revision,
                created_at=time.time(),
                basis=basis,
                findings=findings.model_dump_json(),
                folder=self.site.spool.store_results(study.key, files),
                sr_series_uid=sr.series_uid,
                sr_instance_uid=sr.instance_uid,
            )
        try:
            with studies.holding(self.site.database, self.lease) as (session, study):
                if search_round not in (None, study.search_round):
                    studies.enqueue(study)  # a prior came meanwhile
                elif self.site.spool.listing(study.key).signature != study.signature:
                    studies.reopen(study)  # the sender only paused
                    self.site.spool.announce(study.key)
                else:
                    if revision:
                        studies.publish(session, study, revision, destinations)
                    state = StudyState.FAILED if findings.status == "failed" else StudyState.REPORTED
                    studies.settle(session, study, state, findings.reason)
                    study.category = findings.lung_rads
                    study.series_uid = text(report.header, "SeriesInstanceUID") if report.exam else None
                    return
        except studies.LeaseLost:
            pass
        if revision:
            shutil.rmtree(self.site.spool.results(revision.folder))


def _needs_oldest(analysis: Analysis, earlier: list[Earlier]) -> bool:
    """Slow growth needs older screens, unless the node's own earlier findings already reach back."""
    remembered = any(finding.history for prior in earlier for finding in prior.reported)
    return bool(earlier) and not remembered and any(not nodule.calcified for nodule in analysis.nodules)


def _absence(study: Study) -> Absence:
    if study.search == SearchState.UNAVAILABLE:
        return "unavailable", study.search_reason
    reasons = [retrieval.reason for retrieval in study.retrievals if retrieval.state == RetrievalState.REJECTED]
    return ("rejected", reasons[0]) if reasons else ("none", None)
