"""Lung-RADS v2022, as pure functions of a nodule's history. Every row that applies is tried, and the highest wins."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from inference.findings import BENIGN, CATEGORIES, FINAL, Attenuation, Category, Change, Size, Timepoint, worst
from inference.rules import cysts
from inference.rules.growth import (
    ANNUAL_DAYS,
    DENSITY,
    GROWTH_TENTHS,
    SIZE,
    SOLID_PART,
    Growth,
    Reading,
    growths,
    solid_part,
    tenths,
    whole,
)

ADULT_YEARS = 18
_MOST_NEW_NODULES = 6
_BY_DENSITY: tuple[Attenuation, ...] = ("non-solid", "part-solid", "solid")
# The follow-up is booked at 6 or 3 months and may fall a little early.
_STEP_DOWN: dict[Category, tuple[int, Category]] = {"3": (150, "2"), "4A": (75, "3")}

_DIAGNOSTIC = "Diagnostic chest CT, PET/CT, tissue sampling or referral."
MEANING: dict[Category, tuple[str, str]] = {
    "0": ("Incomplete", "Compare with prior exams, complete the imaging, or repeat LDCT in 1-3 months."),
    "1": ("Negative", "Screening LDCT in 12 months."),
    "2": ("Benign", "Screening LDCT in 12 months."),
    "3": ("Probably benign", "LDCT in 6 months."),
    "4A": ("Suspicious", "LDCT in 3 months; PET/CT may be considered if the solid part is 8 mm or more."),
    "4B": ("Very suspicious", _DIAGNOSTIC),
    "4X": ("Very suspicious, with added features", _DIAGNOSTIC),
}
Row = tuple[Category, str]  # a category and its reason


@dataclass(frozen=True)
class Assessment:
    change: Change
    category: Category
    reason: str


@dataclass(frozen=True)
class _Standing:
    """A nodule's category at one of its exams, and since when it has held that without growing."""

    category: Category
    since: date


def mean_diameter(long_axis_mm: float, short_axis_mm: float) -> float:
    """Halves round up."""
    return (tenths(long_axis_mm) + tenths(short_axis_mm) + 1) // 2 / 10


def assess(now: Timepoint, earlier: Sequence[Timepoint] = ()) -> Assessment:
    """`earlier` is oldest first.

    An earlier category is the one that was signed. Otherwise it is the one issued, or these rules' if that is higher.
    """
    assert now.size is not None
    readings: list[Reading] = []
    before: _Standing | None = None
    was_absent = False
    for timepoint in (*earlier, now):
        if timepoint.size is not None:
            readings.append(Reading(timepoint.day, timepoint.size))
            assessment = _assess(readings, before, was_absent=was_absent)
            signed = timepoint.lung_rads if timepoint.verdict == "confirmed" else None
            category = signed or worst(assessment.category, timepoint.lung_rads or "1")
            if before is None or category != before.category or assessment.change in ("new", "growing"):
                before = _Standing(category, timepoint.day)
        was_absent = timepoint.size is None
    return assessment


def exam_category(nodules: Sequence[tuple[Change, Category]], doubts: Sequence[str]) -> tuple[Category, str | None]:
    """The category, and why it is 0 or provisional. Each of `doubts` completes "because ..."."""
    category = worst(*(category for _, category in nodules))
    new = sum(change == "new" and category != "1" for change, category in nodules)
    if new > _MOST_NEW_NODULES and category not in FINAL:
        return "0", f"{new} new nodules suggest infection or inflammation."
    if not doubts:
        return category, None
    if category in BENIGN:
        return "0", f"Category 0 because {' and '.join(doubts)}."
    return category, f"Provisional because {' and '.join(doubts)}."


def _assess(readings: list[Reading], before: _Standing | None, *, was_absent: bool) -> Assessment:
    now = readings[-1]
    size, grown = now.size, list(growths(readings))
    rows = [row for growth in grown for row in _growth_rows(growth, now)]
    change: Change
    if was_absent:
        change = "new"
        rows.insert(0, (_when_new(size), f"New: {_described(size)}."))
    elif before is None:
        change = "baseline"
        rows.append((_by_size(size), f"By {'its wall' if size.is_cyst else 'size'}: {_described(size)}."))
    else:
        last = readings[-2]
        change = "growing" if grown else "shrinking" if whole(last.size) - whole(size) > GROWTH_TENTHS else "stable"
        rows += [*_crossings(last, size), *_stepped(before, last, now, grown)]
    if size.proven_benign:
        return Assessment(change, "1" if size.calcified else "2", "A radiologist has marked it as proven benign.")
    if before and before.category in FINAL:
        rows.append(
            (
                before.category,
                f"It has been {before.category} since {before.since}, and only a radiologist lowers that.",
            )
        )
    category, reason = max(rows, key=lambda row: CATEGORIES.index(row[0]))
    if category not in (*BENIGN, "4X") and (feature := _worrying_feature(readings)):
        return Assessment(change, "4X", f"{reason} {feature}")
    return Assessment(change, category, reason)


def _growth_rows(growth: Growth, now: Reading) -> Iterator[Row]:
    """Calcium or a lymph node's shape does not excuse growth."""
    measure, size = growth.measure, now.size
    if row := cysts.growth_row(growth, size):
        yield row
        return
    last, reason, types = measure.value(size), growth.stated(size), _types(growth.since.size, size)
    if growth.over_screens and measure is not DENSITY and (measure is SOLID_PART or types != ("non-solid",)):
        yield "4B", f"{reason}, over several screens."
    if measure is SOLID_PART:
        yield _band(last, (40,), "4A"), f"{reason}."
    for attenuation in types:
        if attenuation == "solid" and measure is SIZE:
            yield _band(last, (80,), "4A"), f"{reason}."
        elif attenuation == "non-solid" and growth.over_screens:
            yield "2", f"{reason}, slowly."
        else:
            yield worst(_size_row(size, attenuation), "3" if attenuation == "part-solid" else "2"), f"{reason}."


def _crossings(last: Reading, size: Size) -> Iterator[Row]:
    """The category by size, if the nodule has moved up into it."""
    before = _by_size(last.size)
    for attenuation in _types(last.size, size):
        category = _by_size(size, attenuation)
        if worst(before, category) != before:
            yield category, f"It crossed a threshold: {_described(size)}, from {_described(last.size)} on {last.day}."


def _stepped(before: _Standing, last: Reading, now: Reading, grown: list[Growth]) -> Iterator[Row]:
    if before.category in FINAL:
        return
    size, days = now.size, (now.day - before.since).days
    if not all(_is_indolent(growth, size) for growth in grown):
        yield before.category, f"It has been {before.category} since {before.since}, and is growing."
        return
    course = "No growth"
    if grown:
        course = "Growth of the cystic part" if size.is_cyst else "Slow growth"
    figures = f"{size.mean_diameter_mm} mm, and {last.size.mean_diameter_mm} mm on {last.day}"
    wait, lower = _STEP_DOWN.get(before.category, (0, "2"))
    if size.calcified:
        yield "1", f"Benign calcification. {course}: {figures}."
    elif size.is_thin_cyst and before.category in BENIGN:
        yield "1", f"A thin-walled cyst is not classified. {course}: {figures}."
    elif days < wait:
        yield before.category, f"{course}: {figures}. After {days} days it is too soon to step down."
    else:
        yield lower, f"{course}: {figures}." + (f" It steps down from {before.category}." if wait else "")


def _is_indolent(growth: Growth, size: Size) -> bool:
    """Growth that does not keep a category from stepping down."""
    if growth.since.size.is_cyst and size.is_cyst:
        return cysts.only_lumen_grew(growth, size)
    return growth.over_screens and _types(growth.since.size, size) == ("non-solid",)


def _worrying_feature(readings: list[Reading]) -> str | None:
    *earlier, now = readings
    if now.size.spiculated:
        return "It is spiculated."
    for old in earlier:
        within_a_year = (now.day - old.day).days <= ANNUAL_DAYS
        ground_glass = old.size.attenuation == "non-solid" and not old.size.is_cyst
        if ground_glass and within_a_year and whole(now.size) >= 2 * whole(old.size):
            return f"Ground glass of {old.size.mean_diameter_mm} mm has doubled since {old.day}."
    return None


def _types(old: Size, new: Size) -> tuple[Attenuation, ...]:
    """The rows that a nodule is held to: of its earlier type and each up to today's, so a new label hides nothing."""
    if old.is_cyst:
        return (new.attenuation,)
    first, last = (_BY_DENSITY.index(size.attenuation) for size in (old, new))
    return _BY_DENSITY[first : max(first, last) + 1]


def _described(size: Size) -> str:
    if size.is_cyst:
        return cysts.described(size)
    kind = "calcified" if size.calcified else "like a lymph node" if is_lymph_node(size) else size.attenuation
    cavitary = " and cavitary" if size.cavity else ""
    core = f" with a solid part of {size.solid_core_mm} mm" if size.solid_core_mm is not None else ""
    return f"{kind}{cavitary}, {size.mean_diameter_mm} mm{core}"


def _band(size_tenths: int, limits: tuple[int, ...], lowest: Category) -> Category:
    return CATEGORIES[CATEGORIES.index(lowest) + bisect_right(limits, size_tenths)]


def is_lymph_node(size: Size) -> bool:
    return size.benign_juxtapleural and size.attenuation == "solid" and whole(size) < 100


def _size_row(size: Size, attenuation: Attenuation) -> Category:
    if attenuation == "solid":
        return _band(whole(size), (60, 80, 150), "2")
    if attenuation == "part-solid":
        return "2" if whole(size) < 60 else _band(solid_part(size), (60, 80), "3")
    return _band(whole(size), (300,), "2")


def _by_size(size: Size, attenuation: Attenuation | None = None) -> Category:
    if size.calcified:
        return "1"
    if size.is_cyst:
        return cysts.category(size)
    return "2" if is_lymph_node(size) else _size_row(size, attenuation or size.attenuation)


def _when_new(size: Size) -> Category:
    if size.calcified or size.is_cyst or is_lymph_node(size) or size.attenuation == "non-solid":
        return _by_size(size)
    if size.attenuation == "solid":
        return _band(whole(size), (40, 60, 80), "2")
    return "3" if whole(size) < 60 else _band(solid_part(size), (40,), "4A")
