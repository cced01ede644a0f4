"""Dates as spreadsheets write them. One that could be two days is refused."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, timedelta
from typing import Literal

from dicom_node.errors import UserError

Order = Literal["day first", "month first"]
_MONTHS = "january february march april may june july august september october november december"
_TIME = re.compile(r"[ t,]+\d{1,2}:\d{2}[\d:.]*( ?[ap]m)?z?([+-]\d\d:?\d\d)?$")
_NUMBERS = re.compile(r"(\d{1,2})([/.-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})\.?")
_SERIAL_ZERO = date(1899, 12, 30)


def order_of(title: str, cells: Iterable[str]) -> Order | None:
    """How a column writes 03/04/2026: as its title says, or as all the cells do that can be read in only one way."""
    if stated := re.search(r"\b(dd?[/.-]mm?|mm?[/.-]dd?)[/.-]yy", title.lower()):
        return "day first" if stated[1][0] == "d" else "month first"
    seen: set[Order] = set()
    for parts in filter(None, (_NUMBERS.fullmatch(_plain(cell)) for cell in cells)):
        first, second = int(parts[1]), int(parts[3])
        if parts[2] != "." and min(first, second) <= 12 < max(first, second) <= 31:
            seen.add("day first" if first > 12 else "month first")
    return seen.pop() if len(seen) == 1 else None


def read_day(cell: str, order: Order | None, what: str) -> date:
    """Raises UserError, which names the cell as `what`."""
    text = _plain(cell)
    with suppress(ValueError):
        if parts := re.fullmatch(r"(\d{4})[/.-](\d{1,2})[/.-](\d{1,2})", text) or re.fullmatch(
            r"(\d{4})(\d\d)(\d\d)", text
        ):
            return date(*map(int, parts.groups()))
        if parts := re.fullmatch(r"(\d{5})([.,]\d+)?", text):  # a date in a cell that is formatted as a number
            return _SERIAL_ZERO + timedelta(int(parts[1]))
        if parts := re.fullmatch(r"(\d{1,2})(?:st|nd|rd|th)?[ ./-]*([a-z]{3,9})[ .,/-]*(\d{4}|\d{2})", text):
            return _date(parts[3], _month(parts[2]), int(parts[1]))
        if parts := re.fullmatch(r"([a-z]{3,9})[ ./-]*(\d{1,2})(?:st|nd|rd|th)?[ ,/-]+(\d{4}|\d{2})", text):
            return _date(parts[3], _month(parts[1]), int(parts[2]))
        if parts := _NUMBERS.fullmatch(text):
            first, second = int(parts[1]), int(parts[3])
            if max(first, second) > 12 or first == second:
                return _date(parts[4], min(first, second), max(first, second))
            if order == "month first":
                return _date(parts[4], first, second)
            if order == "day first" or parts[2] == ".":
                return _date(parts[4], second, first)
            raise UserError(
                f"The {what} could have the day or the month first. Write it as YYYY-MM-DD, or put DD/MM/YYYY or"
                " MM/DD/YYYY in the column's title."
            )
    raise UserError(f"The {what} is not a whole, valid date. Write it as YYYY-MM-DD.")


def _plain(cell: str) -> str:
    return _TIME.sub("", " ".join(cell.lower().split()))


def _month(name: str) -> int:
    """0, which no date has, if it is none."""
    return next((at for at, month in enumerate(_MONTHS.split(), 1) if month.startswith(name)), 0)


def _date(year: str, month: int, day: int) -> date:
    """A year of two digits is the latest such year that has begun."""
    this_year = date.today().year
    return date(int(year) if len(year) == 4 else this_year - (this_year - int(year)) % 100, month, day)
