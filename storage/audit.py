"""Search the audit trail. Its lines name exams and no patient, so a patient is found through their exams."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import CompoundSelect, func, or_, select, union
from sqlalchemy.orm import Session

from storage import lookup
from storage.database import Database
from storage.programme.standings import OF_ALIAS
from storage.tables.exams import Alias, Study
from storage.tables.people import Event, User


@dataclass(frozen=True)
class Wanted:
    """`patient` and `person` are as they were typed. Times are by the wall clock."""

    patient: str = ""
    person: str = ""
    exam: int | None = None
    since: float | None = None
    until: float | None = None


def events(database: Database, wanted: Wanted, before: int | None, most: int) -> Sequence[Event]:
    """Newest first."""
    query = select(Event).order_by(Event.id.desc()).limit(most)
    with database.reading() as session:
        if words := lookup.words_of(wanted.patient):
            query = query.where(Event.study_id.in_(_exams_of(session, words)))
        if names := _names(session, wanted.person):
            actor = func.lower(Event.actor)  # a name, and then how and from where in brackets
            query = query.where(or_(actor.in_(names), *(actor.startswith(f"{n} (", autoescape=True) for n in names)))
        if wanted.exam:
            query = query.where(Event.study_id == wanted.exam)
        if wanted.since is not None:
            query = query.where(Event.at >= wanted.since)
        if wanted.until is not None:
            query = query.where(Event.at < wanted.until)
        return session.scalars(query.where(Event.id < before) if before else query).all()


def patients(database: Database, patient: str, most: int) -> Sequence[tuple[str, str]]:
    """The names and IDs that a search by patient takes in."""
    with database.reading() as session:
        theirs = Study.id.in_(_exams_of(session, lookup.words_of(patient)))
        query = select(Study.patient_name, Study.patient_id).where(theirs).distinct()
        return session.execute(query.order_by(Study.patient_name, Study.patient_id).limit(most)).all()


def _exams_of(session: Session, words: Sequence[str]) -> CompoundSelect[int]:
    """Under all their IDs. A whole ID means that patient, and not the others whose IDs contain it."""
    found = select(Study.id).where(lookup.numbered(words))
    if session.scalar(found.limit(1)) is None:
        found = select(Study.id).where(lookup.matching(words))
    whose = found.with_only_columns(Alias.patient).select_from(Study).join(Alias, OF_ALIAS).correlate(None)
    linked = select(Study.id).join(Alias, OF_ALIAS).where(Alias.patient.in_(whose))
    return union(found.correlate(None), linked.correlate(None))


def _names(session: Session, person: str) -> list[str]:
    """A user's own name means that user. Anything else is also looked for in the users' names and full names."""
    if not (typed := person.replace("\0", "").strip().casefold()):
        return []
    users = {
        name: lookup.search_text((), (name, full)) for name, full in session.execute(select(User.name, User.full_name))
    }
    words = [] if typed in users else [word for word in map(lookup.folded, lookup.words_of(typed)) if word]
    return [typed, *(name for name, text in users.items() if words and all(word in text for word in words))]
