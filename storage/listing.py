"""Queries for people and for monitoring. They give plain rows, since an export has a million."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row, Select, case, func, select

from storage import attention, lookup
from storage.database import Database
from storage.signatures import AWAITS_SIGNATURE
from storage.tables.exams import Delivery, Draft, Revision, Study
from storage.tables.people import Event
from storage.tables.states import SET_APART, DeliveryState, ReviewState, RevisionKind, StudyState

ExamRow = Row[*tuple[Any, ...]]
ATTENTION = "attention"
_WORST_FIRST = (
    DeliveryState.FAILED,
    DeliveryState.PARTIAL,
    DeliveryState.PENDING,
    DeliveryState.SUPERSEDED,
    DeliveryState.SENT,
    DeliveryState.COMMITTED,
)
_LISTED = (
    "id patient_id patient_name accession description day arrived_at state series_uid category provisional reason"
    " search_reason review deliver"
)


def search(database: Database, typed: str, state: str, skip: int = 0, most: int | None = None) -> Sequence[int]:
    """The exams' numbers, newest first. Those with that very ID or accession number come before the others."""
    query = select(Study.id)
    if words := lookup.words_of(typed):
        query = query.where(lookup.matching(words)).order_by(lookup.numbered(words).desc())
    if state:
        query = query.where(Study.id.in_(attention.EXAMS) if state == ATTENTION else Study.state == state)
    with database.reading() as session:
        return session.scalars(query.order_by(Study.id.desc()).offset(skip).limit(most)).all()


def summaries(database: Database, exams: Sequence[int]) -> list[ExamRow]:
    """In that order, without those that are gone."""
    found = {row.id: row for row in _summaries(database, select(Study).where(Study.id.in_(exams)))}
    return [found[exam] for exam in exams if exam in found]


def worklist(database: Database, most: int, user_id: int | None) -> Sequence[ExamRow]:
    """The most urgent first, and of those the oldest.

    Where signing is not required, an unsigned exam is listed only while it has its images. An exam of which
    the user has a draft is always listed.
    """
    answered = Study.state.in_([StudyState.REPORTED, StudyState.FAILED])
    fresh = (Study.review == ReviewState.UNSIGNED) & answered & Study.has_images & ~Study.backfill
    drafted = Study.id.in_(select(Draft.study_id).filter_by(user_id=user_id)) & Study.state.not_in(SET_APART)
    order = Study.urgency.desc(), Study.id
    waiting = select(Study).where(AWAITS_SIGNATURE | fresh | drafted)
    return _summaries(database, waiting.order_by(*order).limit(most), order)


def drafts(database: Database, exams: Sequence[int]) -> Sequence[tuple[int, int]]:
    """The exam and the user of each draft."""
    with database.reading() as session:
        return session.execute(select(Draft.study_id, Draft.user_id).where(Draft.study_id.in_(exams))).all()


def named(database: Database, most: int, **fields: str) -> Sequence[ExamRow]:
    """The exams that have exactly those values, newest first."""
    return _summaries(database, select(Study).filter_by(**fields).order_by(Study.id.desc()).limit(most))


def timeline(database: Database, exam: int) -> Sequence[Event]:
    with database.reading() as session:
        return session.scalars(select(Event).where(Event.study_id == exam).order_by(Event.id)).all()


def counts_by_state(database: Database, table: type[Study | Delivery]) -> dict[str, int]:
    with database.reading() as session:
        return dict(session.execute(select(table.state, func.count()).group_by(table.state)).all())


def waiting_since(database: Database) -> float | None:
    """Of the exams that have no report yet, when the oldest went quiet."""
    waiting = Study.state.in_([StudyState.QUEUED, StudyState.ANALYSING, StudyState.AWAITING_PRIOR])
    with database.reading() as session:
        return session.scalar(select(func.min(Study.listed_at)).where(waiting, Study.series_uid.is_(None)))


def _summaries(database: Database, studies: Select[Any], order: Sequence[Any] = ()) -> Sequence[ExamRow]:
    """Each has the worst delivery of its result."""
    issued = (Revision.study_id == Study.id) & (Revision.kind != RevisionKind.PROPOSED)
    latest = select(Revision.id).where(issued).order_by(Revision.number.desc()).limit(1)
    revision = latest.correlate(Study).scalar_subquery()
    rank = case({state.value: at for at, state in enumerate(_WORST_FIRST)}, value=Delivery.state)
    worst = select(Delivery).where(Delivery.revision_id == revision).order_by(rank, Delivery.id).limit(1)
    delivery, reason = (
        worst.with_only_columns(column).scalar_subquery() for column in (Delivery.state, Delivery.reason)
    )
    page = studies.with_only_columns(Study.id).correlate(None)
    own = [Study.__table__.columns[name] for name in _LISTED.split()]
    query = select(*own, revision.label("revision"), delivery.label("delivery"), reason.label("why"))
    with database.reading() as session:
        return session.execute(query.where(Study.id.in_(page)).order_by(*order, Study.id.desc())).all()
