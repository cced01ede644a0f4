"""The screening programme: recall, risk factors and outcomes."""

from datetime import date
from enum import StrEnum

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from storage.tables.base import Base, belongs_to


class EntryKind(StrEnum):
    CALL = "call"
    LETTER = "letter"
    PLAN = "plan"
    LEFT = "left"
    SMOKING = "smoking"
    FAMILY_HISTORY = "family-history"
    WORK_UP = "work-up"
    BIOPSY = "biopsy"
    DIAGNOSIS = "diagnosis"


class AlertKind(StrEnum):
    VERY_SUSPICIOUS = "very-suspicious"
    OVERDUE = "overdue"


class Entry(Base):
    """What a person has recorded of a patient. It stays with its alias, so unlinking parts the entries too."""

    __tablename__ = "entries"
    __table_args__ = ({"sqlite_autoincrement": True},)  # a form that is sent twice must not remove another entry

    id: Mapped[int] = mapped_column(primary_key=True)
    alias_id: Mapped[int] = belongs_to("aliases")
    kind: Mapped[str]
    day: Mapped[date]
    value: Mapped[str] = mapped_column(default="")  # of a plan: the category that it was made for
    pack_years: Mapped[float | None]
    due: Mapped[date | None]  # of a plan, as is the day of the exam that it follows
    exam_day: Mapped[date | None]
    note: Mapped[str] = mapped_column(default="")
    author: Mapped[str] = mapped_column(default="")


class Scanner(Base):
    """The machine that made an exam."""

    __tablename__ = "scanners"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id", ondelete="CASCADE"), unique=True)
    name: Mapped[str]


class Standing(Base):
    """An exam's place in its patient's course. It is derived from the exams and entries, and is only ever replaced.

    It has no foreign keys, so that deriving it waits for no lock on an exam. The indexes cover the pages' queries.
    """

    __tablename__ = "standings"
    __table_args__ = (
        Index("ix_standings_recall", "is_last", "rank", "due", "study_id"),
        Index("ix_standings_screens", "month", "category", "is_baseline", "cancer", "adhered", "day", "window_end"),
        Index("ix_standings_readings", "month", "scanner", "shift", "found", "rejected", "added", "accepted"),
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(unique=True)
    patient: Mapped[int | None] = mapped_column(index=True)
    day: Mapped[date]
    month: Mapped[str]  # as 2026-03
    category: Mapped[str | None]
    is_signed: Mapped[bool]
    is_unread: Mapped[bool]  # refused or failed
    backfilled_on: Mapped[date | None]

    is_last: Mapped[bool]  # the patient's recall goes by this exam
    rank: Mapped[int]  # higher is called sooner
    advice: Mapped[str | None]
    due: Mapped[date | None]  # only while it is open
    closed_on: Mapped[date | None]
    closed_by: Mapped[str | None]

    is_baseline: Mapped[bool | None]  # none unless it counts as a screen in the figures
    cancer: Mapped[bool]  # proven within 12 months
    adhered: Mapped[bool | None]  # none if nothing could be asked of the patient
    window_end: Mapped[date | None]

    scanner: Mapped[str]
    shift: Mapped[int | None]  # the radiologist raised (1) or lowered (-1) the category; none without a reading
    found: Mapped[int]  # the node's own nodules
    rejected: Mapped[int]  # of those
    added: Mapped[int]
    accepted: Mapped[int]  # from the doubtful


class Stale(Base):
    """An exam or an alias whose patient's standings must be derived again.

    Triggers write it, in the transaction that changes an exam, its signature or patient, an alias or an entry.
    """

    __tablename__ = "stale"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int | None]
    alias_id: Mapped[int | None]


class Alert(Base):
    """A message to the webhook."""

    __tablename__ = "alerts"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = belongs_to("studies")
    kind: Mapped[str]
    key: Mapped[str]  # the same at each try, so that the receiver can drop a repeat
    tries: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[float | None] = mapped_column(index=True)  # none once it is sent
    raised_on: Mapped[date]
    reason: Mapped[str | None]  # why the last try failed


class Pseudonym(Base):
    """An alias's name and split in every export."""

    __tablename__ = "pseudonyms"

    id: Mapped[int] = mapped_column(primary_key=True)
    alias_id: Mapped[int] = mapped_column(ForeignKey("aliases.id", ondelete="CASCADE"), unique=True)
    name: Mapped[str]
    split: Mapped[str]
