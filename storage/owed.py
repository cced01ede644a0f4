"""What each destination should hold of an exam, and the corrections and rejection notes that would make it so.

`review` only queues. What to say is decided when its turn comes, so one that has become needless is dropped.
"""

import json
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session, object_session

from storage import registry
from storage.lifecycle import DeliveryEvent, advance_delivery
from storage.patients import PatientId
from storage.tables.exams import Delivery, Revision, Study
from storage.tables.messages import Filing, Message
from storage.tables.states import (
    SET_APART,
    SETTLED,
    DeliveryState,
    Errand,
    Fate,
    ReportStatus,
    RevisionKind,
    StudyState,
)

_ARRIVED = (DeliveryState.SENT, DeliveryState.COMMITTED, DeliveryState.PARTIAL)


def errand_of(delivery_name: str) -> tuple[str, Errand]:
    """The destination, and what the delivery is for."""
    errand = next(errand for errand in Errand if delivery_name.endswith(errand))
    return delivery_name.removesuffix(errand), errand


def standing(study: Study, destination: str) -> Delivery | None:
    """The delivery of the result that should stand there. None if no result should."""
    result = study.result
    if result is None or (study.state in (StudyState.SKIPPED, *SET_APART) and not _awaits_its_heir(study)):
        return None
    has_lost_its_series = study.state == StudyState.FAILED or study.series_uid is None
    if has_lost_its_series and json.loads(result.findings).get("status") == "analysed":
        return None
    delivery = _delivery(result, destination)
    return delivery if delivery and delivery.state != DeliveryState.SUPERSEDED else None


def heard(session: Session, study: Study) -> Sequence[Message]:
    """The messages that have arrived, or may have, oldest first."""
    query = select(Message).where(Message.study_id == study.id, Message.fate != Fate.UNSENT)
    return session.scalars(query.order_by(Message.id)).all()


def is_current(session: Session, study: Study, message: Message) -> bool:
    """Whether it says what its destination should hold. A new name alone is the patient administration's to pass on."""
    delivery = standing(study, message.destination)
    if delivery is None or message.status == ReportStatus.WITHDRAWN:
        return delivery is None and message.status == ReportStatus.WITHDRAWN
    said = message.revision, PatientId(message.patient_id, message.issuer), message.accession
    return said == (delivery.revision.number, registry.person_of(session, study).who, study.accession)


def is_obsolete(study: Study, filing: Filing) -> bool:
    """A superseded result stays until its replacement is there."""
    delivery = standing(study, filing.destination)
    return delivery is None or (delivery.revision_id != filing.revision_id and delivery.state in _ARRIVED)


def is_left_to_the_result(study: Study, destination: str) -> bool:
    """Whether the result's own delivery is still to come, and makes a correction needless."""
    delivery = standing(study, destination)
    return delivery is not None and delivery.state not in _ARRIVED


def review(session: Session, study: Study) -> None:
    """Call it whenever an exam's result, state or patient may have changed."""
    _review(session, study)
    if study.signed or study.state in SET_APART:
        for replaced in session.scalars(select(Study).filter_by(accession=study.accession, replaced_by=study.id)).all():
            _review(session, replaced)


def _review(session: Session, study: Study) -> None:
    for destination, last in {message.destination: message for message in heard(session, study)}.items():
        is_known = last.fate == Fate.ACCEPTED and is_current(session, study, last)
        if not is_known and not is_left_to_the_result(study, destination):
            _queue(revision_of(study, last.revision), destination + Errand.CORRECTION)
    filed = select(Filing, Revision).join(Revision).where(Revision.study_id == study.id)
    for filing, revision in session.execute(filed).all():
        name = filing.destination + Errand.REJECTION_NOTE
        note, delivery = _delivery(revision, name), standing(study, filing.destination)
        if is_obsolete(study, filing):
            if note is None:
                _queue(revision, name)
        elif filing.rejected and study.state in SETTLED and delivery and delivery.revision is revision:  # reinstated
            if note:
                drop(session, note)
            if delivery.state != DeliveryState.PENDING:
                advance_delivery(delivery, DeliveryEvent.RESTARTED)


def revision_of(study: Study, number: int) -> Revision:
    return next(revision for revision in study.reports if revision.number == number)


def drop(session: Session, delivery: Delivery) -> None:
    revision = delivery.revision
    session.delete(delivery)
    session.flush()
    session.expire(revision, ["deliveries"])


def unfinished(study: Study) -> list[Delivery]:
    """Its corrections and rejection notes that wait, or have failed."""
    return [
        delivery
        for revision in study.reports
        for delivery in revision.deliveries
        if errand_of(delivery.destination)[1] != Errand.RESULT and delivery.state not in _ARRIVED
    ]


def restart(study: Study) -> list[str]:
    """Gives the names of those that were unfinished."""
    waiting = unfinished(study)
    for delivery in waiting:
        advance_delivery(delivery, DeliveryEvent.RESTARTED)
    return [delivery.destination for delivery in waiting]


def _awaits_its_heir(study: Study) -> bool:
    """A signed report stands while the same patient's copy, which has taken it over, waits to be signed."""
    session = object_session(study)
    heir = session.get(Study, study.replaced_by) if session and study.replaced_by else None
    if not (heir and heir.signed and study.signed) or heir.state in SET_APART or heir.accession != study.accession:
        return False
    is_signed_anew = heir.signed.revision_id or any(one.kind == RevisionKind.SIGNED for one in heir.reports[-1:])
    return heir.signed.findings == study.signed.findings and not is_signed_anew


def _delivery(revision: Revision, name: str) -> Delivery | None:
    return next((delivery for delivery in revision.deliveries if delivery.destination == name), None)


def _queue(revision: Revision, name: str) -> None:
    if (delivery := _delivery(revision, name)) is None:
        revision.deliveries.append(Delivery(destination=name))
    elif delivery.state != DeliveryState.PENDING:
        advance_delivery(delivery, DeliveryEvent.RESTARTED)
