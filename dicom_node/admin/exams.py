"""Where is my result? Exams as plain records, for pages, JSON and CSV."""

import csv
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from io import StringIO
from typing import Any

from sqlalchemy import Row, Select, case, func, or_, select
from sqlalchemy.orm import Session

from dicom_node.errors import UserError
from dicom_node.site import Site
from storage.tables import Delivery, DeliveryState, Event, Revision, SearchState, Study, StudyState

Record = dict[str, Any]
ATTENTION = "attention"
FILTERS = (ATTENTION, *StudyState)
_FOLLOW_UP_DAYS = {"0": 30, "1": 365, "2": 365, "3": 182, "4A": 91, "4B": 0, "4X": 0}
_COLUMNS = ("id", "patient_id", "patient_name", "accession", "date", "state", "lung_rads", "follow_up", "delivery")
_WORST_FIRST = (
    DeliveryState.FAILED,
    DeliveryState.PARTIAL,
    DeliveryState.PENDING,
    DeliveryState.SUPERSEDED,
    DeliveryState.SENT,
    DeliveryState.COMMITTED,
)


def search(site: Site, words: str = "", state: str = "", *, before: int | None = None, most: int = 50) -> list[Record]:
    """Newest first. Each word must be in the patient's ID or name, the accession number or the study's UID."""
    query = _matching(words, state)
    if before:
        query = query.where(Study.id < before)
    with site.database.reading() as session:
        return _summaries(session, query.limit(most))


def find(session: Session, exam: int, *, lock: bool = False) -> Study:
    study = session.get(Study, exam, with_for_update=lock or None) if 0 < exam < 2**31 else None
    if study is None:
        raise UserError(f"There is no exam {exam}.")
    return study


def details(site: Site, exam: int) -> Record:
    with site.database.reading() as session:
        study = find(session, exam)
        events = session.scalars(select(Event).where(Event.study_id == exam).order_by(Event.id))
        return _summaries(session, select(Study).where(Study.id == exam))[0] | {
            "study_uid": study.study_uid,
            "issuer": study.issuer,
            "sender": study.sender,
            "has_images": study.has_images,
            "prior_search": study.search,
            "prior_reason": study.search_reason,
            "revision": study.reports[-1].number if study.reports else None,
            "results": str(site.spool.results(study.reports[-1].folder)) if study.reports else None,
            "deliveries": [
                {"revision": revision.number, "destination": d.destination, "state": d.state, "reason": d.reason}
                for revision in study.reports
                for d in revision.deliveries
            ],
            "timeline": [_event(event) for event in events],
        }


def audit_trail(site: Site, most: int) -> list[Record]:
    with site.database.reading() as session:
        return [_event(event) for event in session.scalars(select(Event).order_by(Event.id.desc()).limit(most))]


def as_csv(site: Site, words: str = "", state: str = "") -> Iterator[str]:
    yield _lines([_COLUMNS])
    before = None
    while records := search(site, words, state, before=before, most=2000):
        yield _lines([[_inert(record[column]) for column in _COLUMNS] for record in records])
        before = records[-1]["id"]


def status(site: Site) -> Record:
    with site.database.reading() as session:
        exams = dict(session.execute(select(Study.state, func.count()).group_by(Study.state)).tuples().all())
        sent = dict(session.execute(select(Delivery.state, func.count()).group_by(Delivery.state)).tuples().all())
        waiting = Study.state.in_([StudyState.QUEUED, StudyState.ANALYSING, StudyState.AWAITING_PRIOR])
        oldest = session.scalar(select(func.min(Study.listed_at)).where(waiting))
    return {
        "exams": {state.value: exams.get(state, 0) for state in StudyState},
        "deliveries": {state.value: sent.get(state, 0) for state in DeliveryState},
        "oldest_waiting_seconds": round(datetime.now(UTC).timestamp() - oldest) if oldest else 0,
        "disk_free_bytes": site.spool.free_bytes(),
        "shadow": site.settings.node.shadow,
    }


def _matching(words: str, state: str) -> Select[Any]:
    query = select(Study).order_by(Study.id.desc())
    for word in words.replace("\0", " ").replace("^", " ").replace(",", " ").split()[:8]:
        within = Study.search_text.contains(word.casefold(), autoescape=True)
        query = query.where(or_(within, Study.study_uid == word) if "." in word else within)
    if state == ATTENTION:
        stuck = Delivery.state.in_(_WORST_FIRST[:3]) & Delivery.reason.is_not(None)
        undelivered = Study.id.in_(select(Revision.study_id).join(Delivery).where(stuck))
        unanswered = (Study.state == StudyState.REPORTED) & (
            Study.reason.is_not(None) | (Study.search == SearchState.UNAVAILABLE)
        )
        return query.where(or_(Study.state == StudyState.FAILED, unanswered, undelivered))
    return query.where(Study.state == state) if state else query


def _summaries(session: Session, studies: Select[Any]) -> list[Record]:
    """Plain rows, since an export has a million. Each has the worst delivery of its latest revision."""
    latest = select(Revision.id).where(Revision.study_id == Study.id).order_by(Revision.number.desc()).limit(1)
    revision = latest.correlate(Study).scalar_subquery()
    rank = case({state.value: at for at, state in enumerate(_WORST_FIRST)}, value=Delivery.state)
    worst = select(Delivery).where(Delivery.revision_id == revision).order_by(rank, Delivery.id).limit(1)
    delivery, reason = (
        worst.with_only_columns(column).scalar_subquery() for column in (Delivery.state, Delivery.reason)
    )
    page = studies.with_only_columns(Study.id).correlate(None)
    columns = *Study.__table__.columns, revision.label("revision"), delivery.label("delivery"), reason.label("why")
    return [
        _summary(row) for row in session.execute(select(*columns).where(Study.id.in_(page)).order_by(Study.id.desc()))
    ]


def _summary(study: Row[Any]) -> Record:
    due = _FOLLOW_UP_DAYS.get(study.category or "")
    follow_up = study.day + timedelta(due) if study.day and due is not None and study.day.year < date.max.year else None
    return {
        "id": study.id,
        "patient_id": study.patient_id,
        "patient_name": study.patient_name,
        "accession": study.accession,
        "description": study.description,
        "date": study.day and study.day.isoformat(),
        "arrived": _time(study.arrived_at),
        "state": study.state,
        "refused": study.state == StudyState.REPORTED and study.series_uid is None,
        "lung_rads": study.category,
        "follow_up": follow_up and follow_up.isoformat(),
        "delivery": study.delivery or ("held back" if study.revision else None),
        "reason": study.reason or study.why or study.search_reason,
    }


def _event(event: Event) -> Record:
    return {"time": _time(event.at), "exam": event.study_id, "actor": event.actor, "text": event.text}


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@") else value


def _lines(rows: list[Any]) -> str:
    text = StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()
