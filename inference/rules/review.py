"""A radiologist's decisions, applied to the node's own findings through the same rules."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date

from inference.findings import (
    Analysis,
    Decisions,
    Edit,
    Finding,
    Findings,
    Nodule,
    Override,
    Pairing,
    ResolvedNodule,
    Signature,
    Timepoint,
    tracking_uid,
)
from inference.refusal import Refusal
from inference.rules import lung_rads
from inference.rules.assessment import Comparison, Tiers, assess_finding, conclude
from inference.rules.edits import corrected


def review(automatic: Findings, decisions: Decisions, signature: Signature | None = None) -> Findings:
    """`automatic` is what the node said of an analysed exam, with its circumstances.

    A finding that is not edited keeps the assessment that the radiologist saw. Only decisions that change something
    are recorded.
    """
    circumstances, prior = automatic.circumstances, automatic.prior
    assert circumstances is not None and prior is not None
    if decisions.emphysema_confirmed is not None:
        circumstances = replace(circumstances, emphysema_confirmed=decisions.emphysema_confirmed)
    additions = [one for one in decisions.added if one.nodule.tracking_uid not in decisions.reject]
    added = [
        assess_finding(one.nodule, one.history, prior, circumstances).model_copy(update={"added": not one.was_detected})
        for one in additions
    ]
    edits = _edits([*automatic.all_tiers, *added], decisions)
    tiers, reject, accept = Tiers(), [], []
    for found, tier in (
        ((*automatic.nodules, *added), tiers.nodules),
        (automatic.doubtful, tiers.doubtful),
        (automatic.rejected, tiers.rejected),
    ):
        for one in found:
            goes_to = tier
            if one.tracking_uid in decisions.reject and tier is not tiers.rejected:
                goes_to = tiers.rejected
                reject.append(one.tracking_uid)
            elif one.tracking_uid in decisions.accept and tier is not tiers.nodules:
                goes_to = tiers.nodules
                accept.append(one.tracking_uid)
            plain = Finding.model_validate(dict(one) | {"brock": None, "brock_range": None})  # less what its tier gave
            if edit := edits.get(one.tracking_uid):
                plain = _edited(plain, edit, automatic)
            goes_to.append(with_category(plain, circumstances.day))
    analysis = Analysis(
        model_version=automatic.model_version or "",
        nodules=(),
        candidates=(),
        limitations=automatic.limitations,
        emphysema=automatic.emphysema,
    )
    released = [edit.pairing.released for edit in edits.values() if edit.pairing and edit.pairing.released]
    present = _uids([*tiers.nodules, *tiers.doubtful, *tiers.rejected]) - _uids(automatic.all_tiers)
    present |= {edit.pairing.tracking_uid for edit in edits.values() if edit.pairing}
    resolved = tuple(one for one in (*automatic.resolved, *released) if one.tracking_uid not in present)
    comparison = Comparison(prior, (), automatic.prior_reason, automatic.prior_dates, resolved=resolved)
    recorded = {"reject": tuple(reject), "accept": tuple(accept), "added": tuple(additions)}
    decisions = decisions.model_copy(update=recorded | {"edits": tuple(edits.values())})
    findings = conclude(analysis, comparison, circumstances, tiers, decisions, signature)
    same_nodules = _uids(findings.nodules) == _uids(automatic.nodules) and not any(e.outline for e in edits.values())
    return findings.model_copy(
        update={
            "risk": automatic.risk if same_nodules else None,  # the site's model was shown the node's nodules
            "min_confidence": automatic.min_confidence,
        }
    )


def decide(
    seen: Findings,
    reject: Collection[str],
    accept: Collection[str],
    override: Override | None,
    *,
    by_rule: bool = False,
) -> Decisions:
    """New decisions, on top of those in the findings that the radiologist saw. Raises Refusal if they make no sense.

    An earlier override lasts while the nodules stay as they were, unless the category is to go `by_rule` again.
    """
    reject, accept, before = set(reject), set(accept), seen.decisions
    if unknown := len((reject | accept) - _uids(seen.all_tiers)):
        raise Refusal(f"{unknown} Tracking UID(s) name no finding of this revision.")
    if reject & accept:
        raise Refusal("A finding cannot be both accepted and rejected.")
    if override and seen.lung_rads is None:
        raise Refusal("This exam is no screen, so it takes no Lung-RADS category.")
    is_unchanged = reject.isdisjoint(_uids(seen.nodules)) and accept <= _uids(seen.nodules)
    reject, accept = ({one.key for one in seen.all_tiers if one.tracking_uid in uids} for uids in (reject, accept))
    return before.model_copy(
        update={
            "reject": tuple(sorted({*before.reject, *reject} - accept)),
            "accept": tuple(sorted({*before.accept, *accept} - reject)),
            "override": override or (before.override if is_unchanged and not by_rule else None),
        }
    )


def unpaired(key: str, history: tuple[Timepoint, ...], released: ResolvedNodule | None) -> Pairing:
    """For the finding with that key and history: it was not in the latest prior, and so it is new."""
    empty = tuple(Timepoint(day=one.day, size=None, center_mm=one.center_mm) for one in history[-1:])
    return Pairing(tracking_uid=tracking_uid(f"{key} unpaired"), history=empty, released=released)


def with_category(finding: Finding, day: date) -> Finding:
    """It was withheld if the finding was rejected, or the exam is no screen."""
    if finding.lung_rads:
        return finding
    assessment = lung_rads.assess(Timepoint(day=day, size=finding), finding.history)
    return finding.model_copy(update={"lung_rads": assessment.category, "lung_rads_reason": assessment.reason})


def _edits(findings: list[Finding], decisions: Decisions) -> dict[str, Edit]:
    """A rejected finding loses its edits.

    A prior's nodule has one successor: the finding that was last paired with it by hand. Any other is unpaired.
    """
    standing = _uids(findings) - set(decisions.reject)
    own = {edit.tracking_uid: edit for edit in decisions.edits if edit.tracking_uid in standing}
    heirs = {edit.pairing.tracking_uid: key for key, edit in own.items() if edit.pairing}
    edits = {}
    for one in findings:
        edit = own.get(one.key, Edit(tracking_uid=one.key))
        uid, history = (edit.pairing.tracking_uid, edit.pairing.history) if edit.pairing else (one.key, one.history)
        if heirs.get(uid, one.key) != one.key:
            released = edit.pairing.released if edit.pairing else None
            edit = edit.model_copy(update={"pairing": unpaired(one.key, history, released)})
        if not edit.is_empty:
            edits[one.key] = edit
    return edits


def _edited(finding: Finding, edit: Edit, automatic: Findings) -> Finding:
    assert automatic.circumstances is not None and automatic.prior is not None
    uid, history = finding.tracking_uid, finding.history
    if edit.pairing:
        uid, history = edit.pairing.tracking_uid, edit.pairing.history
    nodule = corrected(Nodule(**dict(finding)), edit).model_copy(update={"tracking_uid": uid})
    assessed = assess_finding(nodule, history, automatic.prior, automatic.circumstances)
    detected_as = None if uid == finding.tracking_uid else finding.tracking_uid
    return assessed.model_copy(update={"added": finding.added, "detected_as": detected_as})


def _uids(findings: Collection[Finding]) -> set[str]:
    return {one.tracking_uid for one in findings}
