"""A signed report beside what the node makes of the same exam with later knowledge.

A late prior gives a finding another Tracking UID, so here a finding is known by its place.
"""

import math
from collections.abc import Callable, Iterable
from datetime import date

from inference.findings import (
    Addition,
    Axis,
    Decisions,
    Edit,
    Finding,
    Findings,
    Measurement,
    Nodule,
    Timepoint,
    tracking_uid,
    worst,
)
from inference.nodules.overlap import same_lesion
from inference.rules.edits import TRAITS
from inference.rules.growth import SIZE
from inference.rules.review import review

Follow = Callable[[Nodule], Addition]  # looks for a nodule in the priors that are compared now


def proposal(signed: Findings, automatic: Findings, follow: Follow | None = None) -> tuple[Findings, bool]:
    """The new findings with the signed decisions, and whether they would tell a reader anything else.

    If they would, an override was made without that knowledge, and lapses.
    """
    decisions = carried_over(signed, automatic, every_nodule=True, follow=follow)
    as_signed = review(automatic, decisions.model_copy(update={"override": signed.decisions.override}))
    differs = gist(as_signed) != gist(signed)
    return (review(automatic, decisions) if differs else as_signed).model_copy(update={"amendment": True}), differs


def starting_point(signed: Findings, proposed: Findings) -> tuple[Finding, ...]:
    """What a later exam starts from while an amendment waits: the signed findings, with the history as it is known now.

    So a prior that was another patient's is gone from them, and growth that a late prior shows is not lost.
    """
    known = _known_days(proposed)
    findings = []
    for one in signed.all_tiers:
        twin = _twin(one, proposed.all_tiers)
        history = twin.history if twin else tuple(timepoint for timepoint in one.history if timepoint.day in known)
        if twin and one.verdict == "rejected" and twin.verdict != "rejected":
            findings.append(twin)
            continue
        category = one.lung_rads and worst(one.lung_rads, (twin and twin.lung_rads) or "1")
        findings.append(one.model_copy(update={"history": history, "lung_rads": category}))
    return tuple(findings)


def carried_over(
    read: Findings, automatic: Findings, *, every_nodule: bool = False, follow: Follow | None = None
) -> Decisions:
    """The decisions in `read`, less its override, for another assessment of the same exam.

    A nodule that was added, accepted or edited stays one, also if the node does not find it now. With
    `every_nodule`, as after a signature, so do the others.
    """
    decisions, twins = read.decisions, _twins(read, automatic)
    reject, accept, added, edits = [], [], [], []
    taken = {one.key for one in automatic.all_tiers}
    for before in read.all_tiers:
        twin, edit = twins.get(before.key), decisions.edit_of(before.key)
        own = next((one for one in decisions.added if one.nodule.tracking_uid == before.key), None)
        is_vouched_for = every_nodule or own or before.key in decisions.accept or not edit.is_empty
        stays = before in read.nodules and is_vouched_for
        if twin is None and not stays:
            continue
        if edit.pairing:
            history = _updated(edit.pairing.history, twin.history if twin else (), read, automatic)
            has_its_prior = edit.pairing.history[-1:] and edit.pairing.history[-1] in history
            pairing = edit.pairing.model_copy(update={"history": history}) if has_its_prior else None
            edit = edit.model_copy(update={"pairing": pairing})
        if twin is None:
            nodule = own.nodule if own else Nodule(**dict(before))
            found = _in_late_priors(nodule, read, automatic, follow)
            history = _updated(own.history if own else before.history, found, read, automatic)
            # The node may have given its Tracking UID to another finding.
            key = tracking_uid(f"{before.key} kept") if before.key in taken else before.key
            nodule = nodule.model_copy(update={"tracking_uid": key})
            added.append(Addition(nodule=nodule, history=history, was_detected=not before.added))
            edits.append(edit.model_copy(update={"tracking_uid": key}))
            continue
        edits.append((_as_edit(before, edit) if before.added else edit).model_copy(update={"tracking_uid": twin.key}))
        if stays:
            accept.append(twin.key)
        elif before.key in decisions.reject and not _looks_worse(before, twin):
            reject.append(twin.key)
    return Decisions(
        reject=tuple(reject),
        accept=tuple(accept),
        added=tuple(added),
        edits=tuple(edit for edit in edits if not edit.is_empty),
        s_findings=decisions.s_findings,
        emphysema_confirmed=decisions.emphysema_confirmed,
    )


def _twins(read: Findings, automatic: Findings) -> dict[str, Finding]:
    """By the key of each finding that was read. A redrawn outline may hardly overlap the node's, so UIDs come first."""
    free, twins = {one.key: one for one in automatic.all_tiers}, {}
    for before in read.all_tiers:
        same = free.get(before.key)
        if same and math.dist(same.center_mm, before.center_mm) <= same.long_axis_mm + before.long_axis_mm:
            twins[before.key] = free.pop(before.key)
    for before in read.all_tiers:
        if before.key not in twins and (twin := _twin(before, free.values())):
            twins[before.key] = free.pop(twin.key)
    return twins


def _in_late_priors(
    nodule: Nodule, read: Findings, automatic: Findings, follow: Follow | None
) -> tuple[Timepoint, ...]:
    """Nothing if what lies there is accounted for by another finding: then a radiologist must pair it."""
    if follow is None or set(automatic.prior_dates) <= _known_days(read):
        return ()
    found = follow(nodule)
    taken = {one.tracking_uid for one in (*automatic.all_tiers, *automatic.resolved)} - {nodule.tracking_uid}
    return () if found.nodule.tracking_uid in taken else found.history


def _updated(
    history: tuple[Timepoint, ...], found: tuple[Timepoint, ...], read: Findings, automatic: Findings
) -> tuple[Timepoint, ...]:
    """Without the priors that are no longer compared, and with the node's word on those that have come since."""
    gone, seen = set(read.prior_dates) - _known_days(automatic), _known_days(read)
    kept = [one for one in history if one.day not in gone and automatic.prior_dates]
    later = [one for one in found if one.day not in seen]
    return tuple(sorted([*kept, *later], key=lambda one: one.day))


def _as_edit(added: Finding, edit: Edit) -> Edit:
    """The node now finds what a radiologist had added. It stays as the radiologist saw it."""
    as_seen: dict[str, object] = {name: getattr(added, name) for name in (*TRAITS, "solid_core_mm")}
    as_seen |= {"outline": Measurement(**dict(added)), "site": (added.side, added.lobe)}
    as_seen["attenuation"] = None if added.cavity else added.attenuation
    if added.has_axes_by_hand:
        as_seen["long_axis"] = Axis(mm=added.long_axis_mm, ends=added.long_axis_ends)
        as_seen["short_axis"] = Axis(mm=added.short_axis_mm, ends=added.short_axis_ends)
    return edit.model_copy(update=as_seen)


def _known_days(findings: Findings) -> set[date]:
    return {*findings.prior_dates, *(timepoint.day for one in findings.all_tiers for timepoint in one.history)}


def _twin(finding: Finding, among: Iterable[Finding]) -> Finding | None:
    same = [one for one in among if same_lesion(one, finding)]
    return min(same, key=lambda one: math.dist(one.center_mm, finding.center_mm), default=None)


def _looks_worse(before: Finding, now: Finding) -> bool:
    """Whoever rejected it did not know that it is new, growing or larger."""
    has_changed = now.change in ("new", "growing") and now.change != before.change and not before.detected_as
    return SIZE.grew(before, now) or has_changed


def gist(findings: Findings) -> object:
    """What the radiologist answers for. Versions, scores and hedges are not part of it."""
    suspicious = [(one.center_mm, one.lung_rads) for one in findings.suspicious_doubts]
    nodules = [
        (one.center_mm, one.mean_diameter_mm, one.attenuation, one.solid_core_mm, one.change, one.lung_rads_reason)
        for one in findings.nodules
    ]
    histories = [[timepoint.day for timepoint in one.history] for one in findings.nodules]
    gone = [one.center_mm for one in findings.resolved]
    exam = findings.lung_rads, findings.context, findings.prior_dates, findings.limitations, findings.s_findings
    return exam, nodules, histories, suspicious, gone
