"""Analyses by their input and their analyser, so that the same voxels are analysed once. `content` is opaque here."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage import orders
from storage.database import Database
from storage.tables.exams import StoredAnalysis
from storage.tables.messages import OrderedAnalysis


def get(database: Database, source: str, version: str) -> str | None:
    with database.reading() as session:
        return _content(session, source, version)


def put(database: Database, asker: int, source: str, version: str, content: str) -> None:
    """It is stored with the study that asked for it, or with the order, for an `OrderId`."""
    with database.writing() as session:
        if orders.exists(session, asker) and not _content(session, source, version):
            fields = {"input": source, "model_version": version, "content": content}
            if isinstance(asker, orders.OrderId):
                session.add(OrderedAnalysis(order_id=int(asker), **fields))
            else:
                session.add(StoredAnalysis(study_id=asker, **fields))


def _content(session: Session, source: str, version: str) -> str | None:
    for column in (StoredAnalysis.content, OrderedAnalysis.content):
        if content := session.scalar(select(column).filter_by(input=source, model_version=version).limit(1)):
            return content
    return None
