"""Patients, their exams, and what is made of each."""

from datetime import date
from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint, text
from sqlalchemy.ext.hybrid import hybrid_property
from sqlalchemy.orm import Mapped, mapped_column, relationship

from storage.tables.base import Base, belongs_to
from storage.tables.states import (
    DeliveryState,
    RetrievalState,
    ReviewState,
    RevisionKind,
    SearchState,
    StudyState,
)

OWN_RANK = -1
_HAS_REASON = text("reason IS NOT NULL")


class Patient(Base):
    """A person. Merges join aliases into one patient, and undoing them parts the aliases again."""

    __tablename__ = "patients"

    id: Mapped[int] = mapped_column(primary_key=True)


class Alias(Base):
    """A patient ID with its issuer, which is empty where the images name none."""

    __tablename__ = "aliases"
    __table_args__ = (UniqueConstraint("patient_id", "issuer"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    patient: Mapped[int] = belongs_to("patients")
    patient_id: Mapped[str]
    issuer: Mapped[str]


class Merge(Base):
    """The word of a person, or of a sender, that two aliases are one patient's."""

    __tablename__ = "merges"

    id: Mapped[int] = mapped_column(primary_key=True)
    alias_id: Mapped[int] = belongs_to("aliases")
    other_id: Mapped[int] = belongs_to("aliases")


class Study(Base):
    """One routed study of one patient."""

    __tablename__ = "studies"
    __table_args__ = (
        Index(None, "state", "due_at"),
        Index(None, "state", sqlite_where=_HAS_REASON, postgresql_where=_HAS_REASON),
        Index(None, "search", "state"),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    study_uid: Mapped[str] = mapped_column(index=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str] = mapped_column(default="")
    patient_name: Mapped[str] = mapped_column(default="")
    birth_date: Mapped[date | None]
    sex: Mapped[str | None]
    accession: Mapped[str] = mapped_column(default="", index=True)
    description: Mapped[str] = mapped_column(default="")
    search_text: Mapped[str] = mapped_column(default="")  # as `lookup` makes it
    day: Mapped[date | None]
    sender: Mapped[str] = mapped_column(default="")
    arrived_at: Mapped[float] = mapped_column(default=0.0)  # by the wall clock
    signature: Mapped[str] = mapped_column(default="")  # of the images that were last queued
    folder_stamp: Mapped[float] = mapped_column(default=0.0)  # their folder's time then, to be compared for equality
    outdated: Mapped[list[str]] = mapped_column(default=list)  # digests of what a correction has replaced
    listed_at: Mapped[float] = mapped_column(default=0.0)
    last_image_at: Mapped[float] = mapped_column(default=0.0)
    has_images: Mapped[bool] = mapped_column(default=True)
    pruned: Mapped[bool] = mapped_column(default=False)  # images were deleted once, so those here may be only some
    backfill: Mapped[bool] = mapped_column(default=False)
    deliver: Mapped[bool] = mapped_column(default=True)  # otherwise its results are held back

    _state: Mapped[str] = mapped_column("state", default=StudyState.RECEIVING)
    reason: Mapped[str | None]
    closed_reason: Mapped[str | None]  # the reason as it was when a person closed it, or empty if there was none
    due_at: Mapped[float] = mapped_column(default=0.0)  # when it may be claimed; under a lease, when that ends
    lease: Mapped[str | None]
    strikes: Mapped[int] = mapped_column(default=0)
    series_uid: Mapped[str | None]
    category: Mapped[str | None]
    provisional: Mapped[bool] = mapped_column(default=False)
    fingerprint: Mapped[str | None] = mapped_column(index=True)  # of the voxels that were reported
    replaced_by: Mapped[int | None]  # the exam that corrects this one
    series: Mapped[list[dict[str, Any]]] = mapped_column(default=list)  # for a person to choose from
    chosen_series: Mapped[str | None]
    chosen_priors: Mapped[list[str]] = mapped_column(default=list)  # study UIDs, as are the excluded
    excluded_priors: Mapped[list[str]] = mapped_column(default=list)

    _review: Mapped[str] = mapped_column("review", default=ReviewState.UNSIGNED, index=True)
    urgency: Mapped[int] = mapped_column(default=5)  # higher is read sooner; without findings, an exam is in doubt

    search: Mapped[str] = mapped_column(default=SearchState.PENDING)
    search_reason: Mapped[str | None]
    search_due_at: Mapped[float | None] = mapped_column(index=True)
    search_since: Mapped[float] = mapped_column(default=0.0)  # its first round since it was last restarted
    search_round: Mapped[int] = mapped_column(default=0)  # moves on whenever what is known of the priors may change
    answered: Mapped[bool] = mapped_column(default=False)  # every archive has answered once for this patient
    wants_oldest: Mapped[bool] = mapped_column(default=False)

    retrievals: Mapped[list[Retrieval]] = relationship(
        order_by="Retrieval.id", cascade="all, delete-orphan", passive_deletes=True
    )
    reports: Mapped[list[Revision]] = relationship(
        order_by="Revision.number", back_populates="study", cascade="all", passive_deletes=True
    )
    signed: Mapped[SignedRecord | None] = relationship(cascade="all, delete-orphan", passive_deletes=True)

    @hybrid_property
    def state(self) -> str:
        """Only `lifecycle` writes it."""
        return self._state

    @hybrid_property
    def review(self) -> str:
        """Only `lifecycle` writes it."""
        return self._review

    @property
    def is_signed(self) -> bool:
        return self.review in (ReviewState.SIGNED, ReviewState.AMENDMENT)

    @property
    def result(self) -> Revision | None:
        """The revision that the destinations should have."""
        if self.is_signed and self.signed:
            return next((one for one in self.reports if one.id == self.signed.revision_id), None)
        return next((one for one in reversed(self.reports) if one.kind != RevisionKind.PROPOSED), None)

    @property
    def to_read(self) -> Revision | None:
        """The revision that a radiologist sees, and may sign: the result, or the amendment that is proposed to it."""
        last = self.reports[-1] if self.reports else None
        if self.review == ReviewState.AMENDMENT and last and last.kind == RevisionKind.PROPOSED:
            return last
        return self.result


class Retrieval(Base):
    """An earlier series that may serve as a study's prior. Within an earlier study, a lower rank is tried first."""

    __tablename__ = "retrievals"
    __table_args__ = (UniqueConstraint("study_id", "series_uid"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = belongs_to("studies")
    archive: Mapped[str]  # empty if only the node's own history knows it
    own_issuer: Mapped[str] = mapped_column(default="")
    study_uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str]
    day: Mapped[date]
    rank: Mapped[int] = mapped_column(default=0)  # OWN_RANK for the series that the node's own history holds
    instances: Mapped[int] = mapped_column(default=0)  # as C-FIND counted them; 0 if it did not
    partial: Mapped[bool] = mapped_column(default=False)  # it was found to cut the lungs off
    state: Mapped[str] = mapped_column(default=RetrievalState.FOUND)
    reason: Mapped[str | None]


class KeptExam(Base):
    """An exam whose lungs are kept in the spool's `history`, after its images are deleted."""

    __tablename__ = "kept_exams"

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)
    patient_id: Mapped[str] = mapped_column(index=True)
    issuer: Mapped[str]
    study_uid: Mapped[str] = mapped_column(index=True)
    series_uid: Mapped[str]
    day: Mapped[date | None]
    basis: Mapped[str]  # a digest of its voxels and headers
    instances: Mapped[list[str]] = mapped_column(deferred=True)  # digests of their UIDs


class Rejection(Base):
    """The images of a study that its sender's rejection notes (IOCM) name, as digests of their UIDs."""

    __tablename__ = "rejections"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_uid: Mapped[str] = mapped_column(unique=True)
    instances: Mapped[list[str]]


class StoredAnalysis(Base):
    """One series' analysis, by its voxels and the model. `content` is opaque here."""

    __tablename__ = "analyses"
    __table_args__ = (UniqueConstraint("input", "model_version", "study_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = belongs_to("studies")
    input: Mapped[str]
    model_version: Mapped[str]
    content: Mapped[str]


class Revision(Base):
    """A report. What it says never changes once it is written, and is opaque here."""

    __tablename__ = "revisions"
    __table_args__ = (UniqueConstraint("study_id", "number"), Index(None, "pruned", "created_at"))

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = belongs_to("studies")
    number: Mapped[int]
    created_at: Mapped[float]
    basis: Mapped[str]  # a digest of all that it says; the same basis needs no new revision
    findings: Mapped[str]
    folder: Mapped[str]
    pruned: Mapped[bool] = mapped_column(default=False)  # retention has left only its SR there
    upgraded_at: Mapped[float] = mapped_column(default=0.0)  # if it is older than retention, that counts from here
    sr_series_uid: Mapped[str]
    sr_instance_uid: Mapped[str]
    kind: Mapped[str] = mapped_column(default=RevisionKind.PRELIMINARY)
    automatic: Mapped[str | None]  # the node's own findings, where `findings` has a radiologist's decisions applied

    # A signature is stored first, and a worker then makes its files. Until then `folder` names none.
    files_due_at: Mapped[float | None] = mapped_column(index=True)
    tries: Mapped[int] = mapped_column(default=0)
    fingerprint: Mapped[str | None]  # of the voxels that were signed for

    study: Mapped[Study] = relationship(back_populates="reports")
    deliveries: Mapped[list[Delivery]] = relationship(back_populates="revision", cascade="all", passive_deletes=True)


class SignedRecord(Base):
    """The signed report that stands for an exam. It outlives a correction that gives the study other UIDs."""

    __tablename__ = "signed_records"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), unique=True)
    revision_id: Mapped[int | None]  # none if it was signed in an exam that this one corrects
    signed_at: Mapped[float]
    basis: Mapped[str]  # a digest of whose study it was, and of its voxels
    category: Mapped[str | None]
    findings: Mapped[str]
    declined: Mapped[str | None]  # a digest of the amendment that a radiologist has declined since


class Draft(Base):
    """A radiologist's unsigned work on an exam. `content` is opaque here."""

    __tablename__ = "drafts"
    __table_args__ = (UniqueConstraint("study_id", "user_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = belongs_to("studies")
    user_id: Mapped[int] = belongs_to("users")
    content: Mapped[str]
    changed_at: Mapped[float]


class Delivery(Base):
    __tablename__ = "deliveries"
    __table_args__ = (UniqueConstraint("revision_id", "destination"), Index(None, "state", "due_at"))

    id: Mapped[int] = mapped_column(primary_key=True)
    revision_id: Mapped[int] = belongs_to("revisions")
    destination: Mapped[str]
    _state: Mapped[str] = mapped_column("state", default=DeliveryState.PENDING)
    reason: Mapped[str | None]
    closed: Mapped[bool] = mapped_column(default=False)  # a person has seen how it ended
    sent: Mapped[list[str]] = mapped_column(default=list)
    started_at: Mapped[float] = mapped_column(default=0.0)  # of the first try
    due_at: Mapped[float] = mapped_column(default=0.0)
    refusals: Mapped[int] = mapped_column(default=0)
    searched: Mapped[bool] = mapped_column(default=False)  # the priors were sought again since it last failed
    awaits_search: Mapped[bool] = mapped_column(default=False)
    attempts: Mapped[int] = mapped_column(default=0)
    transaction_uid: Mapped[str | None] = mapped_column(index=True)

    revision: Mapped[Revision] = relationship(back_populates="deliveries")

    @hybrid_property
    def state(self) -> str:
        """Only `lifecycle` writes it."""
        return self._state
