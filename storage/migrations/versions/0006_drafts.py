"""Radiologists' drafts, and amendments that were declined."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("signed_records", sa.Column("declined", sa.Text()))
    op.create_table(
        "drafts",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("study_id", sa.Integer(), sa.ForeignKey("studies.id", ondelete="CASCADE"), nullable=False),
        sa.Column("user_id", sa.Integer(), sa.ForeignKey("users.id", ondelete="CASCADE"), nullable=False),
        sa.Column("content", sa.Text(), nullable=False),
        sa.Column("changed_at", sa.Double(), nullable=False),
        sa.UniqueConstraint("study_id", "user_id", name="uq_drafts_study_id_user_id"),
    )
    for column in ("study_id", "user_id"):
        op.create_index(f"ix_drafts_{column}", "drafts", [column])
