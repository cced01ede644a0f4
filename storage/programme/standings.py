"""Keep each exam's standing derived from its patient's exams and entries. The rules are the caller's."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Row, ScalarSelect, delete, exists, func, insert, select
from sqlalchemy.orm import Session, aliased

from storage.database import Database
from storage.tables.exams import Alias, Retrieval, Revision, SignedRecord, Study
from storage.tables.messages import RegisteredAs
from storage.tables.programme import Entry, Scanner, Stale, Standing
from storage.tables.states import SET_APART, RetrievalState, StudyState
from storage.turns import take_turn

AnyRow = Row[*tuple[Any, ...]]
OF_ALIAS = (Alias.patient_id == Study.patient_id) & (Alias.issuer == Study.issuer)
# As the patient administration has them now, in a query with an outer join to `RegisteredAs`.
PATIENT_ID, ISSUER, BIRTH_DATE = (
    func.coalesce(getattr(RegisteredAs, name), getattr(Study, name)).label(name)
    for name in ("patient_id", "issuer", "birth_date")
)
# It has a result. One that is being assessed again keeps it meanwhile.
STANDS = Study.state.not_in([StudyState.SKIPPED, StudyState.FAILED, *SET_APART]) & (
    Study.series_uid.is_not(None) | Study.category.is_not(None) | Study.signed.has()
)
_BATCH = 250  # so that no other writer waits long


@dataclass
class History:
    """One patient's exams that stand or are unread, and entries. An exam with no patient ID is a patient by itself."""

    patient: int | None = None
    exams: list[AnyRow] = field(default_factory=list)
    entries: list[Entry] = field(default_factory=list)


def refresh(database: Database, derive: Callable[[History], Iterable[dict[str, Any]]]) -> bool:
    """One batch. `derive` gives a patient's rows of `Standing`. True if more may be stale."""
    if not is_stale(database):
        return False
    with database.writing() as session:
        take_turn(session)
        marks = session.execute(select(Stale.id, Stale.study_id, Stale.alias_id).order_by(Stale.id).limit(_BATCH)).all()
        exams, aliases = {mark.study_id for mark in marks} - {None}, {mark.alias_id for mark in marks} - {None}
        patients, exams = _whole_patients(session, exams, aliases)
        rows = [row for history in _histories(session, patients, exams) for row in derive(history)]
        session.execute(delete(Standing).where(Standing.study_id.in_(exams)))
        if rows:
            session.connection().execute(insert(Standing), rows)
        # By their numbers: a mark that was committed meanwhile may have a lower one.
        session.execute(delete(Stale).where(Stale.id.in_(mark.id for mark in marks)))
    return len(marks) == _BATCH


def is_stale(database: Database) -> bool:
    with database.reading() as session:
        return session.scalar(select(Stale.id).limit(1)) is not None


def histories(database: Database, exams: Collection[int]) -> list[History]:
    """Of those exams' patients. It only reads, and so waits for nobody."""
    with database.reading() as session:
        return _histories(session, *_whole_patients(session, exams, ()))


def _whole_patients(session: Session, exams: Collection[int], aliases: Collection[int]) -> tuple[set[int], set[int]]:
    """Their patients, and all the exams of those."""
    patients = set(session.scalars(select(Alias.patient).where(Alias.id.in_(aliases))))
    patients.update(session.scalars(select(Alias.patient).join(Study, OF_ALIAS).where(Study.id.in_(exams))))
    theirs = session.scalars(select(Study.id).join(Alias, OF_ALIAS).where(Alias.patient.in_(patients)))
    return patients, {*exams, *theirs}


def _is_unread() -> ColumnElement[bool]:
    """It was refused, or has failed. A few stray images of a study that was read under another patient do not count."""
    other = aliased(Study)
    was_read = exists().where(
        other.study_uid == Study.study_uid, other.state == StudyState.REPORTED, other.id != Study.id
    )
    has_ended = ((Study.state == StudyState.FAILED) & ~was_read) | Study.reports.any()
    return Study.state.not_in([StudyState.SKIPPED, *SET_APART]) & has_ended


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
            Study.description,
            BIRTH_DATE,
            STANDS.label("stands"),
            Alias.patient,
            Scanner.name.label("scanner"),
            signed.id.is_not(None).label("is_signed"),
            func.coalesce(signed.findings, latest.scalar_subquery()).label("findings"),
            as_signed.automatic,
            _compared_on().label("compared_on"),
        )
        .select_from(Study)
        .outerjoin(Alias, OF_ALIAS)
        .outerjoin(RegisteredAs, RegisteredAs.study_id == Study.id)
        .outerjoin(Scanner, Scanner.study_id == Study.id)
        .outerjoin(signed, signed.study_id == Study.id)
        .outerjoin(as_signed, as_signed.id == signed.revision_id)
        .where(Study.id.in_(exams), STANDS | _is_unread())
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
