"""What people record of a patient, and the scanner of each exam."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage import history, patients
from storage.database import Database, record
from storage.errors import NotAllowed
from storage.interventions import find
from storage.patients import PatientId
from storage.programme.standings import OF_ALIAS, AnyRow
from storage.tables.exams import Alias, Study
from storage.tables.messages import Registration
from storage.tables.programme import Entry, EntryKind, Scanner
from storage.tables.states import SETTLED
from storage.turns import take_turn

_CURRENT_SECONDS = 30 * 86400
_FEED = "the patient feed"


@dataclass(frozen=True)
class Addition:
    """Entries for one alias. `news` picks from them those that the patient's present entries do not hold."""

    who: PatientId
    news: Callable[[Sequence[Entry]], Sequence[Entry]]


def add(database: Database, exam: int, entry: Entry, actor: str) -> None:
    """Under that exam's alias."""
    with database.writing() as session:
        take_turn(session)
        _change(session, _alias_of(session, exam), added=[entry])
        record(session, exam, f"Recorded an entry of the kind {entry.kind}.", actor)


def add_all(database: Database, additions: Iterable[Addition]) -> int:
    """In one transaction. Gives how many entries were new."""
    count = 0
    with database.writing() as session:
        take_turn(session)
        for addition in additions:
            if (alias := patients.find(session, addition.who)) is None:  # purged meanwhile
                continue
            if news := addition.news(of_patient(session, alias.patient)):
                _change(session, alias, added=news)
                count += len(news)
    return count


def remove(database: Database, exam: int, entry_id: int, actor: str) -> None:
    with database.writing() as session:
        take_turn(session)
        alias = _alias_of(session, exam)
        entry = next((one for one in of_patient(session, alias.patient) if one.id == entry_id), None)
        if entry is None:
            raise NotAllowed("This patient has no such entry.")
        _change(session, alias, removed=entry)
        record(session, exam, f"Removed an entry of the kind {entry.kind}.", actor)


def note_death(session: Session, alias: Alias, day: date | None) -> None:
    """As the patient administration says. Without a day the patient lives, which undoes only its own entry."""
    deaths = [one for one in of_patient(session, alias.patient) if (one.kind, one.value) == (EntryKind.LEFT, "died")]
    if day and not deaths:
        _change(session, alias, added=[Entry(kind=EntryKind.LEFT, value="died", day=day, author=_FEED)])
    for entry in (one for one in deaths if not day and one.author == _FEED):
        _change(session, alias, removed=entry)


def of_patient(session: Session, patient: int) -> Sequence[Entry]:
    """Oldest first."""
    query = select(Entry).join(Alias).where(Alias.patient == patient)
    return session.scalars(query.order_by(Entry.day, Entry.id)).all()


def family_history(database: Database, who: PatientId) -> bool | None:
    """Of lung cancer, as last recorded."""
    with database.reading() as session:
        alias = patients.find(session, who)
        return _family_history(session, alias.patient) if alias else None


def everyone(database: Database) -> Sequence[AnyRow]:
    """Each alias, once for each birth date that its exams or the patient administration give."""
    known = select(Alias.patient_id, Alias.issuer, Alias.patient)
    imaged = known.add_columns(Study.birth_date).outerjoin(Study, OF_ALIAS)
    registered = known.add_columns(Registration.birth_date).join(Registration, Registration.alias_id == Alias.id)
    with database.reading() as session:
        return session.execute(imaged.union(registered)).all()


def note_scanner(session: Session, study_id: int, name: str) -> None:
    scanner = session.scalar(select(Scanner).filter_by(study_id=study_id)) or Scanner(study_id=study_id)
    scanner.name = name
    session.add(scanner)


def _alias_of(session: Session, exam: int) -> Alias:
    study = find(session, exam)
    if (alias := patients.find(session, PatientId(study.patient_id, study.issuer))) is None:
        raise NotAllowed(f"Exam {exam} has no patient ID, so nothing can be recorded. Have it corrected in the PACS.")
    return alias


def _family_history(session: Session, patient: int) -> bool | None:
    said = [entry.value for entry in of_patient(session, patient) if entry.kind == EntryKind.FAMILY_HISTORY]
    return said[-1] == "yes" if said else None


def _change(session: Session, alias: Alias, added: Sequence[Entry] = (), removed: Entry | None = None) -> None:
    bears_on_brock = any(entry and entry.kind == EntryKind.FAMILY_HISTORY for entry in (*added, removed))
    before = bears_on_brock and _family_history(session, alias.patient)
    for entry in added:
        entry.alias_id = alias.id
        session.add(entry)
    if removed:
        session.delete(removed)
    if bears_on_brock and _family_history(session, alias.patient) != before:
        history.assess_again(session, _current_and_unsigned(session, alias.patient))


def _current_and_unsigned(session: Session, patient: int) -> list[Study]:
    """Those under way, on the worklist or of the last month. An import must not put years of exams in the queue."""
    is_recent = Study.has_images | (Study.arrived_at > time.time() - _CURRENT_SECONDS)
    may_change = is_recent & ~Study.backfill & Study.category.is_distinct_from("1")  # a 1 has no Brock score
    theirs = (
        select(Study).join(Alias, OF_ALIAS).where(Alias.patient == patient, Study.state.not_in(SETTLED) | may_change)
    )
    studies = session.scalars(theirs.order_by(Study.id).with_for_update(of=Study))
    return [study for study in studies if not study.is_signed and history.can_be_assessed(session, study)]
