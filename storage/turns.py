"""How jobs that change a patient's records take turns: HL7 messages, entries, recall and alerts."""

import time

from sqlalchemy import func, select
from sqlalchemy.orm import Session

_LOCK = 0x1DC8


def take_turn(session: Session) -> None:
    """Until the transaction ends. SQLite has one writer anyway."""
    if session.get_bind().dialect.name == "postgresql":
        session.execute(select(func.pg_advisory_xact_lock(_LOCK)))


def make_way() -> None:
    """Between the transactions of a long job. SQLite's other writers do not queue, but look in now and then."""
    time.sleep(0.05)
