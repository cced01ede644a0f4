"""Import risk factors and outcomes from a spreadsheet. A row goes in whole or not at all, and only once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from itertools import batched

from dicom_node.errors import UserError
from dicom_node.programme.dates import Order, order_of, read_day
from dicom_node.programme.entries import VALUES, checked
from dicom_node.programme.matching import Register
from dicom_node.site import Site
from dicom_node.spreadsheets import Line, NoHeader, Sheet, read_sheet
from storage.patients import PatientId
from storage.programme import entries
from storage.programme.entries import Addition
from storage.tables.programme import Entry, EntryKind
from storage.turns import make_way

MOST_BYTES, MOST_ROWS = 5_000_000, 20_000
TOO_LARGE = f"A spreadsheet has at most {MOST_BYTES // 10**6} MB and {MOST_ROWS:,} rows. Split it."
_ROWS_AT_ONCE = 100  # so that no image waits long for the database

# Each column's titles, in lower case and without spaces, signs or what is in brackets.
_TITLES = {
    "issuer": r"issuer(ofpatientid)?|assigningauthority",
    "birth date": r"(patients?)?(birthdate|dateofbirth|dob|birthday|born)",
    "date": r"date|daterecorded",
    "smoking": r"smok(ing|er)(status|history)?|tobacco(use|status)?",
    "pack-years": r"(smoking)?packy(ea)?rs?",
    "family history": r"(familyhistory|fam(ily)?hx|fhx?)((of)?(lung)?(cancer|ca))?",
    "biopsy": r"(biopsy|bx)(result|outcome)?|pathology(result)?",
    "biopsy date": r"(biopsy|bx|pathology)(date|on)|date(of)?(biopsy|bx)",
    "diagnosis": r"(final)?(diagnosis|dx)|outcome",
    "lung cancer": r"(lung)?cancer(diagnos(is|ed))?",
    "diagnosis date": r"((lung)?cancer)?(diagnosis|diagnosed|dx|outcome|cancer)(date|on)|date(of)?(diagnosis|dx)",
    "note": r"notes?|comments?|remarks?",
}
# Beside a surer title, "ID" is a row's number and "Patient" a name.
_ID_TITLES = (
    r"(patient|pat|pt)(id|identifier|number|no)|(patient)?mrn|(medicalrecord|hospital)(number|no)",
    r"id",
    r"patient",
)
_ID = "patient ID"
_DATES = ("birth date", "date", "biopsy date", "diagnosis date")
_YES, _NO = r"y|yes|true|1|x|positive", r"n|no|false|0|none|negative"
_LUNG_CANCER = (
    r"(primary)?lung(cancer|ca|carcinoma|adenocarcinoma)|n?sclc|(non)?smallcell(lung)?(cancer|carcinoma)?"
    r"|adenocarcinoma|squamous(cell)?(carcinoma)?|carcinoid|malignant|cancer"
)
_BLANK = r"|na|nan|null|unknown|unk|notknown|pending|notdone"
# By column: the kind of entry, and the words for each value. An empty value records nothing.
_WORDS: dict[str, tuple[EntryKind, dict[str, str]]] = {
    "smoking": (
        EntryKind.SMOKING,
        {
            "current": r"(current(ly)?|active)(everyday|someday)?(smoker|smoking)?|smoker|y|yes",
            "former": r"(former|ex|past|previous)(smoker)?|quit|stopped",
            "never": r"never(smoker|smoked)?",
        },
    ),
    "family history": (EntryKind.FAMILY_HISTORY, {"yes": _YES, "no": _NO}),
    "biopsy": (
        EntryKind.BIOPSY,
        {
            "malignant": rf"{_LUNG_CANCER}|positive",
            "benign": r"benign|negative|nomalignancy|granuloma|hamartoma",
            "inconclusive": r"inconclusive|nondiagnostic|indeterminate|insufficient",
            "": r"n|no|none",
        },
    ),
    # "No cancer" only says that none is known. It must not put a suspicious nodule's follow-up off, as "benign" does.
    "diagnosis": (
        EntryKind.DIAGNOSIS,
        {
            "lung cancer": _LUNG_CANCER,
            "other cancer": r"othercancer|metastas[ie]s",
            "benign": "benign",
            "": f"{_NO}|nocancer",
        },
    ),
    "lung cancer": (EntryKind.DIAGNOSIS, {"lung cancer": f"{_YES}|{_LUNG_CANCER}", "": f"{_NO}|benign"}),
}
_RISK_FACTORS = (EntryKind.SMOKING, EntryKind.FAMILY_HISTORY)


@dataclass
class Outcome:
    """`refused` has each line's number and why. No message quotes a cell, so none names a patient."""

    rows: int
    ignored_columns: list[str]
    entries: int = 0
    refused: dict[int, str] = field(default_factory=dict)

    @property
    def summary(self) -> str:
        taken = self.rows - len(self.refused)
        return f"Imported {taken} of {self.rows} row(s). New entries: {self.entries}."


@dataclass(frozen=True)
class _Row:
    line: int
    patient: int
    who: PatientId
    entries: list[Entry]


def import_sheet(site: Site, content: bytes, author: str, actor: str) -> Outcome:
    """Raises UserError if the file as a whole cannot be used."""
    sheet = _read(content)
    outcome = Outcome(
        len(sheet.lines), [title for name, title in sheet.titles.items() if name[0] == "?" and title.strip()]
    )
    orders = {name: order_of(sheet.titles.get(name, ""), _date_cells(sheet)) for name in _DATES}
    register, rows = Register(entries.everyone(site.database)), []
    for line in sheet.lines:
        try:
            rows.append(_row(line, orders, register, author))
        except UserError as error:
            outcome.refused[line.number] = str(error)
    outcome.refused = dict(sorted((outcome.refused | _contradictions(rows)).items()))
    sound = (Addition(row.who, partial(_news, row.entries)) for row in rows if row.line not in outcome.refused)
    try:
        for batch in batched(sound, _ROWS_AT_ONCE, strict=False):
            outcome.entries += entries.add_all(site.database, batch)
            make_way()
    finally:
        site.database.note(None, f"Imported a spreadsheet. New entries: {outcome.entries}.", actor)
    return outcome


def _read(content: bytes) -> Sheet:
    if len(content) > MOST_BYTES:
        raise UserError(TOO_LARGE)
    for id_titles in _ID_TITLES:
        with suppress(NoHeader):
            sheet = read_sheet(
                content, "The file", partial(_column, _TITLES | {_ID: id_titles}), [_ID, *_TITLES], [_ID]
            )
            break
    else:
        raise UserError("The file has no header row with a column named Patient ID or MRN, and others beside it.")
    if len(sheet.lines) > MOST_ROWS:
        raise UserError(TOO_LARGE)
    if sheet.titles.keys().isdisjoint({*_WORDS, "pack-years"}):
        raise UserError("The file has no column for smoking, pack-years, family history, biopsy or diagnosis.")
    return sheet


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text.casefold())


def _column(columns: dict[str, str], title: str) -> str:
    """One that is not known gets a name that starts with `?`."""
    plain = _plain(re.sub(r"\([^()]*\)|\[[^][]*\]|(?i:\b[dmy]+[/.-][dm]+[/.-][dy]+)", "", title[:200]))
    return next((name for name, titles in columns.items() if re.fullmatch(titles, plain)), f"?{title.strip()}")


def _date_cells(sheet: Sheet) -> Iterator[str]:
    return (line.cells.get(name, "") for line in sheet.lines for name in _DATES)


def _row(line: Line, orders: dict[str, Order | None], register: Register, author: str) -> _Row:
    if line.fault:
        raise UserError(f"{line.fault.capitalize()}.")
    cells = defaultdict(str, line.cells)

    def day(column: str) -> date | None:
        return None if _is_blank(cells[column]) else read_day(cells[column], orders[column], column)

    patient, who = register.find(cells[_ID], cells["issuer"], day("birth date"))
    return _Row(line.number, patient, who, list(_entries(cells, day, author)))


def _is_blank(cell: str) -> bool:
    return cell != "+" and re.fullmatch(_BLANK, _plain(cell)) is not None


def _value(column: str, cell: str) -> str:
    kind, words = _WORDS[column]
    if _is_blank(cell):
        return ""
    word = _plain(re.sub(r"[.,]0+$", "", cell))
    for value, pattern in words.items():
        if re.fullmatch(pattern, word) and not re.search(r"^-|[?<>]", cell):  # such a sign changes the meaning
            return value
    wanted = ("yes", "no") if column == "lung cancer" else VALUES[kind]
    raise UserError(f"The cell for {column} is not understood. Write one of: {', '.join(wanted)}.")


def _entries(cells: dict[str, str], day: Callable[[str], date | None], author: str) -> Iterator[Entry]:
    values = {column: _value(column, cells[column]) for column in _WORDS}
    if (cancer := values.pop("lung cancer")) and values["diagnosis"] not in ("", cancer):
        raise UserError("The cells for diagnosis and lung cancer disagree.")
    values["diagnosis"] = values["diagnosis"] or cancer
    pack_years = "" if _is_blank(cells["pack-years"]) else cells["pack-years"]
    values["smoking"] = values["smoking"] or ("unknown" if pack_years else "")
    for column, value in values.items():
        kind = _WORDS[column][0]
        own_day = None if kind in _RISK_FACTORS else day(f"{column} date")
        if not value:
            if own_day and not (cells[column] or (column == "diagnosis" and cells["lung cancer"])):
                raise UserError(f"There is a {column} date, but no {column}. Write its result, or `pending`.")
            continue
        when = own_day or day("date") or (date.today() if kind in _RISK_FACTORS else None)
        if when is None:
            raise UserError(f"The {column} has no date. Give it in a column named `{column} date`.")
        smoked = pack_years if kind == EntryKind.SMOKING else ""
        yield checked(kind, value, when, pack_years=smoked, note=cells["note"], author=author)


def _contradictions(rows: Sequence[_Row]) -> dict[int, str]:
    """Two biopsies of one day may differ. Nothing else may."""
    said: dict[object, list[tuple[int, Entry]]] = defaultdict(list)
    for row in rows:
        for entry in (entry for entry in row.entries if entry.kind != EntryKind.BIOPSY):
            said[row.patient, entry.kind, entry.day].append((row.line, entry))
    return {
        line: f"Lines {same[0][0]} and {other} are of one patient, and disagree on {entry.kind}."
        for same in said.values()
        if (other := next((line for line, entry in same if _gist(entry) != _gist(same[0][1])), None))
        for line, entry in same
    }


def _gist(entry: Entry) -> object:
    return entry.value, entry.pack_years


def _news(wanted: Sequence[Entry], present: Sequence[Entry]) -> list[Entry]:
    """An outcome is known by its day. A risk factor is news if it differs from what was known by its day."""
    news = []
    for entry in wanted:
        known = [one for one in present if one.kind == entry.kind and one.day <= entry.day]
        known = known[-1:] if entry.kind in _RISK_FACTORS else [one for one in known if one.day == entry.day]
        if _gist(entry) not in map(_gist, known):
            news.append(entry)
    return news
