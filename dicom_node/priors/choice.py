"""Which of the earlier series an exam is compared with."""

from collections.abc import Iterable
from datetime import date

from storage.tables import Retrieval, RetrievalState

_YEAR_DAYS = 365


def days_off_a_year(earlier: date, day: date) -> int:
    return abs((day - earlier).days - _YEAR_DAYS)


def wanted(known: Iterable[Retrieval], day: date, *, oldest: bool) -> list[Retrieval]:
    """The best series still standing of the latest study, of the one nearest a year ago, and perhaps of the oldest."""
    standing = [r for r in known if r.state not in (RetrievalState.PASSED_OVER, RetrievalState.REJECTED)]
    standing.sort(key=lambda r: (r.state != RetrievalState.FETCHED, r.rank, r.series_uid))
    if not standing:
        return []
    choices = [max(standing, key=lambda r: r.day), min(standing, key=lambda r: days_off_a_year(r.day, day))]
    if oldest:
        choices.append(min(standing, key=lambda r: r.day))
    return list({retrieval.day: retrieval for retrieval in reversed(choices)}.values())[::-1]
