"""Whether a nodule has grown, judged over all its exams against the noise of measuring it.

Its whole size, its solid part and its density are each followed by themselves, whatever type it was called. So are a
cyst's wall, chambers and opacity. Sizes are compared in whole tenths of a millimetre.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Literal

from inference.findings import Size

GROWTH_TENTHS = 15
ANNUAL_DAYS = 456  # annual screens often run to 15 months
_JITTER_TENTHS = 2
_REPEAT_SHARE, _REPEAT_TENTHS = 0.08, (4, 9)  # how far a repeat scan moves a diameter: 27% of the volume, within limits
_LEAST_BULK_MM = 0.5
_DENSER_HU, _REPEAT_HU = 200, 140
_THICKER_TENTHS, _REPEAT_WALL_TENTHS = 10, 5


@dataclass(frozen=True)
class Reading:
    """An exam in which the nodule was measured."""

    day: date
    size: Size


@dataclass(frozen=True)
class Measure:
    name: Literal["size", "solid part", "density", "wall", "chambers", "opacity"]
    value: Callable[[Size], int]  # tenths of a mm, HU or a count
    grew: Callable[[Size, Size], bool]  # by enough to be growth
    rose: Callable[[Size, Size], bool]  # by more than a repeat scan would


@dataclass(frozen=True)
class Growth:
    measure: Measure
    since: Reading
    over_screens: bool  # it took more than 15 months, and an exam in between shows a part of it
    by_node: bool = False  # only the node's own figures show it, and not those that a radiologist corrected

    def stated(self, now: Size) -> str:
        first, last = self.measure.value(self.since.size), self.measure.value(now)
        if self.measure in (DENSITY, OPACITY):
            figures = f"rose from {first} to {last} HU"
        elif self.measure is CHAMBERS:
            figures = f"rose from {first} to {last}"
        else:
            figures = f"grew from {first / 10} to {last / 10} mm"
        whose = ", as the software measures it" if self.by_node else ""
        return f"Its {self.measure.name} {figures} since {self.since.day}{whose}"


def tenths(mm: float) -> int:
    return round(mm * 10)


def whole(size: Size) -> int:
    return tenths(size.mean_diameter_mm)


def solid_part(size: Size) -> int:
    """As measured. Only without a measurement does the type stand in for it."""
    if size.solid_core_mm is not None:
        return tenths(size.solid_core_mm)
    if size.core_range_mm:
        return min(tenths(size.core_range_mm[0]), whole(size))
    return whole(size) if size.attenuation == "solid" else 0


def growths(readings: Sequence[Reading]) -> Iterator[Growth]:
    """Each measure and earlier exam against which the last reading shows growth.

    What a radiologist has measured today is compared with the signed sizes alone. What the node has measured is
    compared with its own earlier figures too, so that a correction neither makes growth nor hides it.
    """
    if not any(reading.size.by_node for reading in readings[:-1]):
        yield from _growths(readings)
        return
    own, today = [Reading(one.day, as_node_measured(one.size)) for one in readings], readings[-1].size
    for growth in _growths(readings):
        is_artefact = growth.since.size.by_node and is_unchanged(growth.measure, own[-2].size, own[-1].size)
        if _is_overruled(growth.measure, today) or not is_artefact:
            yield growth
    yield from (replace(growth, by_node=True) for growth in _growths(own) if not _is_overruled(growth.measure, today))


def as_node_measured(size: Size) -> Size:
    """With the node's own figures, and still of the type that it was given."""
    if (own := size.by_node) is None:
        return size
    figures = own.model_dump(exclude={"overruled"}) | {"solid_core_mm": None, "by_hand": (), "by_node": None}
    if size.attenuation == "part-solid":
        strict_mm, _ = own.core_range_mm or (0, 0)
        figures["solid_core_mm"] = min(own.solid_core_mm or strict_mm, own.mean_diameter_mm)
    return size.model_copy(update=figures)


def is_unchanged(measure: Measure, old: Size, new: Size) -> bool:
    """To within a repeat scan, either way."""
    return not (measure.rose(old, new) or measure.rose(new, old))


def _is_overruled(measure: Measure, size: Size) -> bool:
    aspects = {SIZE: {"long_axis", "short_axis"}, SOLID_PART: {"attenuation", "solid_core_mm"}}.get(measure, set())
    return size.by_node is not None and not {"outline", *aspects}.isdisjoint(size.by_node.overruled)


def _growths(readings: Sequence[Reading]) -> Iterator[Growth]:
    """For each measure, the latest exam first."""
    *earlier, now = readings
    for measure in (SIZE, SOLID_PART, DENSITY, *OF_CYSTS):
        for at, reference in reversed(list(enumerate(earlier))):
            old, between = reference.size, [reading.size for reading in earlier[at + 1 :]]
            if not _applies(measure, old, now.size) or not measure.grew(old, now.size):
                continue
            # Growth that an exam in between showed already counts again only if it has gone on.
            if any(measure.grew(old, middle) and not measure.rose(middle, now.size) for middle in between):
                continue
            long_ago = bool(between) and (now.day - reference.day).days > ANNUAL_DAYS
            # Among many screens one reads low by chance, so the like readings before it must be exceeded too.
            alike = [reading.size for reading in earlier[:at] if not measure.grew(old, reading.size)]
            if long_ago and not all(measure.grew(size, now.size) for size in alike):
                continue
            under_way = any(measure.value(middle) - measure.value(old) > _JITTER_TENTHS for middle in between)
            yield Growth(measure, reference, over_screens=long_ago and under_way)


def _applies(measure: Measure, old: Size, new: Size) -> bool:
    if measure is SIZE:
        return True
    if measure not in OF_CYSTS:
        return old.attenuation != "solid" and not (old.is_cyst and new.is_cyst)
    if new.is_thin_cyst or not old.cavity:
        return False
    if measure is OPACITY:
        return old.is_atypical_cyst or (old.is_cyst and new.cavity is not None)
    return new.cavity is not None and (old.is_cyst or new.is_cyst)


def _wall(size: Size) -> int:
    return tenths(size.cavity.wall_mm) if size.cavity else 0


def _chambers(size: Size) -> int:
    return size.cavity.chambers if size.cavity else 0


def _has_more_chambers(old: Size, new: Size) -> bool:
    """Among many chambers, a repeat scan shows or hides a septum."""
    return _chambers(new) - _chambers(old) > _chambers(old) // 3


def _repeat_noise(size_tenths: int) -> float:
    least, most = _REPEAT_TENTHS
    return min(max(_REPEAT_SHARE * size_tenths, least), most)


def _bulk_mm(old: Size, new: Size) -> float:
    """An irregular nodule's axes shift with the slice that happens to be its largest; its volume does not."""
    if old.has_axes_by_hand or new.has_axes_by_hand:
        return new.mean_diameter_mm - old.mean_diameter_mm
    return math.cbrt(6 / math.pi * new.volume_mm3) - math.cbrt(6 / math.pi * old.volume_mm3)


def _size_grew(old: Size, new: Size) -> bool:
    return whole(new) - whole(old) > GROWTH_TENTHS and _bulk_mm(old, new) > _LEAST_BULK_MM


def _size_rose(old: Size, new: Size) -> bool:
    return whole(new) - whole(old) > _repeat_noise(whole(old)) and _bulk_mm(old, new) > _LEAST_BULK_MM / 2


def _gain_hu(old: Size, new: Size) -> float:
    return 0 if old.mean_hu is None or new.mean_hu is None else new.mean_hu - old.mean_hu


def _is_more_solid(old: Size, new: Size) -> bool:
    """Another breath or kernel can tip a borderline density over, so the old solid part is read generously."""
    generous = tenths(old.core_range_mm[1]) if old.core_range_mm else 0
    return solid_part(new) > generous or _gain_hu(old, new) > _REPEAT_HU


def _core_grew(old: Size, new: Size) -> bool:
    return solid_part(new) - solid_part(old) > GROWTH_TENTHS and _is_more_solid(old, new)


def _core_rose(old: Size, new: Size) -> bool:
    return solid_part(new) - solid_part(old) > _repeat_noise(solid_part(old)) and _is_more_solid(old, new)


SIZE = Measure("size", whole, _size_grew, _size_rose)
SOLID_PART = Measure("solid part", solid_part, _core_grew, _core_rose)
DENSITY = Measure(
    "density",
    value=lambda size: round(size.mean_hu or 0),
    grew=lambda old, new: _gain_hu(old, new) > _DENSER_HU,
    rose=lambda old, new: _gain_hu(old, new) > _REPEAT_HU,
)
WALL = Measure(
    "wall",
    _wall,
    grew=lambda old, new: _wall(new) - _wall(old) > _THICKER_TENTHS,
    rose=lambda old, new: _wall(new) - _wall(old) > _REPEAT_WALL_TENTHS,
)
CHAMBERS = Measure("chambers", _chambers, _has_more_chambers, _has_more_chambers)
OPACITY = Measure("opacity", DENSITY.value, DENSITY.grew, DENSITY.rose)
OF_CYSTS = (WALL, CHAMBERS, OPACITY)
