"""Orders for a screen. Each has a search for its patient's priors, and then an analysis of each that was fetched."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import Select, select, update
from sqlalchemy.orm import Session

from storage import clock, patients
from storage.database import Database, record
from storage.leases import LEASE_SECONDS, locked
from storage.patients import PatientId
from storage.registry import Person
from storage.searches import RETRY_FOR_SECONDS, backoff
from storage.tables.exams import Alias, Study
from storage.tables.messages import Order

_MOST_TRIES = 3


class OrderId(int):
    """Stands in the place of an exam's number, where it is an order that asks for an analysis or a kept copy."""


@dataclass(frozen=True)
class Placed:
    number: str
    accession: str
    study_uid: str
    day: date


@dataclass(frozen=True)
class ClaimedOrder:
    order: Order
    aliases: list[PatientId]  # the order's own comes first


def exists(session: Session, asker: int) -> bool:
    """Locks the exam or the order."""
    if isinstance(asker, OrderId):
        return session.get(Order, int(asker), with_for_update=True) is not None
    return locked(session, asker) is not None


def place(session: Session, alias: Alias, person: Person, placed: Placed, actor: str) -> None:
    """A new order, or a change to one. An order whose exam is here already needs nothing."""
    arrived = select(Study.id).filter_by(patient_id=alias.patient_id, accession=placed.accession)
    if placed.accession and session.scalar(arrived.limit(1)):
        return
    order = _find(session, alias, placed.number) or Order(alias_id=alias.id, number=placed.number, round=0)
    order.accession, order.study_uid, order.day = placed.accession, placed.study_uid, placed.day
    order.birth_date, order.sex = person.birth_date, person.sex
    _restart(order)
    session.add(order)
    session.flush()
    record(session, None, f"Order {order.id} is for a screen, and its priors are sought.", actor)


def cancel(session: Session, who: PatientId, number: str, actor: str) -> bool:
    """False if there is no such order."""
    for alias in session.scalars(select(Alias).filter_by(patient_id=who.patient_id)).all():
        if who.may_be(PatientId(alias.patient_id, alias.issuer)) and (order := _find(session, alias, number)):
            order.round, order.search_due_at, order.analysis_due_at = order.round + 1, None, None
            order.day, order.waiting = date.min, []
            record(session, None, f"Order {order.id} was cancelled.", actor)
            return True
    return False


def search_again(session: Session, patient: int) -> None:
    """For the scans still to come of a patient who has gained an ID."""
    for order in session.scalars(_of_patient(patient).where(Order.day >= date.today())).all():
        _restart(order)


def claim_search(database: Database) -> ClaimedOrder | None:
    due = select(Order).where(Order.search_due_at <= clock.now()).order_by(Order.search_due_at, Order.id).limit(1)
    with database.writing() as session:
        if (order := session.scalar(due.with_for_update(skip_locked=True))) is None:
            return None
        order.search_due_at = clock.now() + LEASE_SECONDS
        return _claimed(session, order)


def renew(database: Database, running: Collection[int]) -> None:
    with database.writing() as session:
        held = Order.id.in_(running) & Order.search_due_at.between(clock.now(), clock.now() + LEASE_SECONDS)
        session.execute(update(Order).where(held).values(search_due_at=clock.now() + LEASE_SECONDS))


def note_request(database: Database, claimed: Order, study_uid: str) -> bool:
    """False if the order has been changed, cancelled or purged."""
    with database.writing() as session:
        if order := _unchanged(session, claimed):
            order.requested = sorted({*order.requested, study_uid})
        return order is not None


def finish_search(database: Database, claimed: Order, fetched: Sequence[dict[str, Any]], fault: str | None) -> None:
    with database.writing() as session:
        if (order := _unchanged(session, claimed)) is None:
            return
        order.waiting = [*order.waiting, *(series for series in fetched if series not in order.waiting)]
        if order.waiting and order.analysis_due_at is None:
            order.analysis_due_at = 0.0
        waited = clock.now() - order.placed_at
        order.search_due_at = clock.now() + backoff(waited) if fault and waited < RETRY_FOR_SECONDS else None
        if fetched or order.search_due_at is None:  # not each retry
            record(session, None, f"Order {order.id}: {len(fetched)} prior(s) fetched. {fault or ''}".strip())


def is_search_due(database: Database) -> bool:
    with database.reading() as session:
        return session.scalar(select(Order.id).where(Order.search_due_at <= clock.now()).limit(1)) is not None


def waiting(database: Database) -> set[tuple[int, int, float]]:
    """As `leases.waiting`, for the order that a worker would take next. Its number is negated, to be no exam's."""
    with database.reading() as session:
        order = session.scalar(_analysable())
        return {(-order.id, len(order.waiting), order.analysis_due_at or 0.0)} if order else set()


def claim_analysis(database: Database, seconds: float) -> ClaimedOrder | None:
    """For the first of its `waiting`. If the worker dies, that is due again after `seconds`."""
    with database.writing() as session:
        while order := session.scalar(_analysable().with_for_update(skip_locked=True)):
            if order.tries < _MOST_TRIES:
                order.tries, order.analysis_due_at = order.tries + 1, clock.now() + seconds
                return _claimed(session, order)
            _move_on(session, order, "a prior could not be analysed.")
        return None


def finish_analysis(database: Database, claimed: Order, outcome: str) -> None:
    with database.writing() as session:
        if (order := session.get(Order, claimed.id, with_for_update=True)) and order.waiting[:1] == claimed.waiting[:1]:
            _move_on(session, order, outcome)


def resume(database: Database) -> None:
    """At the start of a node that shares nothing, whatever was held or backing off is due."""
    with database.writing() as session:
        for due_at in (Order.search_due_at, Order.analysis_due_at):
            session.execute(update(Order).where(due_at > 0).values({due_at: 0.0}))


def requested_studies(session: Session, whom: Collection[PatientId]) -> set[str]:
    aliases = [alias.id for who in whom if (alias := patients.find(session, who))]
    return set[str]().union(*session.scalars(select(Order.requested).where(Order.alias_id.in_(aliases))))


def _of_patient(patient: int) -> Select[Any]:
    return select(Order).join(Alias).where(Alias.patient == patient).with_for_update(of=Order)


def _find(session: Session, alias: Alias, number: str) -> Order | None:
    order: Order | None = session.scalar(_of_patient(alias.patient).where(Order.number == number).limit(1))
    return order


def _restart(order: Order) -> None:
    order.round, order.placed_at, order.search_due_at = order.round + 1, clock.now(), 0.0


def _analysable() -> Select[Any]:
    return select(Order).where(Order.analysis_due_at <= clock.now()).order_by(Order.day, Order.id).limit(1)


def _claimed(session: Session, order: Order) -> ClaimedOrder:
    alias = session.get_one(Alias, order.alias_id)
    return ClaimedOrder(order, patients.aliases(session, PatientId(alias.patient_id, alias.issuer)))


def _unchanged(session: Session, claimed: Order) -> Order | None:
    order = session.get(Order, claimed.id, with_for_update=True)
    return order if order and order.round == claimed.round else None


def _move_on(session: Session, order: Order, outcome: str) -> None:
    order.waiting, order.tries = order.waiting[1:], 0
    order.analysis_due_at = 0.0 if order.waiting else None
    record(session, None, f"Order {order.id}: {outcome}")
