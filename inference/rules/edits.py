"""A nodule as a radiologist has corrected it, and which corrections still hold in a later exam."""

from collections.abc import Sequence
from datetime import date
from typing import Any, get_args

import numpy as np

from inference.findings import Aspect, Axis, Edit, NodeSize, Nodule, Size, Timepoint, point
from inference.rules.growth import SIZE, Reading, as_node_measured, growths, is_unchanged
from inference.rules.lung_rads import mean_diameter

TRAITS: tuple[Aspect, ...] = ("spiculated", "calcified", "benign_juxtapleural", "proven_benign")
_AXES = ("long_axis", "short_axis")
_LEAST_AXIS_MM = 0.5


def corrected(nodule: Nodule, edit: Edit) -> Nodule:
    """What the edit leaves as None stays as it was. Axes that were set by hand change neither outline nor volume."""
    fields: dict[str, Any] = dict(nodule) | dict(edit.outline or {})
    axes = [getattr(edit, name) or Axis(mm=fields[f"{name}_mm"], ends=fields[f"{name}_ends"]) for name in _AXES]
    long, short = sorted(axes, key=lambda axis: -axis.mm)
    fields |= {"long_axis_mm": long.mm, "long_axis_ends": long.ends}
    fields |= {"short_axis_mm": short.mm, "short_axis_ends": short.ends}
    fields["mean_diameter_mm"] = mean_diameter(long.mm, short.mm)
    fields |= _type(nodule, edit, fields["mean_diameter_mm"], fields["core_range_mm"])
    fields |= {trait: value for trait in TRAITS if (value := getattr(edit, trait)) is not None}
    if edit.spiculated and not edit.benign_juxtapleural:  # a lymph node is smooth
        fields["benign_juxtapleural"] = False
    if edit.site:
        fields |= {"side": edit.site[0], "lobe": edit.site[1], "near_fissure": False}
    edited = {name for name, value in edit if value is not None}
    if nodule.by_node or edited & {"outline", "solid_core_mm", *_AXES}:
        own = nodule.by_node or NodeSize(**dict(nodule))
        fields["by_node"] = own.model_copy(update={"overruled": _in_order({*edited, *own.overruled})})
    return Nodule.model_validate(fields | {"by_hand": _in_order({*edited, *nodule.by_hand})})


def stretched(axis: Axis, mm: float) -> Axis:
    """About its middle."""
    middle = np.mean(axis.ends, axis=0)
    one, other = map(point, middle + (axis.ends - middle) * mm / max(axis.mm, 0.1))
    return Axis(mm=mm, ends=(one, other))


def as_last_signed(nodule: Nodule, history: Sequence[Timepoint], day: date) -> Nodule:
    """The size, type and traits that a radiologist gave it last time, so that the node does not repeat its mistake.

    Any growth ends that, and the nodule is taken as it looks today.
    """
    readings = [Reading(one.day, one.size) for one in history if one.size]
    if not readings or not (last := readings[-1].size).by_hand:
        return nodule
    axes = _axes_as_corrected(nodule, last)
    if any(growths([*readings, Reading(day, _carried(nodule, axes))])):
        return nodule
    held = {name: getattr(last, name) for name in (*TRAITS, "attenuation") if name in last.by_hand}
    if last.attenuation == "part-solid" and {"attenuation", "solid_core_mm"} & set(last.by_hand):
        held["solid_core_mm"] = last.solid_core_mm
    return _carried(nodule, held | axes)


def _axes_as_corrected(nodule: Nodule, last: Size) -> dict[str, Any]:
    """Today's, with last time's correction of the mean diameter, if the node measures what it did then.

    Otherwise its mistake may be another, or gone. A correction upwards is the safer, and so it may differ more.
    """
    own = as_node_measured(last)
    by_mm = last.mean_diameter_mm - own.mean_diameter_mm
    holds = not SIZE.grew(nodule, own) if by_mm > 0 else is_unchanged(SIZE, own, nodule)
    if not (by_mm and holds):
        return {}
    scale = 1 + by_mm / nodule.mean_diameter_mm
    axes = {name: Axis(mm=getattr(nodule, f"{name}_mm"), ends=getattr(nodule, f"{name}_ends")) for name in _AXES}
    return {name: stretched(axis, max(round(scale * axis.mm, 1), _LEAST_AXIS_MM)) for name, axis in axes.items()}


def _carried(nodule: Nodule, changes: dict[str, Any]) -> Nodule:
    """With an earlier exam's corrections, which nobody has checked against this one."""
    if not changes:
        return nodule
    held = corrected(nodule, Edit(tracking_uid=nodule.tracking_uid, **changes))
    return held.model_copy(update={"by_node": held.by_node and held.by_node.model_copy(update={"overruled": ()})})


def _in_order(aspects: set[str]) -> tuple[Aspect, ...]:
    return tuple(aspect for aspect in get_args(Aspect) if aspect in aspects)


def _type(nodule: Nodule, edit: Edit, mean_mm: float, core_range_mm: tuple[float, float] | None) -> dict[str, Any]:
    attenuation = edit.attenuation or ("part-solid" if edit.solid_core_mm else nodule.attenuation)
    strict_mm, generous_mm = core_range_mm or (0, 0)
    fields: dict[str, Any] = {"attenuation": attenuation, "solid_core_mm": None}
    if attenuation == "part-solid":
        measured_mm = (strict_mm if edit.outline else None) or nodule.solid_core_mm or strict_mm or generous_mm
        fields["solid_core_mm"] = min(edit.solid_core_mm or measured_mm, mean_mm)
    elif edit.attenuation:  # the generous reading stays, or the same dense part would look new next year
        fields["core_range_mm"] = (mean_mm, mean_mm) if attenuation == "solid" else (0, generous_mm)
    if edit.attenuation or edit.solid_core_mm:
        fields["cavity"] = None
    return fields
