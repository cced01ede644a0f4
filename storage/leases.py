"""A worker claims an exam under a lease, and commits only while it holds that."""

import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, func, select, update
from sqlalchemy.orm import Session

from storage import clock
from storage.database import Database, record
from storage.lifecycle import ExamEvent, advance_exam
from storage.tables.exams import Delivery, Revision, Study
from storage.tables.states import DeliveryState, SearchState, StudyState

LEASE_SECONDS = 20.0
# An exam that fails or kills its worker gets three tries. A lease that runs out says less about the exam, since
# the whole machine may have gone down.
CRASH_STRIKES, EXPIRY_STRIKES, MOST_STRIKES = 4, 1, 12
_PAUSE_SECONDS = 2
_CLAIMABLE = (StudyState.QUEUED, StudyState.ANALYSING)


class LeaseLost(Exception):
    """The study has changed or gone to another worker, so the work is void."""


@dataclass(frozen=True)
class Lease:
    study_id: int
    token: str


def locked(session: Session, study_id: int) -> Study | None:
    return session.get(Study, study_id, with_for_update=True)


def waiting(database: Database, most: int, passing: Collection[int] = ()) -> set[tuple[int, int, float]]:
    """Of each exam that could be claimed, its number and what tells this turn from its others.

    A signed revision that awaits its files counts as one.
    """
    with database.reading() as session:
        query = _claimable(passing).with_only_columns(Study.id, Study.search_round, Study.due_at).limit(most)
        unfiled = select(Revision.study_id, Revision.number, func.coalesce(Revision.files_due_at, 0.0))
        unfiled = unfiled.where(Revision.files_due_at <= clock.now()).limit(most)
        return {*session.execute(query), *session.execute(unfiled)}


def claim(database: Database, worker: str, passing: Collection[int] = ()) -> Lease | None:
    with database.writing() as session:
        study = session.scalar(_claimable(passing).limit(1).with_for_update(skip_locked=True))
        if study is None:
            return None
        if study.state == StudyState.ANALYSING:
            study.strikes += EXPIRY_STRIKES
        advance_exam(study, ExamEvent.CLAIMED)
        study.due_at = clock.now() + LEASE_SECONDS
        study.lease = token = f"{worker}/{secrets.token_hex(8)}"
        return Lease(study.id, token)


def renew(database: Database, lease: Lease) -> None:
    with database.writing() as session:
        held = (Study.id == lease.study_id) & (Study.lease == lease.token)
        session.execute(update(Study).where(held).values(due_at=clock.now() + LEASE_SECONDS))


@contextmanager
def holding(database: Database, lease: Lease) -> Iterator[tuple[Session, Study]]:
    with database.writing() as session:
        study = locked(session, lease.study_id)
        if study is None or study.lease != lease.token:
            raise LeaseLost
        yield session, study


def release(database: Database, worker: str, fault: str | None = None) -> None:
    """Take back what a worker holds. A fault counts against the exam."""
    with database.writing() as session:
        held = (Study.state == StudyState.ANALYSING) & Study.lease.startswith(f"{worker}/", autoescape=True)
        for study in session.scalars(select(Study).where(held).with_for_update()):
            advance_exam(study, ExamEvent.RELEASED)
            if fault:
                study.strikes, study.reason = study.strikes + CRASH_STRIKES, fault
                study.due_at = clock.now() + _PAUSE_SECONDS
                record(session, study.id, fault)


def resume(database: Database, *, alone: bool) -> None:
    """At a start, whatever was held or backing off is due. Where others may hold a lease, that runs out first."""
    due = clock.now() + (0 if alone else LEASE_SECONDS)
    with database.writing() as session:
        session.execute(update(Study).where(Study.state.in_(_CLAIMABLE), Study.due_at > due).values(due_at=due))
        unanswered = (Study.search != SearchState.ANSWERED) & (Study.search_due_at > due)
        session.execute(update(Study).where(unanswered).values(search_due_at=due))
        pending = (Delivery.state == DeliveryState.PENDING) & (Delivery.due_at > due)
        session.execute(update(Delivery).where(pending).values(due_at=due))
        session.execute(update(Revision).where(Revision.files_due_at > due).values(files_due_at=due))


def _claimable(passing: Collection[int]) -> Select[Any]:
    """Today's exams come before any backfill."""
    due = Study.state.in_(_CLAIMABLE) & (Study.due_at <= clock.now())
    return select(Study).where(due, Study.id.not_in(passing)).order_by(Study.backfill, Study.id)
