"""Each revision's way to each destination."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Exists, Select, exists, select, update
from sqlalchemy.orm import Session, aliased

from storage import clock, owed
from storage.database import Database, record
from storage.leases import LEASE_SECONDS, locked
from storage.lifecycle import DeliveryEvent, advance_delivery
from storage.searches import RETRY_FOR_SECONDS, backoff
from storage.tables.exams import Delivery, Revision, Study
from storage.tables.states import SET_APART, SETTLED, DeliveryState, Errand, SearchState

_REFUSAL_PAUSES = (2, 6, 18, 54)  # seconds; the refusal after these is taken for the destination's last word


@dataclass(frozen=True)
class ClaimedDelivery:
    id: int
    destination: str
    errand: Errand
    folder: str
    sent: list[str]  # the files that the destination has; the sender adds to it
    uncommitted: int  # how often the destination has refused to commit to them


def due_destinations(database: Database) -> set[str]:
    with database.reading() as session:
        names = session.scalars(_due().with_only_columns(Delivery.destination).distinct())
        return {owed.errand_of(name)[0] for name in names}


def claim(database: Database, destination: str) -> ClaimedDelivery | None:
    with database.writing() as session:
        names = [destination + errand for errand in Errand]
        query = _due().where(Delivery.destination.in_(names)).order_by(Delivery.due_at, Delivery.id).limit(1)
        delivery = session.scalar(query.with_for_update(of=Delivery, skip_locked=True))
        if delivery is None:
            return None
        delivery.due_at, delivery.started_at = clock.now() + LEASE_SECONDS, delivery.started_at or clock.now()
        uncommitted = delivery.refusals if delivery.transaction_uid else 0
        errand = owed.errand_of(delivery.destination)[1]
        return ClaimedDelivery(
            delivery.id, destination, errand, delivery.revision.folder, list(delivery.sent), uncommitted
        )


def renew(database: Database, running: Collection[int]) -> None:
    with database.writing() as session:
        session.execute(update(Delivery).where(Delivery.id.in_(running)).values(due_at=clock.now() + LEASE_SECONDS))


def is_wanted(database: Database, claimed: ClaimedDelivery) -> bool:
    with database.reading() as session:
        return session.scalar(select(Delivery.state).where(Delivery.id == claimed.id)) == DeliveryState.PENDING


def defer_to_search(database: Database, claimed: ClaimedDelivery) -> bool:
    """Call it once a destination answers. After an outage, a report that lacks its prior waits for one more search."""
    with pending(database, claimed) as (_, delivery):
        if delivery is None or not delivery.attempts or delivery.searched:
            return False
        study = delivery.revision.study
        if study.search != SearchState.UNAVAILABLE or study.search_due_at is None:
            return False
        # A round that is under way may have begun during the outage, so it does not count.
        study.search_due_at, study.search_round = 0.0, study.search_round + 1
        delivery.searched, delivery.awaits_search, delivery.due_at = True, True, 0.0
        return True


def finish(
    database: Database,
    claimed: ClaimedDelivery,
    event: DeliveryEvent,
    reason: str | None = None,
    transaction_uid: str | None = None,
) -> None:
    with pending(database, claimed) as (session, delivery):
        if delivery:
            delivery.transaction_uid = transaction_uid
            end(session, delivery, event, reason)


def try_later(database: Database, claimed: ClaimedDelivery, reason: str, *, refused: bool = False) -> None:
    """A destination that is away is tried for a week. One that answers, and refuses, is soon believed."""
    with pending(database, claimed) as (session, delivery):
        if delivery is None:
            return
        waited = clock.now() - delivery.started_at
        if waited > RETRY_FOR_SECONDS or (refused and delivery.refusals >= len(_REFUSAL_PAUSES)):
            end(session, delivery, DeliveryEvent.GIVEN_UP, reason)
            return
        if reason != delivery.reason:
            delivery.reason = reason
            _record(session, delivery)
        delivery.due_at = clock.now() + (_REFUSAL_PAUSES[delivery.refusals] if refused else backoff(waited))
        delivery.attempts, delivery.searched = delivery.attempts + 1, False
        if refused:
            delivery.refusals, delivery.transaction_uid = delivery.refusals + 1, None


def note_commitment(database: Database, transaction_uid: str, *, safe: bool) -> None:
    """What the destination did not keep is looked into, if it is still the current result."""
    with database.writing() as session:
        delivery = session.scalar(select(Delivery).where(Delivery.transaction_uid == transaction_uid).with_for_update())
        if delivery is None or delivery.state != DeliveryState.SENT:
            return
        revision = delivery.revision
        outcome = "committed to keeping" if safe else "did not commit to keeping"
        record(session, revision.study_id, f"{delivery.destination} {outcome} revision {revision.number}.")
        if safe:
            advance_delivery(delivery, DeliveryEvent.COMMITTED)
        elif revision is revision.study.result and revision.study.state not in SET_APART:
            advance_delivery(delivery, DeliveryEvent.NOT_COMMITTED, "The destination did not commit to the results.")
            delivery.sent, delivery.refusals = [], delivery.refusals + 1


def _due() -> Select[Any]:
    """Nothing is sent of an exam that is being revised, nor of a signed revision until its files are made.

    A report waits for the withdrawal of the exam that it corrects, which a receiver may file in the same place.
    """
    due = (Delivery.state == DeliveryState.PENDING) & (Delivery.due_at <= clock.now())
    is_free = ~Delivery.awaits_search | Study.search_due_at.is_(None)
    return (
        select(Delivery)
        .join(Revision)
        .join(Study)
        .where(due, is_free, Revision.files_due_at.is_(None), Study.state.in_(SETTLED), ~_is_behind())
    )


@cache
def _is_behind() -> Exists:
    withdrawal, withdrawn, other = aliased(Delivery), aliased(Revision), aliased(Study)
    return exists().where(
        withdrawal.state == DeliveryState.PENDING,
        withdrawal.destination == Delivery.destination + Errand.CORRECTION.value,
        withdrawn.id == withdrawal.revision_id,
        other.id == withdrawn.study_id,
        other.state.in_(SET_APART),
        (other.study_uid == Study.study_uid) | ((other.accession == Study.accession) & (Study.accession != "")),
    )


@contextmanager
def pending(database: Database, claimed: ClaimedDelivery) -> Iterator[tuple[Session, Delivery | None]]:
    """A transaction that holds the exam. It gives the delivery only if that is still to be made."""
    with database.writing() as session:
        if study_id := session.scalar(select(Revision.study_id).join(Delivery).where(Delivery.id == claimed.id)):
            locked(session, study_id)  # first, as everywhere, so that no two transactions wait for each other
        delivery = session.get(Delivery, claimed.id, with_for_update=True)
        # A deleted row's number is reused, but no folder's name is.
        same = DeliveryState.PENDING, claimed.folder, claimed.destination + claimed.errand
        if delivery and (delivery.state, delivery.revision.folder, delivery.destination) == same:
            delivery.sent = list(claimed.sent)
            yield session, delivery
        else:
            yield session, None


def end(session: Session, delivery: Delivery, event: DeliveryEvent, reason: str | None) -> None:
    advance_delivery(delivery, event, reason)
    _record(session, delivery)
    if event != DeliveryEvent.GIVEN_UP:
        owed.review(session, delivery.revision.study)


def _record(session: Session, delivery: Delivery) -> None:
    what = f"Revision {delivery.revision.number} to {delivery.destination}: {delivery.state}. {delivery.reason or ''}"
    record(session, delivery.revision.study_id, what.strip())
