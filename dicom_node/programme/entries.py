"""What a person may record of a patient, and its checks."""

import re
from datetime import date

from dicom_node.errors import UserError
from dicom_node.programme.course import CANCER, EXCUSED, RANKS
from dicom_node.programme.standings import catch_up
from dicom_node.site import Site
from dicom_node.workflow.signing import one_line
from storage.programme import entries, lists
from storage.tables.programme import Entry, EntryKind

VALUES: dict[str, tuple[str, ...]] = {
    EntryKind.CALL: ("reached", "booked", "message left", "no answer"),
    EntryKind.LETTER: ("sent", "returned"),
    EntryKind.PLAN: (),
    EntryKind.LEFT: ("declined", "cannot be reached", *EXCUSED, "other"),
    EntryKind.SMOKING: ("current", "former", "never", "unknown"),
    EntryKind.FAMILY_HISTORY: ("yes", "no"),
    EntryKind.WORK_UP: ("PET/CT", "CT elsewhere", "referral"),
    EntryKind.BIOPSY: ("benign", "malignant", "inconclusive"),
    EntryKind.DIAGNOSIS: (CANCER, "other cancer", "benign"),
}
LONGEST_NOTE = 1000
_MOST_PACK_YEARS = 300
_EARLIEST = date(1950, 1, 1)
_LONGEST_PLAN_DAYS = 5 * 366


def checked(kind: str, value: str, day: date, *, pack_years: str = "", note: str = "", author: str = "") -> Entry:
    """Of any kind but a plan. Raises UserError."""
    if not VALUES.get(kind):
        raise UserError(f"The kind of entry is one of: {', '.join(VALUES)}.")
    known = {one.casefold(): one for one in VALUES[kind]}
    if (chosen := known.get(value.strip().casefold())) is None:
        raise UserError(f"For {kind}, give one of: {', '.join(VALUES[kind])}.")
    if not _EARLIEST <= day <= date.today():
        raise UserError(f"The date of the {kind} is {'in the future' if day > _EARLIEST else 'before 1950'}.")
    if (kind, chosen) == (EntryKind.LEFT, "other") and not note.strip():
        raise UserError("Give the reason for leaving in the note.")
    if pack_years.strip() and kind != EntryKind.SMOKING:
        raise UserError("Pack-years go with smoking.")
    return Entry(kind=kind, value=chosen, day=day, pack_years=_pack_years(pack_years), note=_note(note), author=author)


def record(
    site: Site, exam: int, kind: str, value: str, day: date | None, pack_years: str, note: str, author: str, actor: str
) -> str:
    """For that exam's patient. A plan's `day` is when the follow-up is due. Raises UserError or NotAllowed."""
    if kind == EntryKind.PLAN:
        entry = _plan(site, exam, day, note, author)
    elif day is None and kind in (EntryKind.BIOPSY, EntryKind.DIAGNOSIS):
        raise UserError(f"Give the date of the {kind}.")
    else:
        entry = checked(kind, value, day or date.today(), pack_years=pack_years, note=note, author=author)
    entries.add(site.database, exam, entry, actor)
    return "Recorded."


def _plan(site: Site, exam: int, due: date | None, note: str, author: str) -> Entry:
    catch_up(site)
    standings = [standing for _, standing in lists.patient_file(site.database, exam).exams if standing]
    if (current := next((standing for standing in standings if standing.due), None)) is None:
        raise UserError("Nothing is due for this patient, so there is no date to move.")
    if due is None or not 0 <= (due - date.today()).days <= _LONGEST_PLAN_DAYS:
        raise UserError("Give the date on which the follow-up is due, from today to five years ahead.")
    if not note.strip():
        raise UserError("Say in the note what is planned, and who decided it.")
    return Entry(
        kind=EntryKind.PLAN,
        value=RANKS[current.rank],
        day=max(date.today(), current.day),
        due=due,
        exam_day=current.day,
        note=_note(note),
        author=author,
    )


def _pack_years(text: str) -> float | None:
    if not text.strip():
        return None
    number = text.strip().replace(",", ".")
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?", number) and float(number) <= _MOST_PACK_YEARS:
        return float(number)
    raise UserError(f"Pack-years are a number from 0 to {_MOST_PACK_YEARS}.")


def _note(text: str) -> str:
    note = one_line(text)
    if len(note) > LONGEST_NOTE:
        raise UserError(f"A note has at most {LONGEST_NOTE:,} characters.")
    return note
