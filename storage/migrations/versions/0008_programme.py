"""Recall, risk factors and outcomes."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

# For each table: the columns that recall depends on, and the exams and aliases that a row of it bears on.
_WATCHED = {
    "studies": (
        "patient_id, issuer, birth_date, day, state, review, category, provisional, series_uid, backfill",
        "SELECT {row}.id, NULL UNION ALL SELECT NULL, id FROM aliases WHERE patient_id = {row}.patient_id",
    ),
    "aliases": (
        "patient, patient_id, issuer",
        "SELECT id, NULL FROM studies WHERE patient_id = {row}.patient_id"
        " UNION ALL SELECT NULL, id FROM aliases WHERE patient = {row}.patient",
    ),
    "signed_records": ("study_id, revision_id, signed_at, category", "SELECT {row}.study_id, NULL"),
    "registered_as": ("birth_date", "SELECT {row}.study_id, NULL"),
    "entries": ("alias_id, kind, day, value, due", "SELECT NULL, {row}.alias_id"),
}


def upgrade() -> None:
    _table(
        "entries",
        _owner("alias_id", "aliases", index=True),
        *_required(kind=sa.Text, day=sa.Date, value=sa.Text, note=sa.Text, author=sa.Text),
        *_optional(pack_years=sa.Double, due=sa.Date, exam_day=sa.Date),
        sqlite_autoincrement=True,
    )
    _table("scanners", _owner("study_id", "studies", unique=True), *_required(name=sa.Text))
    _table(
        "standings",
        sa.Column("study_id", sa.Integer(), nullable=False, unique=True),
        *_required(day=sa.Date, month=sa.Text, is_signed=sa.Boolean, is_last=sa.Boolean, rank=sa.Integer),
        *_optional(patient=sa.Integer, category=sa.Text, backfilled_on=sa.Date),
        *_optional(advice=sa.Text, due=sa.Date, closed_on=sa.Date, closed_by=sa.Text),
        *_optional(is_baseline=sa.Boolean, adhered=sa.Boolean, window_end=sa.Date, shift=sa.Integer),
        *_required(is_unread=sa.Boolean, cancer=sa.Boolean, scanner=sa.Text),
        *_required(found=sa.Integer, rejected=sa.Integer, added=sa.Integer, accepted=sa.Integer),
    )
    for name, columns in {
        "patient": "patient",
        "recall": "is_last rank due study_id",
        "screens": "month category is_baseline cancer adhered day window_end",
        "readings": "month scanner shift found rejected added accepted",
    }.items():
        op.create_index(f"ix_standings_{name}", "standings", columns.split())
    _table("stale", *_optional(study_id=sa.Integer, alias_id=sa.Integer))
    _table(
        "alerts",
        _owner("study_id", "studies", index=True),
        *_required(kind=sa.Text, key=sa.Text, tries=sa.Integer, raised_on=sa.Date),
        *_optional(due_at=sa.Double, reason=sa.Text),
    )
    op.create_index("ix_alerts_due_at", "alerts", ["due_at"])
    _table("pseudonyms", _owner("alias_id", "aliases", unique=True), *_required(name=sa.Text, split=sa.Text))

    for table, (columns, affected) in _WATCHED.items():
        old, new = (f"INSERT INTO stale (study_id, alias_id) {affected.format(row=row)};" for row in ("OLD", "NEW"))
        erased = "DELETE FROM standings WHERE study_id = OLD.id;" if table == "studies" else ""
        _trigger(f"{table}_inserted", f"INSERT ON {table}", new)
        _trigger(f"{table}_updated", f"UPDATE OF {columns} ON {table}", old + new)
        _trigger(f"{table}_deleted", f"DELETE ON {table}", old + erased)
    op.execute("INSERT INTO stale (study_id) SELECT id FROM studies")


def _table(name: str, *columns: sa.Column[Any], **options: Any) -> None:
    op.create_table(name, sa.Column("id", sa.Integer(), primary_key=True), *columns, **options)


def _owner(name: str, table: str, **options: Any) -> sa.Column[int]:
    return sa.Column(name, sa.Integer(), sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False, **options)


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name, kind in types.items()]


def _optional(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in types.items()]


def _trigger(name: str, event: str, statements: str) -> None:
    action = f"BEGIN {statements} END"
    if op.get_bind().dialect.name == "postgresql":
        op.execute(
            f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {statements} RETURN NULL; END$$"
        )
        action = f"EXECUTE FUNCTION {name}()"
    op.execute(f"CREATE TRIGGER {name} AFTER {event} FOR EACH ROW {action}")
