"""The messages for HL7 and FHIR destinations: each exam's go out one at a time, in order, and each says all."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from storage import clock, deliveries, owed, patients, registry
from storage.database import Database, record
from storage.deliveries import ClaimedDelivery
from storage.lifecycle import DeliveryEvent, advance_delivery
from storage.patients import PatientId
from storage.registry import Person
from storage.studies import Subject
from storage.tables.exams import Delivery, Study
from storage.tables.messages import Message
from storage.tables.states import SETTLED, DeliveryState, Errand, Fate, ReportStatus, RevisionKind

_HOLD_SECONDS, _PAUSE_SECONDS = 180, 2
_ADDRESS = (*Person.__dataclass_fields__, "accession")


@dataclass(frozen=True)
class Outgoing:
    """A message, with what it is about. The findings are opaque here."""

    message: Message
    key: str  # the exam's
    subject: Subject  # as its images say; the message has the patient and accession number to file it under
    findings: str
    earlier: Sequence[str]  # the findings of the messages that it replaces
    is_refiled: bool  # the last one went under another ID of the same patient
    fate_before: str


def begin(database: Database, claimed: ClaimedDelivery) -> Outgoing | None:
    """The message to send now, which from here on counts as one that may have arrived. None if there is none."""
    with deliveries.pending(database, claimed) as (session, delivery):
        if delivery is None:
            return None
        study = delivery.revision.study
        query = select(Message).filter_by(study_id=study.id, destination=claimed.destination).order_by(Message.id)
        known = session.scalars(query).all()
        if study.state not in SETTLED or any(one.held_until > clock.now() for one in known):
            delivery.due_at = clock.now() + _PAUSE_SECONDS
            return None
        heard = [one for one in known if one.fate != Fate.UNSENT]
        if (message := _next(session, study, claimed, heard)) is None:
            _needless(session, delivery, claimed)
            return None
        if known and known[-1].fate != Fate.ACCEPTED and _substance(known[-1]) == _substance(message):
            message = known[-1]
        session.add(message)
        before, message.fate, message.held_until = message.fate, Fate.IN_DOUBT, clock.now() + _HOLD_SECONDS
        earlier = dict.fromkeys(one.revision for one in heard if one is not message)
        findings = [owed.revision_of(study, number).findings for number in (message.revision, *earlier)]
        last = next((one for one in reversed(heard) if one is not message), message)
        is_refiled = last.patient_id != message.patient_id and last.status != ReportStatus.WITHDRAWN
        return Outgoing(message, study.key, Subject.of(study), findings[0], findings[1:], is_refiled, before)


def accepted(database: Database, claimed: ClaimedDelivery, outgoing: Outgoing) -> None:
    """The delivery ends, unless there is more to say by now."""
    with deliveries.pending(database, claimed) as (session, delivery):
        if (message := _release(session, outgoing, Fate.ACCEPTED)) is None:
            return
        study = session.get_one(Study, message.study_id)
        what = f"Message {message.control_id}, of revision {message.revision} as {message.status}"
        record(session, study.id, f"{what}, was accepted by {message.destination}.")
        if delivery and owed.is_current(session, study, message):
            deliveries.end(session, delivery, DeliveryEvent.STORED, None)
        elif delivery:
            advance_delivery(delivery, DeliveryEvent.RESTARTED)
        if message.status == ReportStatus.WITHDRAWN and message.accession:
            _repeat_others(session, study, message)


def not_accepted(database: Database, outgoing: Outgoing, *, certainly: bool) -> None:
    with database.writing() as session:
        _release(session, outgoing, outgoing.fate_before if certainly else Fate.IN_DOUBT)


def resume(database: Database) -> None:
    """At the start of a node that shares nothing, no message is on its way."""
    with database.writing() as session:
        session.execute(update(Message).where(Message.held_until > 0).values(held_until=0))


def _next(session: Session, study: Study, claimed: ClaimedDelivery, heard: Sequence[Message]) -> Message | None:
    last, delivery = heard[-1] if heard else None, owed.standing(study, claimed.destination)
    if claimed.errand == Errand.CORRECTION and (
        owed.is_left_to_the_result(study, claimed.destination)
        or (last and last.fate == Fate.ACCEPTED and owed.is_current(session, study, last))
    ):
        return None
    is_gone = last is None or (last.status, last.fate) == (ReportStatus.WITHDRAWN, Fate.ACCEPTED)
    if last and not is_gone and (delivery is None or _is_misfiled(session, study, last)):
        return _new(study, claimed, last.revision, ReportStatus.WITHDRAWN, **_address(last))
    if delivery is None:
        return None
    revision, person = delivery.revision, registry.person_of(session, study)
    status = ReportStatus.PRELIMINARY
    if revision.kind == RevisionKind.SIGNED:
        if last and owed.is_current(session, study, last):
            status = ReportStatus(last.status)  # the same again
        elif any(one.status != ReportStatus.PRELIMINARY for one in heard):
            status = ReportStatus.CORRECTED
        else:
            status = ReportStatus.FINAL
    return _new(study, claimed, revision.number, status, **asdict(person), accession=study.accession)


def _is_misfiled(session: Session, study: Study, message: Message) -> bool:
    """Whether it lies under another order, or under a patient who has turned out to be somebody else."""
    theirs = patients.aliases(session, PatientId(study.patient_id, study.issuer))
    is_theirs = any(PatientId(message.patient_id, message.issuer).may_be(who) for who in theirs)
    return message.accession != study.accession or not is_theirs


def _new(study: Study, claimed: ClaimedDelivery, revision: int, status: ReportStatus, **address: object) -> Message:
    return Message(
        study_id=study.id,
        destination=claimed.destination,
        control_id=secrets.token_hex(10).upper(),
        created_at=time.time(),
        revision=revision,
        status=status,
        fate=Fate.UNSENT,
        **address,
    )


def _address(message: Message) -> dict[str, object]:
    return {name: getattr(message, name) for name in _ADDRESS}


def _substance(message: Message) -> tuple[object, ...]:
    return message.revision, message.status, message.patient_id, message.issuer, message.accession


def _needless(session: Session, delivery: Delivery, claimed: ClaimedDelivery) -> None:
    if claimed.errand == Errand.RESULT:
        advance_delivery(delivery, DeliveryEvent.SUPERSEDED)
    else:
        owed.drop(session, delivery)


def _release(session: Session, outgoing: Outgoing, fate: str) -> Message | None:
    if message := session.scalar(select(Message).filter_by(control_id=outgoing.message.control_id)):
        message.fate, message.held_until = fate, 0.0
    return message


def _repeat_others(session: Session, withdrawn: Study, withdrawal: Message) -> None:
    """A receiver that files by accession number has just lost the report of a correction, or of the order's rest."""
    is_akin = (Study.patient_id == withdrawal.patient_id) | (Study.study_uid == withdrawn.study_uid)
    others = select(Study).where(Study.accession == withdrawal.accession, Study.id != withdrawn.id)
    others = others.where(is_akin | (Study.id == withdrawn.replaced_by))
    for study in session.scalars(others.order_by(Study.id).with_for_update()).all():
        delivery = owed.standing(study, withdrawal.destination)
        if delivery and delivery.state == DeliveryState.SENT:
            advance_delivery(delivery, DeliveryEvent.RESTARTED)
