"""The programme's figures beside the published ones, and the node beside its own radiologists."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from math import sqrt

from dicom_node.programme.course import ADHERENCE_MONTHS, months_after
from dicom_node.programme.standings import catch_up
from dicom_node.site import Site
from inference.findings import BENIGN, FINAL, SUSPICIOUS
from storage.programme import lists
from storage.programme.standings import AnyRow

_Z = 1.959964
_POSITIVE = ("3", *SUSPICIOUS)
_MCKEE, _PINSKY = "McKee, JACR 2015", "Pinsky, Ann Intern Med 2015"


@dataclass(frozen=True)
class Rate:
    count: int
    of: int

    @property
    def share(self) -> float | None:
        return self.count / self.of if self.of else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """Wilson's, at 95%."""
        if not self.of:
            return None
        middle = self.count + _Z**2 / 2
        reach = _Z * sqrt(self.count * (self.of - self.count) / self.of + _Z**2 / 4)
        return max((middle - reach) / (self.of + _Z**2), 0), min((middle + reach) / (self.of + _Z**2), 1)

    def __str__(self) -> str:
        if self.interval is None:
            return "no cases"
        return "{:,}/{:,} = {:.1%} ({:.1%} to {:.1%})".format(self.count, self.of, self.count / self.of, *self.interval)


@dataclass(frozen=True)
class Measure:
    name: str
    rate: Rate
    published: float | None = None
    source: str = ""


@dataclass(frozen=True)
class Agreement:
    """Of the exams that were signed in one group: a month of exams, or a scanner."""

    group: str
    exams: int
    rejected: Rate  # of the node's nodules
    added: Rate  # of the signed nodules, as is `accepted`
    accepted: Rate
    changed: Rate  # of the exams
    raised: int


@dataclass(frozen=True)
class Figures:
    years: list[str]  # all that have a screen
    screens: int
    incomplete: int  # category 0, which no measure counts
    too_recent: Rate  # cancers so far, of the positive screens that are not yet 12 months old
    measures: list[Measure]
    adherence: list[Measure]
    categories: list[Measure]
    positive_by_month: dict[str, Rate]
    by_month: list[Agreement]
    by_scanner: list[Agreement]


def figures(site: Site, year: str = "", scanner: str | None = None) -> Figures:
    """Of the exams made in that year, or of all. `scanner` narrows only `by_month`."""
    catch_up(site)
    today = date.today()
    everything = lists.screen_counts(site.database, months_after(today, -12), today)
    screens = [row for row in everything if row.month.startswith(year)]
    complete = [row for row in screens if row.category != "0"]
    positive = [row for row in complete if row.category in _POSITIVE]
    readings = [row for row in lists.reading_counts(site.database) if row.month.startswith(year)]
    all_cancers, old_cancers = (_rate(positive, weight, _has_cancer) for weight in ("screens", "year_old"))
    return Figures(
        years=sorted({row.month[:4] for row in everything}, reverse=True),
        screens=sum(row.screens for row in screens),
        incomplete=sum(row.screens for row in screens if row.category == "0"),
        too_recent=Rate(all_cancers.count - old_cancers.count, all_cancers.of - old_cancers.of),
        measures=_measures(complete, old_cancers),
        adherence=_adherence([row for row in complete if row.adhered is not None]),
        categories=[
            Measure(name, _rate(complete, "screens", _is_among(categories)), usual)
            for name, categories, usual in (("1 or 2", BENIGN, 0.84), ("3", ("3",), 0.09), ("4", SUSPICIOUS, 0.07))
        ],
        positive_by_month={
            month: _rate(rows, "screens", _is_among(_POSITIVE)) for month, rows in _grouped(complete, "month")
        },
        by_month=[_agreement(*group) for group in _grouped(_of_scanner(readings, scanner), "month")],
        by_scanner=[_agreement(*group) for group in _grouped(readings, "scanner")],
    )


def _measures(complete: Sequence[AnyRow], predictive_value: Rate) -> list[Measure]:
    is_positive = _is_among(_POSITIVE)
    baseline, later = ([row for row in complete if row.is_baseline == first] for first in (True, False))
    false = [_rate((row for row in rows if not row.cancer), "year_old", is_positive) for rows in (baseline, later)]
    return [
        Measure("Positive screens, at baseline", _rate(baseline, "screens", is_positive), 0.106, _MCKEE),
        Measure("Positive screens, later", _rate(later, "screens", is_positive)),
        Measure("Positive predictive value", predictive_value, 0.173, _MCKEE),
        Measure("False-positive rate, at baseline", false[0], 0.128, _PINSKY),
        Measure("False-positive rate, later", false[1], 0.053, _PINSKY),
    ]


def _adherence(asked: Sequence[AnyRow]) -> list[Measure]:
    def measure(name: str, rows: Iterable[AnyRow]) -> Measure:
        return Measure(name, _rate(rows, "past_window", lambda row: row.adhered))

    return [
        measure("All categories", asked),
        *(
            measure(
                f"{' or '.join(group)}, within {ADHERENCE_MONTHS[group[0]]} months", filter(_is_among(group), asked)
            )
            for group in (BENIGN, ("3",), ("4A",), FINAL)
        ),
    ]


def _agreement(group: str, rows: Sequence[AnyRow]) -> Agreement:
    found, rejected, added, accepted = (
        sum(getattr(row, name) for row in rows) for name in ("found", "rejected", "added", "accepted")
    )
    signed, changed = found - rejected + added + accepted, _rate(rows, "exams", lambda row: row.shift != 0)
    raised = sum(row.exams for row in rows if row.shift > 0)
    return Agreement(
        group, changed.of, Rate(rejected, found), Rate(added, signed), Rate(accepted, signed), changed, raised
    )


def _rate(rows: Iterable[AnyRow], weight: str, counts: Callable[[AnyRow], bool]) -> Rate:
    weighted = [(getattr(row, weight), counts(row)) for row in rows]
    return Rate(sum(size for size, hit in weighted if hit), sum(size for size, _ in weighted))


def _is_among(categories: Sequence[str]) -> Callable[[AnyRow], bool]:
    return lambda row: row.category in categories


def _has_cancer(row: AnyRow) -> bool:
    return bool(row.cancer)


def _of_scanner(readings: Iterable[AnyRow], scanner: str | None) -> Iterable[AnyRow]:
    return (row for row in readings if scanner in (None, row.scanner))


def _grouped(rows: Iterable[AnyRow], column: str) -> list[tuple[str, list[AnyRow]]]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, column)].append(row)
    return sorted(groups.items())
