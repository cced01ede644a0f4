"""Read a CSV as a spreadsheet saves it, and write one that a spreadsheet will not run."""

import csv
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from io import StringIO

from dicom_node.errors import UserError

UTF8_MARK = "\ufeff"  # Excel needs it at the start
_MOST_TITLE_LINES = 50


class NoHeader(UserError):
    """No row has the required columns."""


@dataclass(frozen=True)
class Line:
    number: int
    cells: dict[str, str]
    fault: str | None


@dataclass(frozen=True)
class Sheet:
    delimiter: str
    titles: dict[str, str]  # each column's name, and its title in the file
    lines: list[Line]


def read_sheet(
    content: bytes, what: str, name_of: Callable[[str], str], known: Collection[str], required: Collection[str]
) -> Sheet:
    """`what` names the file in messages. Titles above the header, empty rows and repeated headers are passed over."""
    try:
        lines = StringIO(content.decode("utf-8-sig"), newline="").readlines()
    except UnicodeDecodeError as error:
        raise UserError(f'{what} is not UTF-8. Save it as "CSV UTF-8".') from error
    try:
        start, delimiter, titles = _header(lines, what, name_of, required)
        reader = csv.reader([*lines[start + 1 :], "\n"], delimiter=delimiter, skipinitialspace=True)
        rows = [(start + 1 + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{what} has a cell that is too long. Is a quotation mark left open?") from error
    if rows[-1][1]:  # the empty line that was added has gone into a cell
        raise UserError(f"{what} has a quotation mark that is never closed.")
    names, found = list(map(name_of, titles)), []
    if twice := next((name for name in known if names.count(name) > 1), None):
        raise UserError(f"{what} has two columns named {twice}.")
    for number, cells in rows:
        if any(cells) and not all(name_of(cell) == name for cell, name in zip(cells, names, strict=False)):
            fault = "it has more cells than the header; quote a cell that holds the separator"
            found.append(
                Line(number, dict(zip(names, cells, strict=False)), fault if any(cells[len(names) :]) else None)
            )
    return Sheet(delimiter, dict(zip(names, titles, strict=True)), found)


class _Formula(str):
    """One of our own, whose value is a text."""


def kept_as_text(number: str) -> str:
    """For an ID that a spreadsheet would take for a number or a date, and so change: `="007"` shows as 007."""
    is_safe = number == "0" or re.fullmatch(r"[1-9][0-9]{0,10}", number)
    return _Formula(f'="{number}"') if re.fullmatch(r"[0-9][0-9eE.:/ -]*", number) and not is_safe else number


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    text = StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def _header(
    lines: list[str], what: str, name_of: Callable[[str], str], required: Collection[str]
) -> tuple[int, str, list[str]]:
    for at, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in ",;\t|":
            titles = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if sum(map(bool, titles)) > 1 and set(map(name_of, titles)).issuperset(required):
                return at, delimiter, titles
    raise NoHeader(f"{what} has no header row with the columns {', '.join(required)}.")


def _inert(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula."""
    is_text = isinstance(value, str) and not isinstance(value, _Formula)
    return f"'{value}" if is_text and str(value).lstrip()[:1] in tuple("=+-@") else value
