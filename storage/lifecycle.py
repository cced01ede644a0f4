"""The states of an exam, of its review and of a delivery. These three tables are their only writers."""

from collections.abc import Mapping
from enum import StrEnum

from storage.errors import NotAllowed
from storage.tables.exams import Delivery, Study
from storage.tables.states import SETTLED, DeliveryState as D, ReviewState as R, StudyState as S


class ExamEvent(StrEnum):
    """Each value completes "it cannot be ..."."""

    IMAGES_CHANGED = "queued"
    MORE_IMAGES = "reopened"
    CLAIMED = "claimed"
    RELEASED = "released"
    PRIOR_AWAITED = "left to await its prior"
    PRIORS_CHANGED = "assessed again"
    REQUESTED = "analysed again"
    REPORTED = "reported"
    SKIPPED = "skipped"
    FAILED = "failed"
    WITHDRAWN = "withdrawn"
    DISMISSED = "dismissed"
    REINSTATED = "reinstated"
    SIGNED = "signed"
    UPHELD = "left with its signed report"


class ReviewEvent(StrEnum):
    REQUIRED = "due for signing"
    SIGNED = "signed"
    QUESTIONED = "due for an amendment"
    CONFIRMED = "confirmed"
    INHERITED = "given its copy's signed report"
    VOIDED = "left unsigned"


class DeliveryEvent(StrEnum):
    STORED = "sent"
    PARTLY_STORED = "partly sent"
    GIVEN_UP = "given up"
    COMMITTED = "committed"
    NOT_COMMITTED = "left uncommitted"
    SUPERSEDED = "superseded"
    RESTARTED = "restarted"
    REVIVED = "revived"


_UNDER_WAY = {S.QUEUED, S.ANALYSING, S.AWAITING_PRIOR}
_ANSWERED = {S.REPORTED, S.SKIPPED, S.FAILED}

# For each event: the states that it may come in, and the state that it leads to.
EXAM_TRANSITIONS: Mapping[ExamEvent, tuple[set[S], S]] = {
    ExamEvent.IMAGES_CHANGED: (set(S), S.QUEUED),
    ExamEvent.MORE_IMAGES: ({S.ANALYSING}, S.RECEIVING),
    ExamEvent.CLAIMED: ({S.QUEUED, S.ANALYSING}, S.ANALYSING),
    ExamEvent.RELEASED: ({S.ANALYSING}, S.QUEUED),
    ExamEvent.PRIOR_AWAITED: ({S.ANALYSING}, S.AWAITING_PRIOR),
    ExamEvent.PRIORS_CHANGED: ({S.ANALYSING, S.AWAITING_PRIOR, S.REPORTED}, S.QUEUED),
    ExamEvent.REQUESTED: (_UNDER_WAY | _ANSWERED, S.QUEUED),
    ExamEvent.REPORTED: ({S.ANALYSING}, S.REPORTED),
    ExamEvent.SKIPPED: ({S.ANALYSING}, S.SKIPPED),
    ExamEvent.FAILED: ({S.RECEIVING, *_UNDER_WAY}, S.FAILED),
    ExamEvent.WITHDRAWN: (set(S) - {S.WITHDRAWN}, S.WITHDRAWN),
    ExamEvent.DISMISSED: (_UNDER_WAY | _ANSWERED, S.DISMISSED),
    ExamEvent.REINSTATED: ({S.WITHDRAWN, S.DISMISSED}, S.QUEUED),
    ExamEvent.SIGNED: ({S.REPORTED}, S.REPORTED),
    ExamEvent.UPHELD: ({S.RECEIVING, *_UNDER_WAY}, S.REPORTED),
}
REVIEW_TRANSITIONS: Mapping[ReviewEvent, tuple[set[R], R]] = {
    ReviewEvent.REQUIRED: ({R.UNSIGNED, R.DUE}, R.DUE),
    ReviewEvent.SIGNED: (set(R), R.SIGNED),
    ReviewEvent.QUESTIONED: ({R.SIGNED, R.AMENDMENT}, R.AMENDMENT),
    ReviewEvent.CONFIRMED: ({R.SIGNED, R.AMENDMENT}, R.SIGNED),
    ReviewEvent.INHERITED: (set(R), R.AMENDMENT),
    ReviewEvent.VOIDED: (set(R), R.UNSIGNED),
}
DELIVERY_TRANSITIONS: Mapping[DeliveryEvent, tuple[set[D], D]] = {
    DeliveryEvent.STORED: ({D.PENDING}, D.SENT),
    DeliveryEvent.PARTLY_STORED: ({D.PENDING}, D.PARTIAL),
    DeliveryEvent.GIVEN_UP: ({D.PENDING}, D.FAILED),
    DeliveryEvent.COMMITTED: ({D.SENT}, D.COMMITTED),
    DeliveryEvent.NOT_COMMITTED: ({D.SENT}, D.PENDING),
    DeliveryEvent.SUPERSEDED: ({D.PENDING, D.FAILED}, D.SUPERSEDED),
    DeliveryEvent.RESTARTED: (set(D) - {D.SUPERSEDED}, D.PENDING),
    DeliveryEvent.REVIVED: ({D.SUPERSEDED}, D.PENDING),
}


def exam_allows(study: Study, event: ExamEvent) -> bool:
    return study.state in EXAM_TRANSITIONS[event][0]


def advance_exam(study: Study, event: ExamEvent, reason: str | None = None) -> None:
    """Raises NotAllowed unless the table has that step. Any step voids the lease."""
    if study.is_signed and event in (ExamEvent.SKIPPED, ExamEvent.FAILED):  # nothing automatic unseats a signature
        event, reason = ExamEvent.UPHELD, f"The signed report stands. {reason or ''}".strip()
    if not exam_allows(study, event):
        raise NotAllowed(f"Exam {study.id} is {study.state}, so it cannot be {event}.")
    study._state, study.lease, study.due_at = EXAM_TRANSITIONS[event][1], None, 0.0
    if event not in (ExamEvent.CLAIMED, ExamEvent.RELEASED):  # these go on with the same try
        study.reason, study.strikes, study.closed_reason = reason, 0, None
    if event == ExamEvent.PRIOR_AWAITED and study.search_due_at is None:  # never wait for a search that is not on
        study.search_due_at = 0.0
    if study.state in SETTLED and study.state != S.REPORTED:
        study.category, study.provisional, study.search_due_at = None, False, None
    elif study.state == S.REPORTED and study.is_signed and study.signed:
        study.category, study.provisional = study.signed.category, False


def advance_review(study: Study, event: ReviewEvent) -> None:
    allowed, after = REVIEW_TRANSITIONS[event]
    if study.review not in allowed:
        raise NotAllowed(f"The review of exam {study.id} is {study.review}, so it cannot be {event}.")
    study._review = after


def delivery_allows(delivery: Delivery, event: DeliveryEvent) -> bool:
    return delivery.state in DELIVERY_TRANSITIONS[event][0]


def advance_delivery(delivery: Delivery, event: DeliveryEvent, reason: str | None = None) -> None:
    if not delivery_allows(delivery, event):
        raise NotAllowed(f"The delivery is {delivery.state}, so it cannot be {event}.")
    delivery._state, delivery.reason, delivery.due_at = DELIVERY_TRANSITIONS[event][1], reason, 0.0
    delivery.closed = False
    if event in (DeliveryEvent.RESTARTED, DeliveryEvent.REVIVED):
        delivery.started_at, delivery.attempts, delivery.refusals, delivery.transaction_uid = 0.0, 0, 0, None
