"""Lay the figures out as plots. Positions are in the units of the SVG's view box; a template draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from dicom_node.programme.figures import Figures, Measure, Rate

_MOST_MONTHS = 36
_MOST_MONTH_LABELS = 5
_LEFT, _RIGHT, _TOP = 44, 400, 30
_ROW, _HEIGHT = 38, 140


@dataclass(frozen=True)
class Mark:
    """A share with its interval, which runs from (x1, y1) to (x2, y2)."""

    x: float
    y: float
    ends: tuple[float, float, float, float]
    title: str


@dataclass(frozen=True)
class Label:
    x: float
    y: float
    text: str
    anchor: str = "middle"


@dataclass(frozen=True)
class Plot:
    title: str
    height: float
    grid: list[tuple[float, float, float, float]]
    labels: list[Label]
    marks: list[Mark]
    published: list[tuple[float, float]]


def plots(figures: Figures) -> dict[str, Plot]:
    months = figures.by_month
    return {
        "measures": _beside("This programme (●) and the published (◆)", figures.measures),
        "adherence": _beside("Adherence, by category", figures.adherence),
        "categories": _beside("Categories here (●) and as usual (◆)", figures.categories),
        "positive": _over_time("Positive screens, by month", figures.positive_by_month),
        "rejected": _over_time("The node's nodules that were rejected", {one.group: one.rejected for one in months}),
        "added": _over_time("Signed nodules that were added", {one.group: one.added for one in months}),
        "changed": _over_time("Exams whose category was changed", {one.group: one.changed for one in months}),
    }


def _ticks(rates: Sequence[Rate], least: float = 0) -> list[float]:
    """Round shares from 0 that reach past every interval."""
    top = max(least, 0.04, *(rate.interval[1] for rate in rates if rate.interval))
    step = next(step for step in (0.01, 0.02, 0.05, 0.1, 0.2) if top <= 5 * step)
    return [step * at for at in range(ceil(round(top / step, 6)) + 1)]


def _beside(title: str, measures: Sequence[Measure]) -> Plot:
    ticks = _ticks([one.rate for one in measures], max(one.published or 0 for one in measures))
    left, bottom = 16, _TOP + _ROW * len(measures)

    def x(share: float) -> float:
        return round(left + (_RIGHT - left) * share / ticks[-1], 1)

    labels = [Label(x(tick), bottom + 16, f"{tick:.0%}") for tick in ticks]
    plot = Plot(title, bottom + 24, [(x(tick), _TOP, x(tick), bottom) for tick in ticks], labels, [], [])
    for at, measure in enumerate(measures):
        y, rate = _TOP + _ROW * at + 27, measure.rate
        labels.append(Label(left + 4, y - 12, measure.name if rate.of else f"{measure.name}: no cases", "start"))
        if rate.interval:
            low, high = map(x, rate.interval)
            plot.marks.append(Mark(x(rate.count / rate.of), y, (low, y, high, y), f"{measure.name}: {rate}"))
        if measure.published:
            plot.published.append((x(measure.published), y))
    return plot


def _over_time(title: str, by_month: Mapping[str, Rate]) -> Plot:
    """The latest months. One without an exam is a gap."""
    numbered = {12 * int(month[:4]) + int(month[5:]) - 1: rate for month, rate in by_month.items() if rate.of}
    last = max(numbered, default=0)
    shown = {month: rate for month, rate in numbered.items() if month > last - _MOST_MONTHS}
    first, ticks, bottom = min(shown, default=0), _ticks(list(shown.values())), _TOP + 6 + _HEIGHT

    def x(month: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (month - first + 0.5) / (last - first + 1), 1)

    def y(share: float) -> float:
        return round(bottom - _HEIGHT * share / ticks[-1], 1)

    def name(month: int) -> str:
        return f"{month // 12}-{month % 12 + 1:02}"

    labels = [Label(_LEFT - 6, y(tick) + 4, f"{tick:.0%}", "end") for tick in ticks]
    if shown:
        every = ceil((last - first + 1) / _MOST_MONTH_LABELS)
        labels += [Label(x(month), bottom + 18, name(month)) for month in range(first, last + 1, every)]
    else:
        labels.append(Label((_LEFT + _RIGHT) / 2, bottom + 18, "no cases"))
    marks = [
        Mark(x(month), y(rate.count / rate.of), (x(month), y(ends[0]), x(month), y(ends[1])), f"{name(month)}: {rate}")
        for month, rate in shown.items()
        if (ends := rate.interval)
    ]
    return Plot(title, bottom + 26, [(_LEFT, y(tick), _RIGHT, y(tick)) for tick in ticks], labels, marks, [])
