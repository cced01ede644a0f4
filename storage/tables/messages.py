"""HL7 messages that came in, and what each destination has been told."""

from datetime import date
from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from storage.tables.base import Base, belongs_to
from storage.tables.states import Fate


class Message(Base):
    """A report, or its withdrawal, for an HL7 or FHIR destination. It is stored first, so a repeat is the same one."""

    __tablename__ = "messages"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = belongs_to("studies")
    destination: Mapped[str]
    control_id: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[float]  # by the wall clock
    revision: Mapped[int]  # its number
    status: Mapped[str]
    patient_id: Mapped[str]
    issuer: Mapped[str]
    patient_name: Mapped[str]
    birth_date: Mapped[date | None]
    sex: Mapped[str | None]
    accession: Mapped[str]
    fate: Mapped[str] = mapped_column(default=Fate.UNSENT)
    held_until: Mapped[float] = mapped_column(default=0.0)  # while it is on its way, none may overtake it


class Filing(Base):
    """A revision whose objects a destination that takes rejection notes may hold."""

    __tablename__ = "filings"
    __table_args__ = (UniqueConstraint("revision_id", "destination"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    revision_id: Mapped[int] = belongs_to("revisions")
    destination: Mapped[str]
    reissues: Mapped[int] = mapped_column(default=0)  # rejected UIDs stay hidden, so each reissue has new ones
    rejected: Mapped[bool] = mapped_column(default=False)


class Receipt(Base):
    """An incoming message that has had its effect."""

    __tablename__ = "receipts"

    id: Mapped[int] = mapped_column(primary_key=True)
    digest: Mapped[str] = mapped_column(unique=True)


class Registration(Base):
    """What the hospital's patient administration says of an ID. Times are by the wall clock."""

    __tablename__ = "registrations"

    id: Mapped[int] = mapped_column(primary_key=True)
    alias_id: Mapped[int] = mapped_column(ForeignKey("aliases.id", ondelete="CASCADE"), unique=True)
    patient_name: Mapped[str] = mapped_column(default="")
    birth_date: Mapped[date | None]
    sex: Mapped[str | None]
    event_at: Mapped[float] = mapped_column(default=0.0)  # as its sender dates it
    updated_at: Mapped[float] = mapped_column(default=0.0)
    successor_id: Mapped[int | None] = mapped_column(ForeignKey("aliases.id", ondelete="SET NULL"), index=True)
    retired_at: Mapped[float] = mapped_column(default=0.0)
    corrected: Mapped[list[dict[str, Any]]] = mapped_column(default=list)  # each birth date and sex that it once had


class ImagedName(Base):
    """The name in an exam's images, where its record has taken the registered one."""

    __tablename__ = "imaged_names"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), unique=True)
    patient_name: Mapped[str]


class RegisteredAs(Base):
    """An exam's patient as registered now, where that is not as imaged. It is derived, so that lists can join it."""

    __tablename__ = "registered_as"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), unique=True)
    patient_id: Mapped[str]
    issuer: Mapped[str]
    birth_date: Mapped[date | None]
    sex: Mapped[str | None]


class Order(Base):
    """An order for a screen, whose priors are made ready before the scan."""

    __tablename__ = "orders"
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    alias_id: Mapped[int] = belongs_to("aliases")
    number: Mapped[str]  # the placer's, or else the filler's or the accession number
    accession: Mapped[str]
    study_uid: Mapped[str]
    day: Mapped[date]
    birth_date: Mapped[date | None]
    sex: Mapped[str | None]
    placed_at: Mapped[float]
    round: Mapped[int] = mapped_column(default=0)  # moves on when it is changed or cancelled
    search_due_at: Mapped[float | None] = mapped_column(index=True)
    analysis_due_at: Mapped[float | None] = mapped_column(index=True)
    tries: Mapped[int] = mapped_column(default=0)  # at the first of `waiting`
    waiting: Mapped[list[dict[str, Any]]] = mapped_column(default=list)  # series that are here, to be analysed
    requested: Mapped[list[str]] = mapped_column(default=list)  # study UIDs, so that a purge finds their images


class OrderedAnalysis(Base):
    """As `StoredAnalysis`, for a prior that an order asked for."""

    __tablename__ = "ordered_analyses"

    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = belongs_to("orders")
    input: Mapped[str] = mapped_column(index=True)
    model_version: Mapped[str]
    content: Mapped[str]
