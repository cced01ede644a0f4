"""A nodule as a radiologist has corrected it, and which corrections still hold in a later exam."""

from collections.abc import Sequence
from datetime import date
from typing import Any, get_args

from inference.findings import Aspect, Axis, Edit, Nodule, Timepoint
from inference.rules.growth import Reading, growths
from inference.rules.lung_rads import mean_diameter

TRAITS: tuple[Aspect, ...] = ("spiculated", "calcified", "benign_juxtapleural", "proven_benign")


def corrected(nodule: Nodule, edit: Edit) -> Nodule:
    """What the edit leaves as None stays as it was. Axes that were set by hand change neither outline nor volume."""
    fields: dict[str, Any] = dict(nodule) | dict(edit.outline or {})
    axes = [
        getattr(edit, name) or Axis(mm=fields[f"{name}_mm"], ends=fields[f"{name}_ends"])
        for name in ("long_axis", "short_axis")
    ]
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
    by_hand = {name for name, value in edit if value is not None} | set(nodule.by_hand)
    return Nodule.model_validate(fields | {"by_hand": [aspect for aspect in get_args(Aspect) if aspect in by_hand]})


def as_last_signed(nodule: Nodule, history: Sequence[Timepoint], day: date) -> Nodule:
    """The type and traits that a radiologist gave it last time, so that the node does not repeat its mistake.

    Any growth ends that, and the nodule is taken as it looks today.
    """
    readings = [Reading(one.day, one.size) for one in history if one.size]
    if not readings or not (last := readings[-1].size).by_hand or any(growths([*readings, Reading(day, nodule)])):
        return nodule
    held = {name: getattr(last, name) for name in (*TRAITS, "attenuation") if name in last.by_hand}
    if last.attenuation == "part-solid" and {"attenuation", "solid_core_mm"} & set(last.by_hand):
        held["solid_core_mm"] = last.solid_core_mm
    return corrected(nodule, Edit(tracking_uid=nodule.tracking_uid, **held)) if held else nodule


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
