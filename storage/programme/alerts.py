"""The webhook's queue. An alert is raised while its cause holds, and dropped if that ends before it is sent."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from sqlalchemy import ColumnElement, delete, exists, func, select, true, update
from sqlalchemy.orm import Session, aliased

from storage import clock
from storage.database import Database, record
from storage.tables.exams import Alias, Study
from storage.tables.programme import Alert, AlertKind, Standing
from storage.turns import take_turn

_CLAIM_SECONDS = 60
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2, 600
_MOST_RAISED = 200


@dataclass(frozen=True)
class Causes:
    """What calls for an alert today."""

    today: date
    grace_days: int
    very_suspicious: Sequence[str]  # categories
    only_signed: bool

    def of(self, kind: str) -> ColumnElement[bool]:
        """Backfilled exams tell of the past, so they count only for what falls due after they came."""
        is_last = Standing.is_last == true()
        if kind == AlertKind.OVERDUE:
            is_news = Standing.backfilled_on.is_(None) | (Standing.due >= Standing.backfilled_on)
            return is_last & (Standing.due < self.today - timedelta(self.grace_days)) & is_news
        very_suspicious = is_last & Standing.category.in_(self.very_suspicious)
        very_suspicious &= Standing.backfilled_on.is_(None) & (Standing.due.is_not(None) | ~Standing.cancer)
        return very_suspicious & Standing.is_signed if self.only_signed else very_suspicious


@dataclass(frozen=True)
class Claimed:
    key: str
    kind: str
    exam: int
    category: str | None
    is_signed: bool
    tries: int


def raise_new(database: Database, causes: Causes) -> None:
    """A patient is overdue anew only if the date has been put off past the last alert."""
    for kind in AlertKind:
        known = (Alert.study_id == Standing.study_id) & (Alert.kind == kind)
        if kind == AlertKind.OVERDUE:
            known &= Alert.raised_on > Standing.due
        unknown = select(Standing.study_id).where(causes.of(kind), ~exists().where(known)).limit(_MOST_RAISED)
        with database.reading() as session:
            exams = session.scalars(unknown).all()
        if not exams:
            continue
        with database.writing() as session:
            take_turn(session)
            for exam in session.scalars(unknown.where(Standing.study_id.in_(exams))).all():
                due_at = None if _was_sent_for_a_copy(session, exam, kind) else 0.0
                session.add(
                    Alert(study_id=exam, kind=kind, key=str(uuid.uuid4()), due_at=due_at, raised_on=causes.today)
                )


def claim(database: Database, causes: Causes) -> Claimed | None:
    """A 4B or 4X goes first. If nothing more is heard of the alert, it is due again in a minute."""
    due = select(Alert).where(Alert.due_at <= clock.now()).order_by(Alert.kind == AlertKind.OVERDUE, Alert.due_at)
    due = due.order_by(Alert.id).limit(1)
    with database.reading() as session:
        if session.scalar(due) is None:
            return None
    with database.writing() as session:
        while alert := session.scalar(due.with_for_update(skip_locked=True)):
            standing = session.scalar(select(Standing).filter_by(study_id=alert.study_id).where(causes.of(alert.kind)))
            if standing:
                alert.tries, alert.due_at = alert.tries + 1, clock.now() + _CLAIM_SECONDS
                return Claimed(
                    alert.key, alert.kind, alert.study_id, standing.category, standing.is_signed, alert.tries
                )
            session.execute(delete(Alert).where(Alert.id == alert.id))
    return None


def finish(database: Database, claimed: Claimed, fault: str | None) -> None:
    """With a fault, it is tried again after a pause that doubles."""
    pause = min(_FIRST_PAUSE_SECONDS * 2 ** min(claimed.tries - 1, 20), _LONGEST_PAUSE_SECONDS)
    with database.writing() as session:
        same = update(Alert).where(Alert.study_id == claimed.exam, Alert.key == claimed.key)
        session.execute(same.values(due_at=clock.now() + pause if fault else None, reason=fault))
        if not fault:
            record(session, claimed.exam, f"The webhook was told: {claimed.kind}.")
        elif claimed.tries == 1:
            record(session, claimed.exam, f"The webhook could not be told, and is tried again. {fault}")


def stuck(database: Database) -> tuple[int, str | None]:
    """How many alerts have failed and wait, and one of their reasons."""
    waiting = select(func.count(Alert.reason), func.max(Alert.reason)).where(Alert.due_at.is_not(None))
    with database.reading() as session:
        count, reason = session.execute(waiting).one()
        return count, reason


def _was_sent_for_a_copy(session: Session, exam: int, kind: str) -> bool:
    """The same patient's study under other UIDs, or under the ID that a merge gave them, is no news."""
    copy = aliased(Study)
    theirs = select(Alias.patient_id).join(Standing, Standing.patient == Alias.patient).where(Standing.study_id == exam)
    same = ((copy.patient_id == Study.patient_id) | copy.patient_id.in_(theirs)) & (copy.replaced_by == Study.id)
    sent = select(Alert.id).select_from(Study).join(copy, same).join(Alert, Alert.study_id == copy.id)
    return session.scalar(sent.where(Study.id == exam, Alert.kind == kind, Alert.due_at.is_(None)).limit(1)) is not None
