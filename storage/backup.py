"""Back up and restore what cannot be had from the PACS again: the database, the results and the kept lungs."""

import gzip
import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Connection, Date, MetaData, Table, func, select, text, update
from sqlalchemy.orm import Session

from storage import history, locks, searches
from storage.database import SCHEMA, Database
from storage.errors import NotAllowed
from storage.lifecycle import ExamEvent, advance_exam
from storage.spool import Spool
from storage.tables.base import Base
from storage.tables.exams import KeptExam, Revision, Study
from storage.tables.people import Event
from storage.tables.states import SETTLED, StudyState

_MANIFEST = "backup.json"


def back_up(database: Database, spool: Spool, folder: Path) -> int:
    """Safe while the node runs. The same files come from SQLite and from PostgreSQL, and restore into either."""
    if folder.exists() and any(folder.iterdir()):
        raise NotAllowed(f"{folder} is not empty.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with database.snapshot() as connection:
        _dump(connection, folder)
        results, kept = (connection.scalars(select(column)).all() for column in (Revision.folder, KeptExam.key))
        exams = connection.scalar(select(func.count(Study.id))) or 0
    for name in results:
        with suppress(FileNotFoundError):  # purged meanwhile
            try:
                shutil.copytree(spool.results(name), folder / "results" / name)
            except shutil.Error:  # retention has just left only the SR and the headers
                shutil.copytree(spool.results(name), folder / "results" / name, dirs_exist_ok=True)
    (folder / "history").mkdir()
    for key in kept:
        with suppress(FileNotFoundError):
            shutil.copy(spool.history(key), folder / "history")
    (folder / _MANIFEST).write_text(json.dumps({"schema": SCHEMA, "exams": exams}))  # last: it marks a whole backup
    return exams


def restore(database: Database, spool: Spool, folder: Path) -> int:
    """An older backup is migrated on the way. Raises NotAllowed if the data folder is in use."""
    if not (folder / _MANIFEST).exists():
        raise NotAllowed(f"{folder} holds no whole backup.")
    manifest = json.loads((folder / _MANIFEST).read_text())
    if manifest["schema"] > SCHEMA:
        raise NotAllowed(f"The backup has schema {manifest['schema']}, which only a later version of the node reads.")
    with locks.alone(spool.root), TemporaryDirectory(dir=spool.root) as scratch, database.writing() as session:
        if session.scalar(select(func.count(Study.id))):
            raise NotAllowed("This node already holds exams. Restore into an empty data folder and database.")
        for part in ("results", "history"):
            if (folder / part).exists():
                shutil.copytree(folder / part, spool.root / part, dirs_exist_ok=True)
        tables = folder if manifest["schema"] == SCHEMA else _migrated(folder, manifest["schema"], Path(scratch))
        _load(session.connection(), Base.metadata.sorted_tables, tables)
        _continue_numbers(session)
        _reconcile(session, spool)
    return int(manifest["exams"])


def _dump(connection: Connection, folder: Path) -> None:
    for table in Base.metadata.sorted_tables:
        with gzip.open(folder / f"{table.name}.jsonl.gz", "wt", 1) as file:
            rows = connection.execute(select(table).execution_options(yield_per=1000)).mappings()
            file.writelines(json.dumps(dict(row), default=date.isoformat) + "\n" for row in rows)


def _load(connection: Connection, tables: Iterable[Table], folder: Path) -> None:
    for table in sorted(tables, key=lambda table: table.name == "stale"):  # last: loading the others fills it
        connection.execute(table.delete())
        days = [column.name for column in table.columns if isinstance(column.type, Date)]
        with gzip.open(folder / f"{table.name}.jsonl.gz", "rt") as file:
            for rows in batched(map(json.loads, file), 1000, strict=False):
                dated = [row | {day: row[day] and date.fromisoformat(row[day]) for day in days} for row in rows]
                connection.execute(table.insert(), dated)


def _migrated(folder: Path, schema: str, scratch: Path) -> Path:
    """By the same migrations as a live database."""
    old, tables = Database(scratch, schema=schema), MetaData()
    with old.writing() as session:
        tables.reflect(session.connection(), only=lambda name, _: name != "alembic_version")
        _load(session.connection(), tables.sorted_tables, folder)
    old.migrate(SCHEMA)
    with old.snapshot() as connection:
        _dump(connection, scratch)
    old.engine.dispose()
    return scratch


def _continue_numbers(session: Session) -> None:
    """The audit trail outlives an exam, so no exam's number is given twice."""
    last_exam = max(session.scalar(select(func.max(column))) or 0 for column in (Study.id, Event.study_id))
    if session.get_bind().dialect.name == "sqlite":
        session.execute(text("DELETE FROM sqlite_sequence WHERE name = 'studies'"))
        session.execute(text("INSERT INTO sqlite_sequence VALUES ('studies', :last)"), {"last": last_exam})
        return
    for table in Base.metadata.sorted_tables:
        last = last_exam if table.name == "studies" else session.scalar(select(func.max(table.c.id))) or 0
        session.execute(select(func.setval(f"{table.name}_id_seq", last + 1, False)))


def _reconcile(session: Session, spool: Spool) -> None:
    """Make the records say what the spool holds. The next start then lists whatever images there are."""
    for kept in session.scalars(select(KeptExam)).all():
        if not spool.history(kept.key).exists():
            session.delete(kept)
    listings = {key: listing for key in spool.keys("routed") if (listing := spool.listing(key)).last_image_at}
    session.execute(update(Study).values(folder_stamp=0, has_images=False))
    for key, listing in listings.items():
        if study := session.scalar(select(Study).where(Study.key == key)):
            study.has_images = True
            study.pruned |= study.series_uid is not None and listing.signature != study.signature
    session.execute(update(Study).where(~Study.has_images).values(pruned=True))
    for study in session.scalars(select(Study).where(Study.state.not_in(SETTLED))).all():
        if study.has_images or (study.state != StudyState.RECEIVING and history.can_be_assessed(session, study)):
            searches.restart(study)
        else:
            advance_exam(study, ExamEvent.FAILED, "Its images were not in the backup. Send it again.")
            study.signature = ""
