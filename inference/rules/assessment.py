"""Apply the clinical rules to an analysis and its comparison with earlier exams."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from inference.findings import (
    CATEGORIES,
    SUSPICIOUS,
    Analysis,
    Category,
    Circumstances,
    Decisions,
    DoubtfulFinding,
    Finding,
    Findings,
    Nodule,
    PriorStatus,
    ResolvedNodule,
    SFinding,
    Signature,
    Timepoint,
    Verdict,
)
from inference.rules import brock, emphysema, fleischner, lung_rads
from inference.rules.doubling import doubling_days
from inference.rules.edits import as_last_signed
from inference.rules.verdicts import standing_verdict

_MOST_DOUBTFUL = 3
_NO_DECISIONS = Decisions()
_SET_BY_HAND = "Set by a radiologist, where the rules give {}."


@dataclass(frozen=True)
class Comparison:
    """The current findings as followed back through the priors. `history` is by Tracking UID, oldest first."""

    status: PriorStatus
    nodules: tuple[Nodule, ...]
    reason: str | None = None  # why there is no prior, or why one may be lacking
    days: tuple[date, ...] = ()
    history: Mapping[str, tuple[Timepoint, ...]] = field(default_factory=dict)
    resolved: tuple[ResolvedNodule, ...] = ()
    doubtful: tuple[Nodule, ...] = ()


@dataclass(frozen=True)
class Tiers:
    """The findings, each assessed by itself."""

    nodules: list[Finding] = field(default_factory=list)
    doubtful: list[Finding] = field(default_factory=list)
    rejected: list[Finding] = field(default_factory=list)


def assess_exam(analysis: Analysis, comparison: Comparison, circumstances: Circumstances) -> Findings:
    """What a radiologist made of a finding before counts for more than the detector's confidence today."""
    tiers = Tiers()
    for detected, tier in ((comparison.nodules, tiers.nodules), (comparison.doubtful, tiers.doubtful)):
        for nodule in detected:
            history = comparison.history.get(nodule.tracking_uid, ())
            as_signed = as_last_signed(nodule, history, circumstances.day)
            finding = assess_finding(as_signed, history, comparison.status, circumstances)
            verdict = standing_verdict(finding, circumstances.day)
            {"confirmed": tiers.nodules, "rejected": tiers.rejected, None: tier}[verdict].append(finding)
    return conclude(analysis, comparison, circumstances, tiers)


def conclude(
    analysis: Analysis,
    comparison: Comparison,
    circumstances: Circumstances,
    tiers: Tiers,
    decisions: Decisions = _NO_DECISIONS,
    signature: Signature | None = None,
) -> Findings:
    """From the findings to the exam. A signature ends every doubt that only asked for a radiologist's look.

    Each tier is numbered from the most worrying, which is by Lung-RADS even where no category is given.
    """
    patient, why_no_category = circumstances.patient, _why_no_lung_rads(circumstances)
    is_screen, count = why_no_category is None, sum(map(brock.counts, tiers.nodules))
    findings = _worst_first([_with_brock(one, count, circumstances) for one in tiers.nodules])
    doubtful = _worth_a_glance(tiers.doubtful)
    review = None if signature else _review_note(doubtful, comparison.resolved, is_screen=is_screen)
    doubts = _doubts(analysis, comparison, findings)
    category, note = lung_rads.exam_category([(one.change, one.lung_rads or "1") for one in findings], doubts)
    is_hedged = is_screen and note is not None and category != "0"
    override = decisions.override
    if override := (override if is_screen and override and override.category != category else None):
        reason = override.reason if override.reason[-1] in ".!?" else f"{override.reason}."
        note = f"A radiologist set category {override.category}, where the rules give {category}: {reason}"
        category, findings, is_hedged = override.category, _overridden(findings, override.category), False
    elif signature and is_hedged:
        note, is_hedged = None, False
    findings = _numbered(findings, "confirmed" if signature else None, categorised=is_screen)
    assumptions = brock.assumptions(
        patient, count, follow_up=comparison.status == "compared", emphysema=circumstances.emphysema_confirmed
    )
    unproven = [one for one in findings if not one.proven_benign]
    advice = fleischner.advice(unproven, patient.age_years, in_doubt=bool(doubts), needs_review=bool(review))
    return Findings(
        status="analysed",
        context=circumstances.context,
        lung_rads=category if is_screen else None,
        lung_rads_note=" ".join(filter(None, (why_no_category or note, review))) or None,
        provisional=bool(review) or is_hedged,
        fleischner=advice if circumstances.context == "diagnostic" else None,
        prior=comparison.status,
        prior_reason=comparison.reason,
        prior_dates=comparison.days,
        nodules=tuple(findings),
        doubtful=tuple(_numbered(doubtful, None, categorised=is_screen)),
        rejected=tuple(_numbered(_worst_first(tiers.rejected), "rejected", categorised=False)),
        resolved=comparison.resolved,
        limitations=analysis.limitations,
        emphysema=analysis.emphysema,
        emphysema_confirmed=circumstances.emphysema_confirmed,
        s_findings=_s_findings(analysis, decisions),
        suspicion=max((finding.suspicion for finding in findings), default=0.0),
        brock_assumptions=assumptions if any(finding.brock is not None for finding in findings) else None,
        model_version=analysis.model_version,
        circumstances=circumstances,
        decisions=decisions.model_copy(update={"override": override}),
        signature=signature,
    )


def _s_findings(analysis: Analysis, decisions: Decisions) -> tuple[SFinding, ...]:
    """A radiologist's word on emphysema takes the place of the density's."""
    is_read = decisions.emphysema_confirmed is False or any(one.kind == "emphysema" for one in decisions.s_findings)
    return (*decisions.s_findings, *(() if is_read else emphysema.s_findings(analysis.emphysema)))


def _why_no_lung_rads(circumstances: Circumstances) -> str | None:
    age_years = circumstances.patient.age_years
    if age_years is not None and age_years < lung_rads.ADULT_YEARS:
        return "Lung-RADS and the Brock model do not apply to a child."
    if circumstances.context == "diagnostic":
        return f"Lung-RADS is for screens. {circumstances.context_reason or ''}".strip()
    return None


def _worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda one: (_rank(one), one.volume_mm3, one.center_mm), reverse=True)


def _overridden(findings: list[Finding], category: Category) -> list[Finding]:
    """The most worrying nodule takes the category, and no other keeps a higher one. A 0 says nothing of any."""
    if category == "0":
        return findings
    return [
        one.model_copy(update={"lung_rads": category, "lung_rads_reason": _SET_BY_HAND.format(one.lung_rads)})
        if one.lung_rads != category and (at == 0 or _rank(one) > CATEGORIES.index(category))
        else one
        for at, one in enumerate(findings)
    ]


def _rank(finding: Finding) -> int:
    return CATEGORIES.index(finding.lung_rads or "1")


def _numbered[Tier: Finding](findings: list[Tier], verdict: Verdict | None, *, categorised: bool) -> list[Tier]:
    withheld = {} if categorised else dict.fromkeys(("lung_rads", "lung_rads_reason", "brock", "brock_range"))
    return [one.model_copy(update={"number": at, "verdict": verdict, **withheld}) for at, one in enumerate(findings, 1)]


def _worth_a_glance(findings: list[Finding]) -> list[DoubtfulFinding]:
    """The most worrying few. None is dropped that would be 4A or more, or that was a nodule on an earlier exam."""
    findings = sorted(findings, key=lambda one: (_rank(one), one.confidence, one.center_mm), reverse=True)
    return [
        DoubtfulFinding(**dict(one), would_be_suspicious=one.lung_rads in SUSPICIOUS)
        for at, one in enumerate(findings)
        if at < _MOST_DOUBTFUL or one.lung_rads in SUSPICIOUS or any(earlier.was_a_nodule for earlier in one.history)
    ]


def _review_note(doubtful: list[DoubtfulFinding], resolved: Sequence[ResolvedNodule], *, is_screen: bool) -> str | None:
    """`doubtful` is the most worrying first."""
    causes = []
    if doubtful and doubtful[0].would_be_suspicious:
        causes.append(f"a doubtful finding would be {doubtful[0].lung_rads if is_screen else 'suspicious'}")
    if any(one.was_very_suspicious for one in resolved):
        causes.append("a very suspicious nodule is no longer found")
    return f"Provisional because {' and '.join(causes)}." if causes else None


def _with_brock(finding: Finding, count: int, circumstances: Circumstances) -> Finding:
    if not brock.counts(finding) or finding.is_mass or finding.proven_benign:
        return finding
    low, high = brock.probability_range(
        finding, count, circumstances.patient, emphysema=circumstances.emphysema_confirmed
    )
    return finding.model_copy(update={"brock": high, "brock_range": (low, high) if low != high else None})


def assess_finding(
    nodule: Nodule, history: tuple[Timepoint, ...], prior: PriorStatus, circumstances: Circumstances
) -> Finding:
    """By itself, so with no number or Brock score yet."""
    now = Timepoint(day=circumstances.day, size=nodule, thickness_mm=circumstances.thickness_mm)
    assessment = lung_rads.assess(now, history)
    last = history[-1] if history else None
    before = last.size if last else None
    by_volume = before and not (nodule.is_cyst or nodule.has_axes_by_hand or before.has_axes_by_hand)
    if before and "outline" in before.by_hand and "outline" not in nodule.by_hand:
        by_volume = False  # the two outlines are not drawn alike
    return Finding(
        **dict(nodule),
        number=0,
        change=assessment.change if history or prior == "none" else "unknown",
        prior_center_mm=last.center_mm if last and before else None,
        prior_volume_mm3=before.volume_mm3 if before else None,
        prior_mean_diameter_mm=before.mean_diameter_mm if before else None,
        doubling_days=doubling_days(last, now) if last and by_volume and assessment.change == "growing" else None,
        lung_rads=assessment.category,
        lung_rads_reason=assessment.reason,
        brock=None,
        brock_range=None,
        history=history,
    )


def _doubts(analysis: Analysis, comparison: Comparison, findings: list[Finding]) -> list[str]:
    doubts = ["the exam is limited"] if analysis.limitations else []
    if comparison.status in ("unavailable", "rejected"):
        doubts.append("no prior could be compared")
    elif comparison.reason and any(one.change == "unknown" and not one.calcified for one in findings):
        doubts.append("a prior that may show a nodule could not be used")
    return doubts
