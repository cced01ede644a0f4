"""A signature, from the moment that it is given until its revision's files are made."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from storage import clock, drafts, history, revisions
from storage.database import Database, record
from storage.errors import NotAllowed
from storage.leases import LEASE_SECONDS, locked
from storage.lifecycle import ExamEvent, ReviewEvent, advance_exam, advance_review
from storage.spool import digest
from storage.studies import Subject
from storage.tables.exams import Revision, SignedRecord, Study
from storage.tables.people import User
from storage.tables.states import SET_APART, DeliveryState, ReviewState, RevisionKind, StudyState

AWAITS_SIGNATURE = Study.review.in_([ReviewState.DUE, ReviewState.AMENDMENT]) & Study.state.not_in(
    [StudyState.SKIPPED, *SET_APART]
)
OwnDraft = tuple[User, str | None]  # whose it is, and its content as they last saw it
_LONGEST_PAUSE_SECONDS = 600
_UNFILED = "The signed report's files could not be made yet. It is tried again."


@dataclass(frozen=True)
class Signed:
    """What a signed revision says. The findings are opaque here."""

    findings: str
    automatic: str
    category: str | None
    summary: str  # for the audit trail
    sr_series_uid: str
    sr_instance_uid: str


def basis(study: Study, fingerprint: str | None) -> str:
    """What a signature is given for, besides the findings."""
    return digest(Subject.of(study).digest, fingerprint or "")


def check_signable(study: Study, seen: int) -> Revision:
    """Gives that revision, if it is the one to sign. Raises NotAllowed otherwise."""
    revision = study.to_read
    if revision is None or study.state in (StudyState.SKIPPED, StudyState.FAILED, *SET_APART):
        raise NotAllowed(f"Exam {study.id} is {study.state}, and has no result to sign.")
    if revision.number != seen:
        raise NotAllowed(f"Nothing was signed: exam {study.id} is at revision {revision.number} now. Read that one.")
    if study.state != StudyState.REPORTED:
        raise NotAllowed(f"Nothing was signed: exam {study.id} is being assessed again. Look at it in a moment.")
    return revision


def sign(
    database: Database,
    exam: int,
    seen: int,
    signed: Signed,
    destinations: Sequence[str],
    actor: str,
    draft: OwnDraft | None = None,
) -> int:
    """Gives the signed revision's number, once it is on disk. Raises NotAllowed unless `seen` is the one to sign."""
    with database.writing() as session:
        study = _decided_on(session, exam, seen, draft)
        last = session.scalar(select(func.max(Revision.number)).join(Study).where(Study.study_uid == study.study_uid))
        revision = Revision(
            number=(last or seen) + 1,
            kind=RevisionKind.SIGNED,
            created_at=clock.now(),
            basis="",
            findings=signed.findings,
            automatic=signed.automatic,
            folder=f"{study.key}/unmade",
            files_due_at=0.0,
            fingerprint=study.fingerprint,
            sr_series_uid=signed.sr_series_uid,
            sr_instance_uid=signed.sr_instance_uid,
        )
        record(session, exam, f"Signed revision {seen}, as revision {revision.number}. {signed.summary}".strip(), actor)
        revisions.add(session, study, revision, destinations)
        session.flush()
        study.signed = own = study.signed or SignedRecord()
        own.revision_id, own.signed_at, own.basis = revision.id, revision.created_at, basis(study, study.fingerprint)
        own.category, own.findings, own.declined = signed.category, signed.findings, None
        advance_review(study, ReviewEvent.SIGNED)
        advance_exam(study, ExamEvent.SIGNED)
        return revision.number


def decline(database: Database, exam: int, seen: int, proposal: str, actor: str, draft: OwnDraft) -> None:
    """The signed report stands. `proposal` is a digest of what was proposed, so that it is not proposed again."""
    with database.writing() as session:
        study = _decided_on(session, exam, seen, draft)
        if why := why_not_declinable(study):
            raise NotAllowed(why)
        assert study.signed is not None
        study.signed.declined = proposal
        advance_review(study, ReviewEvent.CONFIRMED)
        record(session, exam, f"Declined the amendment in revision {seen}. The signed report stands.", actor)
        history.exam_changed(session, study)


def why_not_declinable(study: Study) -> str | None:
    if study.review != ReviewState.AMENDMENT or study.signed is None:
        return f"No amendment to exam {study.id} is proposed."
    if study.signed.basis != basis(study, study.fingerprint):
        return "The signed report is of other images or patient details than these, so it must be signed anew."
    return None


def claim(database: Database, exam: int | None = None) -> Revision | None:
    """A signed revision, of that exam or any, whose files are to be made. It is due again after a pause."""
    due = select(Revision).where(Revision.files_due_at <= clock.now()).order_by(Revision.files_due_at, Revision.id)
    if exam is not None:
        due = due.filter_by(study_id=exam)
    with database.writing() as session:
        if revision := session.scalar(due.limit(1).with_for_update(skip_locked=True)):
            revision.tries += 1
            revision.files_due_at = clock.now() + min(LEASE_SECONDS * revision.tries, _LONGEST_PAUSE_SECONDS)
    if revision and revision.tries > 1:
        _explain(database, revision, _UNFILED)
    return revision


def note_files(database: Database, claimed: Revision, folder: str, remark: str | None) -> bool:
    """False if the exam is gone, or another worker was first."""
    with database.writing() as session:
        revision = _still_unfiled(session, claimed)
        if revision is None:
            return False
        revision.folder, revision.files_due_at = folder, None
        _give_reason(revision, None)
        if remark:
            record(session, revision.study_id, remark)
        return True


def _decided_on(session: Session, exam: int, seen: int, draft: OwnDraft | None) -> Study:
    """Locked, with the draft gone that the decision ends."""
    if (study := locked(session, exam)) is None:
        raise NotAllowed(f"There is no exam {exam}.")
    check_signable(study, seen)
    if draft:
        drafts.take(session, study, *draft)
    return study


def _explain(database: Database, claimed: Revision, reason: str) -> None:
    with database.writing() as session:
        if revision := _still_unfiled(session, claimed):
            _give_reason(revision, reason)


def _still_unfiled(session: Session, claimed: Revision) -> Revision | None:
    """By its UID, since a deleted row's number is reused."""
    locked(session, claimed.study_id)  # first, as everywhere
    same = select(Revision).filter_by(id=claimed.id, sr_instance_uid=claimed.sr_instance_uid)
    return session.scalar(same.where(Revision.files_due_at.is_not(None)).with_for_update())


def _give_reason(revision: Revision, reason: str | None) -> None:
    for delivery in revision.deliveries:
        if delivery.state == DeliveryState.PENDING:
            delivery.reason = reason
