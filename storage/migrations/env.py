"""Alembic's entry point. `Database` hands it an open connection."""

from alembic import context

from storage.tables.base import Base

context.configure(context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True)
context.run_migrations()
