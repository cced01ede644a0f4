"""The recall list, a patient's page and the counts behind the figures. The standings must be fresh."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select, true

from storage import lookup, registry
from storage.database import Database
from storage.interventions import find
from storage.programme.entries import of_patient
from storage.programme.standings import BIRTH_DATE, ISSUER, OF_ALIAS, PATIENT_ID, AnyRow
from storage.registry import Person
from storage.tables.exams import Alias, Study
from storage.tables.messages import RegisteredAs
from storage.tables.programme import Entry, EntryKind, Standing

_IS_LAST = Standing.is_last == true()  # in this form, SQLite uses the index
_ORDER = Standing.rank.desc(), Standing.due, Standing.study_id


@dataclass(frozen=True)
class PatientFile:
    """`aliases` is empty for an exam with no patient ID. `exams` has the latest first."""

    person: Person  # as registered now
    birth_dates: Collection[date]
    aliases: Sequence[Alias]
    exams: Sequence[tuple[Study, Standing | None]]
    entries: Sequence[Entry]


def recall(database: Database, due_by: date | None, words: Sequence[str], skip: int, most: int) -> Sequence[AnyRow]:
    """One row a patient, the most suspicious first. Without `due_by`, those whose recall has ended.

    With `words`, every patient who has an exam that matches them all.
    """
    page: Select[Any] = select(Standing.study_id).where(_IS_LAST)
    if words:
        matches = select(Study.id).where(lookup.matching(words))
        theirs = matches.with_only_columns(Alias.patient).select_from(Study).join(Alias, OF_ALIAS)
        page = page.where(Standing.patient.in_(theirs) | (Standing.patient.is_(None) & Standing.study_id.in_(matches)))
    else:
        page = page.where(Standing.due <= due_by if due_by else Standing.due.is_(None))
    page = page.order_by(*_ORDER).offset(skip).limit(most).correlate(None)
    contacts = (
        select(Entry.id)
        .join(Alias)
        .where(Alias.patient == Standing.patient, Entry.day >= Standing.day)
        .where(Entry.kind.in_([EntryKind.CALL, EntryKind.LETTER]))
        .correlate(Standing)
    )
    query = select(
        *Standing.__table__.columns,
        PATIENT_ID,
        ISSUER,
        Study.patient_name,
        BIRTH_DATE,
        contacts.with_only_columns(func.count(Entry.id)).scalar_subquery().label("contacts"),
        contacts.with_only_columns(func.max(Entry.day)).scalar_subquery().label("contacted_on"),
    ).select_from(Standing)
    query = query.join(Study, Study.id == Standing.study_id).outerjoin(RegisteredAs, RegisteredAs.study_id == Study.id)
    with database.reading() as session:
        return session.execute(query.where(Standing.study_id.in_(page)).order_by(*_ORDER)).all()


def recall_counts(database: Database, due_by: Sequence[date | None]) -> list[int]:
    """How many rows `recall` has for each."""
    counts = (_count(Standing.due <= day if day else Standing.due.is_(None)) for day in due_by)
    with database.reading() as session:
        return list(session.execute(select(*counts).where(_IS_LAST)).one())


def due_dates(database: Database, exams: Collection[int]) -> dict[int, date]:
    """Of those whose follow-up is still to come."""
    query = select(Standing.study_id, Standing.due).where(Standing.study_id.in_(exams), ~Standing.is_unread)
    with database.reading() as session:
        rows = session.execute(query)
        return {exam: due for exam, due in rows if due}


def patient_file(database: Database, exam: int) -> PatientFile:
    """Of that exam's patient. Raises NotAllowed if there is no such exam."""
    with database.reading() as session:
        study = find(session, exam)
        patient = session.scalar(select(Alias.patient).join(Study, OF_ALIAS).where(Study.id == exam))
        exams = select(Study, Standing).outerjoin(Standing, Standing.study_id == Study.id)
        exams = (
            exams.join(Alias, OF_ALIAS).where(Alias.patient == patient) if patient else exams.where(Study.id == exam)
        )
        found = session.execute(exams.order_by(Study.day.desc().nulls_last(), Study.id.desc())).all()
        return PatientFile(
            registry.person_of(session, study),
            {birth for one, _ in found if (birth := registry.person_of(session, one).birth_date)},
            session.scalars(select(Alias).where(Alias.patient == patient).order_by(Alias.id)).all(),
            found,
            of_patient(session, patient) if patient else (),
        )


def screen_counts(database: Database, a_year_ago: date, today: date) -> Sequence[AnyRow]:
    """For each kind of screen: how many there are, are a year old, and have had all their time for a follow-up."""
    kind = Standing.month, Standing.category, Standing.is_baseline, Standing.cancer, Standing.adhered
    counts = (
        func.count().label("screens"),
        _count(Standing.day <= a_year_ago).label("year_old"),
        _count(Standing.window_end < today).label("past_window"),
    )
    with database.reading() as session:
        return session.execute(select(*kind, *counts).where(Standing.is_baseline.is_not(None)).group_by(*kind)).all()


def reading_counts(database: Database) -> Sequence[AnyRow]:
    """Signed exams, by month, scanner and how their category was changed."""
    kind = Standing.month, Standing.scanner, Standing.shift
    sums = (
        func.count().label("exams"),
        func.sum(Standing.found).label("found"),
        func.sum(Standing.rejected).label("rejected"),
        func.sum(Standing.added).label("added"),
        func.sum(Standing.accepted).label("accepted"),
    )
    with database.reading() as session:
        return session.execute(select(*kind, *sums).where(Standing.shift.is_not(None)).group_by(*kind)).all()


def _count(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count().filter(condition)
