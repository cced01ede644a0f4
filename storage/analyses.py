"""Analyses by their input and their analyser, so that the same voxels are analysed once. `content` is opaque here."""

from sqlalchemy import select

from storage.database import Database
from storage.leases import locked
from storage.tables.exams import StoredAnalysis


def get(database: Database, source: str, version: str) -> str | None:
    with database.reading() as session:
        return session.scalar(select(StoredAnalysis.content).filter_by(input=source, model_version=version).limit(1))


def put(database: Database, study_id: int, source: str, version: str, content: str) -> None:
    """It is stored with the study that asked for it."""
    with database.writing() as session:
        same = select(StoredAnalysis.id).filter_by(input=source, model_version=version).limit(1)
        if locked(session, study_id) and not session.scalar(same):
            session.add(StoredAnalysis(study_id=study_id, input=source, model_version=version, content=content))
