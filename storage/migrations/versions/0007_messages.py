"""HL7 messages and orders."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def _table(name: str, *parts: Any, **options: Any) -> None:
    op.create_table(name, sa.Column("id", sa.Integer(), primary_key=True), *parts, **options)


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _owner(name: str, table: str, *, unique: bool = False) -> sa.Column[int]:
    key = sa.ForeignKey(f"{table}.id", ondelete="CASCADE")
    return sa.Column(name, sa.Integer(), key, nullable=False, unique=unique, index=not unique)


def _birth_and_sex() -> list[sa.Column[Any]]:
    return [sa.Column("birth_date", sa.Date()), sa.Column("sex", sa.Text())]


def upgrade() -> None:
    _table(
        "messages",
        _owner("study_id", "studies"),
        sa.Column("control_id", sa.Text(), nullable=False, unique=True),
        *_required(sa.Text, "destination", "status", "patient_id", "issuer", "patient_name", "accession", "fate"),
        *_required(sa.Double, "created_at", "held_until"),
        *_required(sa.Integer, "revision"),
        *_birth_and_sex(),
    )
    _table(
        "filings",
        _owner("revision_id", "revisions"),
        *_required(sa.Text, "destination"),
        *_required(sa.Integer, "reissues"),
        *_required(sa.Boolean, "rejected"),
        sa.UniqueConstraint("revision_id", "destination"),
    )
    _table("receipts", sa.Column("digest", sa.Text(), nullable=False, unique=True))
    _table(
        "registrations",
        _owner("alias_id", "aliases", unique=True),
        sa.Column("successor_id", sa.Integer(), sa.ForeignKey("aliases.id", ondelete="SET NULL"), index=True),
        *_required(sa.Text, "patient_name"),
        *_required(sa.Double, "event_at", "updated_at", "retired_at"),
        *_required(sa.JSON, "corrected"),
        *_birth_and_sex(),
    )
    _table("imaged_names", _owner("study_id", "studies", unique=True), *_required(sa.Text, "patient_name"))
    _table(
        "registered_as",
        _owner("study_id", "studies", unique=True),
        *_required(sa.Text, "patient_id", "issuer"),
        *_birth_and_sex(),
    )
    _table(
        "orders",
        _owner("alias_id", "aliases"),
        *_required(sa.Text, "number", "accession", "study_uid"),
        *_required(sa.Date, "day"),
        *_required(sa.Double, "placed_at"),
        *_required(sa.Integer, "round", "tries"),
        *_required(sa.JSON, "waiting", "requested"),
        sa.Column("search_due_at", sa.Double(), index=True),
        sa.Column("analysis_due_at", sa.Double(), index=True),
        *_birth_and_sex(),
        sqlite_autoincrement=True,
    )
    _table(
        "ordered_analyses",
        _owner("order_id", "orders"),
        sa.Column("input", sa.Text(), nullable=False, index=True),
        *_required(sa.Text, "model_version", "content"),
    )
