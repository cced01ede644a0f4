"""The exams that a person should look at. Every page counts them, so each cause is found by an index."""

from sqlalchemy import CompoundSelect, exists, func, select, union
from sqlalchemy.orm import Session

from storage.database import Database
from storage.errors import NotAllowed
from storage.signatures import AWAITS_SIGNATURE
from storage.tables.exams import Delivery, Revision, Study
from storage.tables.states import DeliveryState, ReviewState, SearchState, StudyState

_IS_OPEN = Study.closed_reason.is_distinct_from(func.coalesce(Study.reason, ""))
_IS_REPORTED = Study.state == StudyState.REPORTED
_IS_TAKEN_BACK = Study.state.in_([StudyState.WITHDRAWN, StudyState.SKIPPED]) & exists().where(
    Revision.study_id == Study.id
)
_HAS_ENDED_BADLY = Delivery.state.in_([DeliveryState.FAILED, DeliveryState.PARTIAL]) & ~Delivery.closed
_DELIVERED = select(Revision.study_id).join(Delivery)

_CLOSABLE = (
    select(Study.id).where(Study.state == StudyState.FAILED, _IS_OPEN),
    select(Study.id).where(_IS_REPORTED, Study.reason.is_not(None), _IS_OPEN),
    select(Study.id).where(_IS_REPORTED, Study.search == SearchState.UNAVAILABLE, _IS_OPEN),
    select(Study.id).where(_IS_TAKEN_BACK, _IS_OPEN),
    _DELIVERED.where(_HAS_ENDED_BADLY),
)
# These end by themselves, once the destination answers or a radiologist decides.
_WAITING = (
    _DELIVERED.where(Delivery.state == DeliveryState.PENDING, Delivery.reason.is_not(None)),
    select(Study.id).where(AWAITS_SIGNATURE, Study.review == ReviewState.AMENDMENT),
)
EXAMS: CompoundSelect[int] = union(*(cause.correlate(None) for cause in (*_CLOSABLE, *_WAITING)))


def count(database: Database) -> int:
    with database.reading() as session:
        return session.scalar(select(func.count()).select_from(EXAMS.subquery())) or 0


def of_exam(database: Database, exam: int) -> tuple[bool, bool]:
    """Whether it needs attention, and whether a person can close that."""
    with database.reading() as session:
        closable = _is_among(session, exam, closable=True)
        return closable or _is_among(session, exam, closable=False), closable


def close(session: Session, study: Study) -> str:
    """An intervention. Whatever goes wrong afterwards opens the exam again."""
    is_waiting = _is_among(session, study.id, closable=False)
    waits = "It stays under Needs attention while a delivery is being tried, or an amendment waits for a radiologist."
    if not _is_among(session, study.id, closable=True):
        raise NotAllowed(f"Exam {study.id} has nothing to close. {waits if is_waiting else ''}".strip())
    study.closed_reason = study.reason or ""
    for delivery in (delivery for revision in study.reports for delivery in revision.deliveries):
        delivery.closed = True
    return f"Closed. {waits if is_waiting else 'It no longer needs attention.'}"


def _is_among(session: Session, exam: int, *, closable: bool) -> bool:
    causes = _CLOSABLE if closable else _WAITING
    return any(session.scalar(cause.where(cause.selected_columns[0] == exam).limit(1)) for cause in causes)
