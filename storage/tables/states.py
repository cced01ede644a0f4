"""The states that an exam, its review, its priors and its deliveries can be in."""

from enum import StrEnum


class StudyState(StrEnum):
    RECEIVING = "receiving"
    QUEUED = "queued"
    ANALYSING = "analysing"
    AWAITING_PRIOR = "awaiting-prior"
    REPORTED = "reported"
    SKIPPED = "skipped"  # no chest CT, or not one that the site wants analysed
    FAILED = "failed"
    WITHDRAWN = "withdrawn"  # replaced by a corrected study, or rejected by its sender
    DISMISSED = "dismissed"  # by a person


SET_APART = (StudyState.WITHDRAWN, StudyState.DISMISSED)
SETTLED = (StudyState.REPORTED, StudyState.SKIPPED, StudyState.FAILED, *SET_APART)


class ReviewState(StrEnum):
    UNSIGNED = "unsigned"
    DUE = "due"  # unsigned, at a site that signs every exam
    SIGNED = "signed"
    AMENDMENT = "amendment"  # signed, and later knowledge asks for an amendment


class RevisionKind(StrEnum):
    PRELIMINARY = "preliminary"
    SIGNED = "signed"
    PROPOSED = "proposed"  # an amendment for a radiologist to read; it is never delivered


class SearchState(StrEnum):
    PENDING = "pending"
    ANSWERED = "answered"
    UNAVAILABLE = "unavailable"


class RetrievalState(StrEnum):
    FOUND = "found"
    REQUESTED = "requested"
    FETCHED = "fetched"
    FAILED = "failed"  # the archive did not send it, and is asked again
    PASSED_OVER = "passed-over"  # not a chest
    REJECTED = "rejected"


class DeliveryState(StrEnum):
    PENDING = "pending"
    SENT = "sent"
    COMMITTED = "committed"
    PARTIAL = "partial"  # the destination refuses some kinds of result
    FAILED = "failed"
    SUPERSEDED = "superseded"


class Errand(StrEnum):
    """What a delivery is for. Each value follows the destination's name, and is too long to be part of an AE title."""

    CORRECTION = ", as a correction"
    REJECTION_NOTE = ", as a rejection note"
    RESULT = ""


class ReportStatus(StrEnum):
    PRELIMINARY = "preliminary"
    FINAL = "final"
    CORRECTED = "corrected"
    WITHDRAWN = "withdrawn"


class Fate(StrEnum):
    """Of a message."""

    UNSENT = "unsent"  # or turned away
    IN_DOUBT = "in-doubt"
    ACCEPTED = "accepted"
