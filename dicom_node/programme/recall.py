"""The recall list and a patient's file, as plain records for pages, JSON and CSV."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any

from dicom_node.programme.standings import catch_up, due_dates
from dicom_node.site import Site
from dicom_node.spreadsheets import csv_lines, kept_as_text
from storage import lookup
from storage.programme import lists
from storage.tables.exams import Study
from storage.tables.programme import Entry, Standing
from storage.tables.states import StudyState

Record = dict[str, Any]
SOON_DAYS = 30
VIEWS = {"due": f"Due within {SOON_DAYS} days", "overdue": "Overdue", "open": "All in recall", "ended": "Ended"}
_COLUMNS = (
    "exam patient_id issuer patient_name birth_date date lung_rads signed advice due status contacts last_contact"
    " closed_on closed_by"
)


def listed(site: Site, view: str, words: str = "", *, skip: int = 0, most: int = 50) -> list[Record]:
    """The most suspicious first, and of those the longest due. `words` search all patients, whatever the view."""
    catch_up(site)
    split = lookup.words_of(words)
    return [
        {
            "exam": row.study_id,
            "patient_id": row.patient_id,
            "issuer": row.issuer,
            "patient_name": row.patient_name,
            "birth_date": _iso(row.birth_date),
            **_recall(site, row),
            "contacts": row.contacts,
            "last_contact": _iso(row.contacted_on),
        }
        for row in lists.recall(site.database, _due_by(site)[view], split, skip, most)
    ]


def counts(site: Site) -> dict[str, int]:
    """Of the patients in each view."""
    catch_up(site)
    limits = _due_by(site)
    return dict(zip(limits, lists.recall_counts(site.database, list(limits.values())), strict=True))


def as_csv(site: Site, view: str, words: str = "", *, for_spreadsheet: bool = False) -> Iterator[str]:
    columns = _COLUMNS.split()
    yield csv_lines([columns])
    records = listed(site, view, words, most=2**31 - 1)
    if for_spreadsheet:
        records = [record | {"patient_id": kept_as_text(record["patient_id"])} for record in records]
    yield csv_lines([record[column] for column in columns] for record in records)


def with_follow_up(site: Site, exams: Sequence[Record]) -> list[Record]:
    """Sets each exam's `follow_up`, which is a date only while that is still to come."""
    due = due_dates(site, [exam["id"] for exam in exams])
    return [exam | {"follow_up": _iso(due.get(exam["id"]))} for exam in exams]


def patient(site: Site, exam: int) -> Record:
    """That exam's patient, under all their IDs. Raises NotAllowed if there is no such exam."""
    catch_up(site)
    file = lists.patient_file(site.database, exam)
    last = next((standing for _, standing in file.exams if standing and standing.is_last), None)
    ids = {alias.id: alias.patient_id for alias in file.aliases}
    return {
        "patient_id": file.person.patient_id,
        "issuer": file.person.issuer,
        "patient_name": file.person.patient_name,
        "birth_dates": ", ".join(sorted(map(str, file.birth_dates))),
        "ids": [{"patient_id": alias.patient_id, "issuer": alias.issuer} for alias in file.aliases],
        "recall": [{"exam": last.study_id, **_recall(site, last)}] if last else [],
        "exams": [_exam(study, standing) for study, standing in file.exams],
        "entries": [_entry(entry, ids[entry.alias_id], last) for entry in reversed(file.entries)],
    }


def _due_by(site: Site) -> dict[str, date | None]:
    soon = date.today() + timedelta(SOON_DAYS)
    return {"due": soon, "overdue": _overdue_by(site), "open": date.max, "ended": None}


def _overdue_by(site: Site) -> date:
    return date.fromordinal(max(date.today().toordinal() - site.settings.programme.grace_days - 1, 1))


def _recall(site: Site, standing: Any) -> Record:
    if standing.due is None:
        status = "ended"
    elif standing.due <= _overdue_by(site):
        status = "overdue"
    else:
        status = "due" if standing.due <= date.today() else "upcoming"
    return {
        "date": _iso(standing.day),
        "lung_rads": standing.category,
        "signed": standing.is_signed,
        "analysed": not standing.is_unread,
        "advice": standing.advice if standing.due else None,
        "due": _iso(standing.due),
        "status": status,
        "closed_on": _iso(standing.closed_on),
        "closed_by": standing.closed_by,
    }


def _exam(study: Study, standing: Standing | None) -> Record:
    is_refused = study.series_uid is None and study.category is None and study.state == StudyState.REPORTED
    return {
        "exam": study.id,
        "date": _iso(study.day),
        "patient_id": study.patient_id,
        "description": study.description,
        "state": "refused" if is_refused else study.state,
        "lung_rads": standing and standing.category,
        "signed": bool(standing and standing.is_signed),
        "due": standing and _iso(standing.due),
        "closed_on": standing and _iso(standing.closed_on),
        "closed_by": standing and standing.closed_by,
    }


def _entry(entry: Entry, patient_id: str, last: Standing | None) -> Record:
    said = entry.value
    if entry.due:
        holds = last is not None and (last.day, last.due) == (entry.exam_day, entry.due)
        said = f"due on {entry.due}" if holds else f"was due on {entry.due}; no longer in force"
    elif entry.pack_years is not None:
        said = f"{entry.value}, {entry.pack_years:g} pack-years"
    return {
        "entry": entry.id,
        "date": _iso(entry.day),
        "kind": entry.kind,
        "value": said,
        "note": entry.note,
        "author": entry.author,
        "patient_id": patient_id,
    }


def _iso(day: date | None) -> str | None:
    return day.isoformat() if day else None
