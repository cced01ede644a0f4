"""Searching as people type, closing what needs attention, rejected senders, and the results' retention."""

import time
from itertools import batched

import sqlalchemy as sa
from alembic import op

from storage.lookup import search_text

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    # No batch operation: on SQLite that would rebuild `studies`, and so drop its triggers.
    op.add_column("studies", sa.Column("closed_reason", sa.Text()))
    op.add_column("deliveries", sa.Column("closed", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("revisions", sa.Column("pruned", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("revisions", sa.Column("upgraded_at", sa.Double(), nullable=False, server_default="0"))
    op.execute(sa.text("UPDATE revisions SET upgraded_at = :now").bindparams(now=time.time()))
    has_reason = sa.text("reason IS NOT NULL")
    op.create_index("ix_studies_state", "studies", ["state"], sqlite_where=has_reason, postgresql_where=has_reason)
    op.create_index("ix_studies_search_state", "studies", ["search", "state"])
    op.create_index("ix_revisions_pruned_created_at", "revisions", ["pruned", "created_at"])
    op.create_table(
        "rejected_senders",
        sa.Column("id", sa.Integer(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("calling", "called", "address")),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("first_at", "last_at")),
        sa.UniqueConstraint("calling", "called", "address"),
        sqlite_autoincrement=True,
    )
    _fold_search_texts()


def _fold_search_texts() -> None:
    connection = op.get_bind()
    exams = sa.text(
        "SELECT s.id, s.search_text, s.patient_id, s.accession, s.patient_name, coalesce(i.patient_name, '')"
        " FROM studies s LEFT JOIN imaged_names i ON i.study_id = s.id"
    )
    for rows in batched(connection.execute(exams).all(), 5000, strict=False):
        texts = [{"id": exam, "text": _folded(*said)} for exam, *said in rows]
        connection.execute(sa.text("UPDATE studies SET search_text = :text WHERE id = :id"), texts)


def _folded(old: str, patient_id: str, accession: str, *names: str) -> str:
    """What else the old text holds is the ID that the patient was merged into."""
    known = " ".join([patient_id, accession, *names]).casefold().split()
    merged_into = " ".join(word for word in old.split() if word not in known)
    return search_text((patient_id, accession, merged_into), names)
