"""The audit trail, by patient, person, exam and date."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta

from dicom_node.admin.exams import audit_trail
from dicom_node.errors import UserError
from dicom_node.site import Site
from dicom_node.spreadsheets import csv_lines
from storage import lookup
from storage.audit import Wanted

_COLUMNS = ("time", "exam", "actor", "text")
_EARLIEST, _LATEST = date(1971, 1, 1), date(9000, 1, 1)


def wanted(patient: str, person: str, exam: int | None, first: date | None, last: date | None) -> Wanted:
    """Both days count whole, by this machine's time zone."""
    if first and last and first > last:
        raise UserError("The first day lies after the last.")
    patient = patient if lookup.words_of(patient) else ""
    return Wanted(patient, person, exam, _midnight(first), _midnight(last, days_on=1))


def as_csv(site: Site, wanted: Wanted) -> Iterator[str]:
    yield csv_lines([_COLUMNS])
    before = None
    while lines := audit_trail(site, 10_000, wanted, before):
        yield csv_lines([line[column] for column in _COLUMNS] for line in lines)
        before = lines[-1]["line"]


def _midnight(day: date | None, days_on: int = 0) -> float | None:
    if day is None:
        return None
    return datetime.combine(min(max(day, _EARLIEST), _LATEST) + timedelta(days_on), time()).timestamp()
