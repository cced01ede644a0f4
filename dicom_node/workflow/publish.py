"""End a job: commit its report as the study's next revision, unless something has overtaken it."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from dicom_node.assemble.identity import text
from dicom_node.results.encode import encode
from dicom_node.results.report import Predecessor, Report
from dicom_node.results.source import subject
from dicom_node.site import Site
from dicom_node.workflow.signing import proposal_digest
from inference.findings import Findings
from inference.follow_up.amend import Follow, proposal
from inference.rules.urgency import urgency
from storage import clock, leases, revisions, signatures, studies
from storage.leases import Lease
from storage.lifecycle import ExamEvent, ReviewEvent, advance_exam, advance_review
from storage.spool import digest
from storage.tables.exams import Revision, Study
from storage.tables.states import DeliveryState, RevisionKind, StudyState

# What a new revision would not show: a reader is told only that a prior is lacking, and never an earlier category.
_ISSUED = {"__all__": {"history": {"__all__": {"lung_rads", "doubtful", "verdict"}}}}
_UNSHOWN: dict[str, Any] = {"prior_reason": True, "circumstances": True} | dict.fromkeys(
    ("nodules", "doubtful", "rejected"), _ISSUED
)


def encode_revision(site: Site, report: Report, earlier: Iterable[Revision]) -> tuple[dict[str, bytes], Predecessor]:
    """In the kinds that the destinations take. `earlier` are the study's revisions before it."""
    issued = [revision for revision in earlier if revision.kind != RevisionKind.PROPOSED]
    predecessors = [Predecessor(revision.sr_series_uid, revision.sr_instance_uid) for revision in issued]
    kinds = {"summary", *(kind for peer in site.settings.all_destinations.values() for kind in peer.results)}
    return encode(replace(report, predecessors=predecessors), kinds)


class Publisher:
    def __init__(self, site: Site, lease: Lease, study: Study, signature: str) -> None:
        """`signature` is of the images that the job has read."""
        self.site, self.lease, self.study, self.signature = site, lease, study, signature
        self.has_ended = False

    def settle(self, event: ExamEvent, reason: str | None) -> None:
        """Ends the job with no new report."""
        with leases.holding(self.site.database, self.lease) as (session, study):
            revisions.settle(session, study, event, reason)
        self.has_ended = True

    def withdraw(self, reason: str) -> None:
        with leases.holding(self.site.database, self.lease) as (session, study):
            revisions.withdraw(session, study, reason)
        self.has_ended = True

    def publish(self, report: Report, search_round: int | None = None, follow: Follow | None = None) -> None:
        earlier = revisions.of_study(self.site.database, self.study.study_uid)
        if self._is_stray(report):
            self.settle(ExamEvent.FAILED, "These images name another patient than the rest of their study.")
            return
        if self.study.signed and report.exam is None:
            self.settle(ExamEvent.FAILED, report.findings.reason)
            return
        automatic, is_news = report.findings, True
        if signed := self.study.signed:
            proposed, is_news = proposal(Findings.model_validate_json(signed.findings), automatic, follow)
            is_news &= proposal_digest(proposed) != signed.declined
            is_news |= signed.basis != signatures.basis(self.study, _fingerprint(report))
            report = replace(report, findings=proposed)
        revision = self._stored(report, earlier) if is_news else None
        if revision and signed:
            revision.kind, revision.automatic = RevisionKind.PROPOSED, automatic.model_dump_json()
        try:
            self._commit(report, revision, search_round, is_news=is_news)
        finally:
            if revision and revision.id is None:
                shutil.rmtree(self.site.spool.results(revision.folder), ignore_errors=True)

    def _commit(self, report: Report, revision: Revision | None, search_round: int | None, *, is_news: bool) -> None:
        settings, spool, findings = self.site.settings, self.site.spool, report.findings
        with leases.holding(self.site.database, self.lease) as (session, study):
            if search_round not in (None, study.search_round):
                advance_exam(study, ExamEvent.PRIORS_CHANGED)
                return
            if study.has_images and {self.signature, spool.listing(study.key).signature} != {study.signature}:
                advance_exam(study, ExamEvent.MORE_IMAGES)  # the sender only paused
                study.signature = ""
                spool.announce(study.key)
                return
            self.has_ended = True
            study.fingerprint = _fingerprint(report)
            if not revisions.stands(session, study) or study.lease is None:  # queued again, with its copy's signature
                return
            event = ExamEvent.FAILED if findings.status == "failed" else ExamEvent.REPORTED
            revisions.settle(session, study, event, findings.reason)
            study.urgency = urgency(findings)
            study.series_uid = text(report.header, "SeriesInstanceUID") if report.exam else None
            if study.is_signed:
                if is_news:
                    revisions.propose(session, study, revision)
                else:
                    revisions.confirm(session, study)
                return
            study.category, study.provisional = findings.lung_rads, findings.provisional
            if revision:
                if settings.review.is_required and (study.deliver or not study.backfill):
                    advance_review(study, ReviewEvent.REQUIRED)
                withheld = not settings.review.send_preliminary
                revisions.add(session, study, revision, settings.recipients, withheld=withheld)

    def _is_stray(self, report: Report) -> bool:
        """A few images under another patient must not unseat the whole exam's result."""
        is_refused = report.findings.status == "refused"
        if self.study.reports or not (is_refused or report.findings.limitations):
            return False
        return any(
            (is_refused and other.series_uid) or self._images_of(other) > self._images_of(self.study)
            for other in studies.with_uid(self.site.database, self.study.study_uid)
            if other.id != self.study.id and other.state != StudyState.WITHDRAWN
        )

    def _images_of(self, study: Study) -> int:
        listed = sum(int(series["images"]) for series in study.series)
        return max(len(self.site.spool.images("routed", study.key, only_ct=True)), listed)

    def _stored(self, report: Report, earlier: list[Revision]) -> Revision | None:
        """None if the last revision says the same.

        The files, with their UIDs, are on disk before the revision exists, so a repeated send is the same object.
        """
        findings, frames = report.findings, report.exam.stack.frames if report.exam else ()
        sources = dict.fromkeys(frame.header.SOPInstanceUID for frame in frames)
        shown = findings.model_dump_json(exclude=_UNSHOWN), str(bool(findings.prior_reason))
        basis = digest(*shown, subject(report.header).to_json(), *sources)
        last = earlier[-1] if earlier else None
        was_cancelled = last and any(delivery.state == DeliveryState.SUPERSEDED for delivery in last.deliveries)
        if last and (last.study_id, last.basis) == (self.study.id, basis) and not was_cancelled:
            return None
        number = last.number + 1 if last else 1
        files, sr = encode_revision(self.site, replace(report, revision=number), earlier)
        return Revision(
            number=number,
            created_at=clock.now(),
            basis=basis,
            findings=findings.model_dump_json(),
            folder=self.site.spool.store_results(self.study.key, files),
            sr_series_uid=sr.series_uid,
            sr_instance_uid=sr.instance_uid,
        )


def _fingerprint(report: Report) -> str | None:
    return report.exam.chest.fingerprint if report.exam else None
