"""How a job ends: with a new revision of the report, or without. Each study has one current result."""

from collections.abc import Sequence

from sqlalchemy import or_, select
from sqlalchemy.orm import Session, selectinload

from storage import history, owed, registry
from storage.database import Database, record
from storage.lifecycle import (
    DeliveryEvent,
    ExamEvent,
    ReviewEvent,
    advance_delivery,
    advance_exam,
    advance_review,
    delivery_allows,
    exam_allows,
)
from storage.patients import PatientId
from storage.tables.exams import Delivery, Revision, SignedRecord, Study
from storage.tables.states import Errand, ReviewState, StudyState


def of_study(database: Database, study_uid: str) -> list[Revision]:
    """Under any patient, oldest first: numbers run on across a correction."""
    query = select(Revision).join(Study).where(Study.study_uid == study_uid).order_by(Revision.number)
    with database.reading() as session:
        return list(session.scalars(query.options(selectinload(Revision.deliveries))))


def settle(session: Session, study: Study, event: ExamEvent, reason: str | None) -> None:
    category = study.category
    advance_exam(study, event, reason)
    if study.state != StudyState.REPORTED:
        record(session, study.id, f"{study.state.capitalize()}: {reason}")
    elif study.reason and (category or study.is_signed):
        record(session, study.id, study.reason)
    if study.state == StudyState.REPORTED and study.is_signed and study.result:
        for delivery in study.result.deliveries:  # cancelled while the exam was dismissed or withdrawn
            if delivery_allows(delivery, DeliveryEvent.REVIVED):
                advance_delivery(delivery, DeliveryEvent.REVIVED)
    owed.review(session, study)


def add(
    session: Session, study: Study, revision: Revision, destinations: Sequence[str], *, withheld: bool = False
) -> None:
    """Make a revision the current one. Without a destination it is held back, and so are those after it.

    A `withheld` one goes nowhere, and holds no other back.
    """
    cancel_deliveries(study)
    study.reports.append(revision)
    study.deliver = study.deliver and bool(destinations)
    revision.deliveries = [Delivery(destination=name) for name in destinations if study.deliver and not withheld]
    record(session, study.id, f"Revision {revision.number} is ready.")
    history.exam_changed(session, study)


def propose(session: Session, study: Study, revision: Revision | None) -> None:
    """Ask for an amendment: that revision, or else the last that was proposed. The signed report stays the result."""
    if revision:
        study.reports.append(revision)
    elif study.review == ReviewState.AMENDMENT:
        return
    advance_review(study, ReviewEvent.QUESTIONED)
    record(session, study.id, f"Revision {study.reports[-1].number} proposes an amendment to the signed report.")
    history.exam_changed(session, study)


def confirm(session: Session, study: Study) -> None:
    """The node has found what was signed."""
    if study.review == ReviewState.AMENDMENT:
        advance_review(study, ReviewEvent.CONFIRMED)
        record(session, study.id, "The signed report needs no amendment after all.")
        history.exam_changed(session, study)


def copies(session: Session, study: Study) -> Sequence[Study]:
    """The other exams that are this one: the same study under another patient, or its voxels under other UIDs."""
    same = [Study.study_uid == study.study_uid]
    if study.fingerprint and study.day:
        same.append((Study.fingerprint == study.fingerprint) & (Study.day == study.day))
    others = select(Study).where(or_(*same), Study.id != study.id, Study.state != StudyState.WITHDRAWN)
    return session.scalars(others.order_by(Study.id).with_for_update()).all()


def stands(session: Session, study: Study) -> bool:
    """Among copies, the one that came last corrects the others, and a routed one a backfilled one."""
    for other in copies(session, study):
        if (not other.backfill, other.id) < (not study.backfill, study.id):
            replace(session, other, study, _came_again(other, study))
        elif other.series_uid and other.state != StudyState.DISMISSED:
            replace(session, study, other, _came_again(study, other))
            return False
    return True


def replace(session: Session, study: Study, by: Study, reason: str) -> None:
    study.replaced_by = by.id
    withdraw(session, study, reason)
    whom = PatientId(study.patient_id, study.issuer), registry.person_of(session, study).who  # also after a merge
    if study.signed and any(who.may_be(PatientId(by.patient_id, by.issuer)) for who in whom):
        _inherit(session, by, study.signed)


def withdraw(session: Session, study: Study, reason: str) -> None:
    settle(session, study, ExamEvent.WITHDRAWN, reason)
    if study.replaced_by is None:  # rejected, so other images start anew and never bring this result back
        study.series_uid, study.fingerprint, study.signed = None, None, None
        advance_review(study, ReviewEvent.VOIDED)
    cancel_deliveries(study)
    history.exam_changed(session, study)


def cancel_deliveries(study: Study) -> None:
    """Of its results. What takes an earlier result back goes on."""
    for delivery in (delivery for revision in study.reports for delivery in revision.deliveries):
        is_result = owed.errand_of(delivery.destination)[1] == Errand.RESULT
        if is_result and delivery_allows(delivery, DeliveryEvent.SUPERSEDED):
            advance_delivery(delivery, DeliveryEvent.SUPERSEDED)


def _inherit(session: Session, study: Study, signed: SignedRecord) -> None:
    """Other UIDs undo no radiologist's work: the same patient's copy is assessed as an amendment to it."""
    if study.signed and study.signed.signed_at >= signed.signed_at:
        return
    study.signed = own = study.signed or SignedRecord()
    own.revision_id, own.signed_at, own.basis = None, signed.signed_at, ""
    own.category, own.findings = signed.category, signed.findings
    advance_review(study, ReviewEvent.INHERITED)
    cancel_deliveries(study)
    record(session, study.id, f"It takes over the signed report of exam {signed.study_id}.")
    if exam_allows(study, ExamEvent.PRIORS_CHANGED):
        advance_exam(study, ExamEvent.PRIORS_CHANGED)


def _came_again(study: Study, copy: Study) -> str:
    how = "under another patient" if copy.study_uid == study.study_uid else "under other UIDs"
    return f"The study came again {how}, as exam {copy.id}."
