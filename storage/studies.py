"""A study's way from arrival to report. Work is claimed under a lease, and committed only while it is held.

receiving -> queued -> analysing -> reported | skipped | failed
               ^           |
               +-- awaiting-prior
"""

import secrets
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, select, update
from sqlalchemy.orm import Session

from storage.database import Database, record
from storage.spool import Listing
from storage.tables import Delivery, DeliveryState, Revision, SearchState, Study, StudyState

LEASE_SECONDS = 20.0
# An exam that fails or kills its worker gets three tries. A lease that runs out says less about the exam, since
# the whole machine may have gone down.
CRASH_STRIKES, EXPIRY_STRIKES, MOST_STRIKES = 4, 1, 12


class LeaseLost(Exception):
    """The study has changed or gone to another worker, so the work is void."""


@dataclass(frozen=True)
class Lease:
    study_id: int
    token: str


def locked(session: Session, study_id: int) -> Study | None:
    return session.get(Study, study_id, with_for_update=True)


def note_arrival(session: Session, key: str, fields: dict[str, Any]) -> Study:
    study = session.scalar(select(Study).where(Study.key == key).with_for_update())
    if study is None:
        study = Study(key=key, arrived_at=time.time(), search_due_at=0.0, **fields)
        session.add(study)
        session.flush()
        record(session, study.id, "Images are arriving.", study.sender or "node")
    return study


def note_quiet(session: Session, key: str, fields: dict[str, Any], listing: Listing) -> None:
    """Queue the study, unless these are the very images that were queued before."""
    study = note_arrival(session, key, fields)
    returned = study.state == StudyState.WITHDRAWN and listing.last_image_at > study.last_image_at
    study.listed_at, study.last_image_at, study.has_images = listing.at, listing.last_image_at, True
    promoted = study.backfill and "sender" in fields  # routed now, and so to be answered
    if listing.signature == study.signature and not returned and not promoted:
        return
    changed = any(getattr(study, name) != fields[name] for name in ("birth_date", "sex", "day"))
    for name, value in (fields | ({"backfill": False, "deliver": True} if promoted else {})).items():
        setattr(study, name, value)
    if study.signature or changed:
        search_again(session, study)
    study.signature = listing.signature
    enqueue(study)
    record(session, study.id, "The study is quiet, and queued.")


def enqueue(study: Study) -> None:
    study.state, study.due_at, study.lease, study.strikes, study.reason = StudyState.QUEUED, time.time(), None, 0, None


def reopen(study: Study) -> None:
    """More images have come. Their arrival queues the study again."""
    study.state, study.lease, study.signature = StudyState.RECEIVING, None, ""


def search_again(session: Session, study: Study) -> None:
    for retrieval in study.retrievals:
        session.delete(retrieval)
    await_search(study)


def await_search(study: Study) -> None:
    study.search, study.search_due_at, study.search_round = SearchState.PENDING, 0.0, study.search_round + 1


def claimable(passing: Collection[int] = ()) -> Select[Any]:
    """Today's exams come before any backfill."""
    waiting = Study.state.in_([StudyState.QUEUED, StudyState.ANALYSING]) & (Study.due_at <= time.time())
    return select(Study).where(waiting, Study.id.not_in(passing)).order_by(Study.backfill, Study.id)


def claim(database: Database, worker: str, passing: Collection[int] = ()) -> Lease | None:
    with database.writing() as session:
        study = session.scalar(claimable(passing).limit(1).with_for_update(skip_locked=True))
        if study is None:
            return None
        if study.state == StudyState.ANALYSING:
            study.strikes += EXPIRY_STRIKES
        study.state, study.due_at = StudyState.ANALYSING, time.time() + LEASE_SECONDS
        study.lease = token = f"{worker}/{secrets.token_hex(8)}"
        return Lease(study.id, token)


def renew(database: Database, lease: Lease) -> None:
    with database.writing() as session:
        held = (Study.id == lease.study_id) & (Study.lease == lease.token)
        session.execute(update(Study).where(held).values(due_at=time.time() + LEASE_SECONDS))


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
            study.state, study.lease, study.due_at = StudyState.QUEUED, None, time.time() + 2 * bool(fault)
            if fault:
                study.strikes, study.reason = study.strikes + CRASH_STRIKES, fault
                record(session, study.id, fault)


def end_leases(database: Database) -> None:
    """Make whatever is held or backing off due now. If a holder still lives, its work is only done twice."""
    with database.writing() as session:
        now = time.time()
        session.execute(update(Study).where(Study.state == StudyState.ANALYSING).values(due_at=now))
        session.execute(update(Study).where(Study.search_due_at > now).values(search_due_at=now))
        session.execute(update(Delivery).where(Delivery.state == DeliveryState.PENDING).values(due_at=now))


def rivals(session: Session, study: Study) -> Sequence[Study]:
    """The same study under other patients."""
    others = (Study.study_uid == study.study_uid) & (Study.id != study.id) & (Study.state != StudyState.WITHDRAWN)
    return session.scalars(select(Study).where(others)).all()


def settle(session: Session, study: Study, state: StudyState, reason: str | None) -> None:
    study.state, study.reason, study.lease = state, reason, None
    if state != StudyState.REPORTED:
        study.search_due_at, study.category = None, None
        record(session, study.id, f"{state.capitalize()}: {reason}")


def publish(session: Session, study: Study, revision: Revision, destinations: Sequence[str]) -> None:
    """Make a revision the current one. What it replaces is never sent, under this patient or a former one."""
    for other in session.scalars(select(Study).where(Study.study_uid == study.study_uid).with_for_update()):
        for delivery in (delivery for earlier in other.reports for delivery in earlier.deliveries):
            if delivery.state in (DeliveryState.PENDING, DeliveryState.FAILED):
                delivery.state = DeliveryState.SUPERSEDED
        if other is not study and other.last_image_at < study.last_image_at and other.state != StudyState.WITHDRAWN:
            settle(
                session, other, StudyState.WITHDRAWN, f"The study came again under another patient, as exam {study.id}."
            )
    study.reports.append(revision)
    now = time.time()
    revision.deliveries = [Delivery(destination=name, started_at=now, due_at=now) for name in destinations]
    record(session, study.id, f"Revision {revision.number} is ready.")


def revisions_of(session: Session, study_uid: str) -> list[Revision]:
    """Under any patient, oldest first: numbers run on across a correction."""
    return list(
        session.scalars(select(Revision).join(Study).where(Study.study_uid == study_uid).order_by(Revision.number))
    )
