"""Who may use the console, who was turned away, and the audit trail."""

from enum import StrEnum

from sqlalchemy import UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from storage.tables.base import Base, belongs_to


class Role(StrEnum):
    RADIOLOGIST = "radiologist"
    COORDINATOR = "coordinator"
    ADMIN = "admin"


class User(Base):
    __tablename__ = "users"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)  # case-folded
    full_name: Mapped[str] = mapped_column(default="")  # a DICOM person name
    roles: Mapped[list[str]]
    password_hash: Mapped[str | None]
    subject: Mapped[str | None] = mapped_column(unique=True)  # an OIDC issuer, and its name for this person
    disabled: Mapped[bool] = mapped_column(default=False)

    logins: Mapped[list[Login]] = relationship(cascade="all, delete-orphan", passive_deletes=True)


class Login(Base):
    """A login to the console, or a token for the API."""

    __tablename__ = "logins"

    id: Mapped[int] = mapped_column(primary_key=True)
    user_id: Mapped[int] = belongs_to("users")
    digest: Mapped[str] = mapped_column(unique=True)  # of its secret
    is_token: Mapped[bool]
    started_at: Mapped[float]
    used_at: Mapped[float]


class RejectedSender(Base):
    """A system that was turned away. Both titles are empty for HL7. Times are by the wall clock."""

    __tablename__ = "rejected_senders"
    __table_args__ = (UniqueConstraint("calling", "called", "address"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    calling: Mapped[str]
    called: Mapped[str]
    address: Mapped[str]
    first_at: Mapped[float]
    last_at: Mapped[float]


class Event(Base):
    """An exam's timeline and the audit trail. It names no patient, so it outlives a purge."""

    __tablename__ = "events"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]  # by the wall clock
    study_id: Mapped[int | None] = mapped_column(index=True)
    actor: Mapped[str]
    text: Mapped[str]
