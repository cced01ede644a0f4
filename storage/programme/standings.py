"""Keep each exam's standing derived from its patient's exams and entries. The rules are the caller's."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Row, ScalarSelect, delete, func, insert, select
from sqlalchemy.orm import Session, aliased

from storage.database import Database
from storage.tables.exams import Alias, Retrieval, Revision, SignedRecord, Study
from storage.tables.programme import Entry, Scanner, Stale, Standing
from storage.tables.states import SET_APART, RetrievalState, StudyState

AnyRow = Row[*tuple[Any, ...]]
OF_ALIAS = (Alias.patient_id == Study.patient_id) & (Alias.issuer == Study.issuer)
# It has a result. One that is being assessed again keeps it meanwhile.
STANDS = Study.state.not_in([StudyState.SKIPPED, StudyState.FAILED, *SET_APART]) & (
    Study.series_uid.is_not(None) | Study.category.is_not(None) | Study.signed.has()
)
_BATCH = 500
_LOCK = 0x1DC8


@dataclass
class History:
    """One patient's exams that stand, and entries. An exam with no patient ID is a patient by itself."""

    patient: int | None = None
    exams: list[AnyRow] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)


def take_turn(session: Session) -> None:
    """Until the transaction ends. SQLite has one writer anyway."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(_LOCK)))


def make_way() -> None:
    """Between the transactions of a long job. SQLite's other writers do not queue, but look in now and then."""
    time.sleep(0.05)


def refresh(database: Database, derive: Callable[[History], Iterable[dict[str, Any]]]) -> bool:
    """One batch. `derive` gives a patient's rows of `Standing`. True if more may be stale."""
    with database.reading() as session:
        if session.scalar(select(Stale.id).limit(1)) is None:
            return False
    with database.writing() as session:
        take_turn(session)
        marks = session.execute(select(Stale.id, Stale.study_id, Stale.alias_id).order_by(Stale.id).limit(_BATCH)).all()
        exams, aliases = {mark.study_id for mark in marks} - {None}, {mark.alias_id for mark in marks} - {None}
        patients = set(session.scalars(select(Alias.patient).where(Alias.id.in_(aliases))))
        patients.update(session.scalars(select(Alias.patient).join(Study, OF_ALIAS).where(Study.id.in_(exams))))
        exams.update(session.scalars(select(Study.id).join(Alias, OF_ALIAS).where(Alias.patient.in_(patients))))
        rows = [row for history in _histories(session, patients, exams) for row in derive(history)]
        session.execute(delete(Standing).where(Standing.study_id.in_(exams)))
        if rows:
            session.connection().execute(insert(Standing), rows)
        # By their numbers: a mark that was committed meanwhile may have a lower one.
        session.execute(delete(Stale).where(Stale.id.in_(mark.id for mark in marks)))
    return len(marks) == _BATCH


def _compared_on() -> ScalarSelect[Any]:
    """The day of the first screen that has the exam's ID under another issuer, or none, and took it as a prior."""
    later = aliased(Study)
    is_namesake = (later.patient_id == Study.patient_id) & (later.issuer != Study.issuer)
    took_it = (Retrieval.study_uid == Study.study_uid) & (Retrieval.state == RetrievalState.FETCHED)
    query = select(func.min(later.day)).join(Retrieval, Retrieval.study_id == later.id)
    return query.where(is_namesake, took_it, later.day > Study.day, later.category.is_not(None)).scalar_subquery()


def _histories(session: Session, patients: Collection[int], exams: Collection[int]) -> list[History]:
    signed, as_signed = aliased(SignedRecord), aliased(Revision)
    latest = select(Revision.findings).where(Revision.study_id == Study.id).order_by(Revision.number.desc()).limit(1)
    query = (
        select(
            Study.id,
            Study.day,
            Study.arrived_at,
            Study.backfill,
            Study.category,
            Study.provisional,
            Alias.patient,
            Scanner.name.label("scanner"),
            signed.id.is_not(None).label("is_signed"),
            func.coalesce(signed.findings, latest.scalar_subquery()).label("findings"),
            as_signed.automatic,
            _compared_on().label("compared_on"),
        )
        .select_from(Study)
        .outerjoin(Alias, OF_ALIAS)
        .outerjoin(Scanner, Scanner.study_id == Study.id)
        .outerjoin(signed, signed.study_id == Study.id)
        .outerjoin(as_signed, as_signed.id == signed.revision_id)
        .where(Study.id.in_(exams), STANDS)
    )
    known: dict[int, History] = defaultdict(History)
    nameless = []
    for exam in session.execute(query):
        if exam.patient is None:
            nameless.append(History(None, [exam]))
        else:
            known[exam.patient].patient = exam.patient
            known[exam.patient].exams.append(exam)
    for patient, entry in session.execute(select(Alias.patient, Entry).join(Entry).where(Alias.patient.in_(patients))):
        known[patient].entries.append(entry)
    return [*known.values(), *nameless]
