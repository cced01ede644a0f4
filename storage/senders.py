"""The senders that were turned away, until they are admitted or a person forgets them."""

import time
from collections.abc import Sequence

from sqlalchemy import delete, func, select

from storage.database import Database
from storage.tables.people import RejectedSender

MOST = 100
_NOTED_EVERY_SECONDS = 30


def note(database: Database, calling: str, called: str, address: str) -> None:
    """Both titles are empty for HL7. A sender that tries without a pause costs few writes."""
    same, now = select(RejectedSender).filter_by(calling=calling, called=called, address=address), time.time()
    with database.reading() as session:
        if (known := session.scalar(same)) and abs(now - known.last_at) < _NOTED_EVERY_SECONDS:
            return
    with database.writing() as session:
        if known := session.scalar(same):
            known.last_at = now
            return
        latest = select(RejectedSender.id).order_by(RejectedSender.last_at.desc()).limit(MOST - 1)
        session.execute(delete(RejectedSender).where(RejectedSender.id.not_in(latest)))
        session.add(RejectedSender(calling=calling, called=called, address=address, first_at=now, last_at=now))


def rejected(database: Database) -> Sequence[RejectedSender]:
    """The latest first."""
    with database.reading() as session:
        return session.scalars(select(RejectedSender).order_by(RejectedSender.last_at.desc())).all()


def count(database: Database) -> int:
    with database.reading() as session:
        return session.scalar(select(func.count(RejectedSender.id))) or 0


def forget(database: Database, number: int) -> bool:
    """False if it is not on the list."""
    with database.writing() as session:
        if known := session.get(RejectedSender, number) if 0 < number < 2**31 else None:
            session.delete(known)
        return known is not None
