"""Who is exported, and under which name and split. Both last, so that exports can be compared and combined."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import select

from storage.database import Database
from storage.programme.standings import OF_ALIAS
from storage.tables.exams import Alias, Study
from storage.tables.programme import Entry, Pseudonym, Standing
from storage.turns import take_turn


@dataclass
class Participant:
    """A patient with a signed exam. There are several `splits` if patients of different ones were merged."""

    name: str = ""
    splits: set[str] = field(default_factory=set)
    standings: list[Standing] = field(default_factory=list)  # of all the exams, oldest first
    entries: list[Entry] = field(default_factory=list)


def participants(database: Database, assign: Callable[[Sequence[Participant]], None]) -> list[Participant]:
    """`assign` gives a split to each that has none. An alias takes its patient's, and keeps it if it is unlinked."""
    signed = select(Standing.patient).where(Standing.is_signed, Standing.patient.is_not(None))
    found: dict[int | None, Participant] = defaultdict(Participant)
    with database.reading() as session:
        theirs = select(Standing).where(Standing.patient.in_(signed), ~Standing.is_unread)
        for standing in session.scalars(theirs.order_by(Standing.day, Standing.study_id)):
            found[standing.patient].standings.append(standing)
        entries = select(Alias.patient, Entry).join(Entry).order_by(Entry.day, Entry.id)
        for patient, entry in session.execute(entries):
            if patient in found:
                found[patient].entries.append(entry)
    with database.writing() as session:
        take_turn(session)
        named = select(Alias.patient, Pseudonym.name, Pseudonym.split).join(Pseudonym).order_by(Pseudonym.id)
        for patient, name, split in session.execute(named):
            if patient in found:
                found[patient].name = found[patient].name or name
                found[patient].splits.add(split)
        assign(list(found.values()))
        unnamed = (
            select(Alias.patient, Alias.id).join(Study, OF_ALIAS).outerjoin(Pseudonym).where(Pseudonym.id.is_(None))
        )
        for patient, alias in session.execute(unnamed.distinct().order_by(Alias.id)).all():
            if (participant := found.get(patient)) and len(participant.splits) == 1:
                name, (split,) = f"p{secrets.token_hex(6)}", participant.splits
                session.add(Pseudonym(alias_id=alias, name=name, split=split))
                participant.name = participant.name or name
    return [participant for participant in found.values() if participant.name]
