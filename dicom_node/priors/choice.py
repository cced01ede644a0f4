"""Which of the earlier series an exam is compared with."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date

from storage.searches import OUTSTANDING
from storage.tables.exams import OWN_RANK, Retrieval, Study
from storage.tables.states import RetrievalState

_YEAR_DAYS = 365
_MOST_SERIES = 3  # of one study, in the hope that together they show the whole lungs


@dataclass(frozen=True)
class EarlierStudy:
    fetched: list[Retrieval]
    to_fetch: Retrieval | None

    @property
    def first(self) -> Retrieval:
        return next(filter(None, [*self.fetched, self.to_fetch]))

    @property
    def is_partial(self) -> bool:
        return bool(self.fetched) and all(series.partial for series in self.fetched)


def days_off_a_year(earlier: date, day: date) -> int:
    return abs((day - earlier).days - _YEAR_DAYS)


def wanted(study: Study, known: Iterable[Retrieval]) -> list[EarlierStudy]:
    """One study a day: those that a person chose, and the latest. Of those that may show the whole lungs, also the
    latest, the one nearest a year ago, and perhaps the oldest.
    """
    if (day := study.day) is None:
        return []
    by_study: dict[str, list[Retrieval]] = defaultdict(list)
    for series in sorted(known, key=lambda series: (series.rank, series.series_uid)):
        if series.study_uid not in study.excluded_priors:
            by_study[series.study_uid].append(series)
    standing = sorted(filter(None, map(_standing, by_study.values())), key=lambda one: not one.fetched)
    choices = [one for one in standing if one.first.study_uid in study.chosen_priors]
    if whole := [one for one in standing if not one.is_partial]:
        choices.append(max(whole, key=lambda one: one.first.day))
        choices.append(min(whole, key=lambda one: days_off_a_year(one.first.day, day)))
        if study.wants_oldest:
            choices.append(min(whole, key=lambda one: one.first.day))
    choices += sorted(standing, key=lambda one: one.first.day)[-1:]
    by_day: dict[date, EarlierStudy] = {}
    for choice in choices:
        by_day.setdefault(choice.first.day, choice)
    return list(by_day.values())


def _standing(series: list[Retrieval]) -> EarlierStudy | None:
    fetched = [one for one in series if one.state == RetrievalState.FETCHED]
    could_add = all(one.partial and one.rank != OWN_RANK for one in fetched) and len(fetched) < _MOST_SERIES
    untried = (one for one in series if one.state in OUTSTANDING and one.state != RetrievalState.FAILED)
    to_fetch = next(untried, None) if could_add else None
    return EarlierStudy(fetched, to_fetch) if fetched or to_fetch else None
