"""Open the database and bring its schema up to date."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, create_engine, event, inspect, text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session
lazy from alembic import command
lazy from alembic.config import Config

from storage.tables.people import Event

SCHEMA = "0009"  # the newest migration; checking it first spares each command the import of Alembic
_MIGRATION_LOCK = 0x1DC7
log = logging.getLogger("ldct_node")


DatabaseError = SQLAlchemyError


class Database:
    def __init__(self, data_dir: Path, url: str | None = None, schema: str = SCHEMA) -> None:
        """`schema` is older only to read an older backup."""
        if url is None:
            (data_dir / "node.sqlite").touch(0o600)
        location = url or URL.create("sqlite", database=str(data_dir / "node.sqlite"))
        self.engine = create_engine(location, hide_parameters=True, pool_pre_ping=url is not None, max_overflow=40)
        if self.engine.dialect.name == "sqlite":
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        self.migrate(schema)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction. Rows that are read to be changed must be locked, for PostgreSQL's sake."""
        with Session(self.engine.execution_options(writes=True), expire_on_commit=False) as session, session.begin():
            yield session

    def note(self, study_id: int | None, what: str, actor: str = "node") -> None:
        """`record`, in a transaction of its own."""
        with self.writing() as session:
            record(session, study_id, what, actor)

    def reading(self) -> Session:
        return Session(self.engine)

    def snapshot(self) -> Connection:
        """All its reads see one moment."""
        isolation = {} if self.engine.dialect.name == "sqlite" else {"isolation_level": "REPEATABLE READ"}
        return self.engine.execution_options(**isolation).connect()

    def forget_deleted(self) -> None:
        """SQLite's log still holds the pages as they were."""
        if self.engine.dialect.name == "sqlite":
            with closing(self.engine.raw_connection()) as connection:
                connection.cursor().execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def migrate(self, schema: str) -> None:
        with self.engine.connect() as connection:
            known = inspect(connection).has_table("alembic_version")
            if known and connection.scalar(text("SELECT version_num FROM alembic_version")) == schema:
                return
        with self.engine.execution_options(writes=True).begin() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(text(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"))
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "storage:migrations")
            command.upgrade(config, schema)


def record(session: Session, study_id: int | None, what: str, actor: str = "node") -> None:
    """Add to the timeline and the log. `what` must hold no patient identifier."""
    session.add(Event(at=time.time(), study_id=study_id, actor=actor, text=what))
    log.info(what, extra={"exam": study_id, "actor": actor})


def _configure_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None
    for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    """A transaction that reads and then writes would otherwise fail at once with "locked"."""
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
