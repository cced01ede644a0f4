"""A draft as the reading page shows it. The page words nothing clinical by itself."""

from collections.abc import Iterator
from typing import Any

from dicom_node.results import wording
from dicom_node.workflow import scans, signing
from dicom_node.workflow.drafts import Draft
from inference.findings import Finding, Findings
from inference.rules.review import review
from storage import signatures
from storage.tables.states import StudyState


def sheet(draft: Draft) -> dict[str, Any]:
    study, findings, issued = draft.study, draft.findings, draft.issued
    is_proposal = study.is_signed and issued.signature is None
    is_changed = draft.stored is not None
    # A signature ends what is provisional, so the text that it would file is shown apart.
    as_signed = review(draft.automatic, findings.decisions, signing.signature(draft.site, draft.user))
    shown = issued if issued.signature and not is_changed else findings
    tiers = {"nodule": findings.nodules, "doubtful": findings.doubtful, "rejected": findings.rejected}
    facts = {"ID": study.patient_id, "Born": study.birth_date, "Sex": study.sex, "Accession": study.accession}
    return {
        "version": draft.version,
        "revision": draft.revision.number,
        "images": f"{scans.fingerprint_of(study, draft.revision)} {study.has_images} {findings.prior_dates}",
        "patient": study.patient_name.replace("^", " ").strip(),
        "facts": [f"{name} {value}" for name, value in facts.items() if value],
        "day": str(study.day or "undated"),
        "prior_days": [day.isoformat() for day in reversed(findings.prior_dates)],
        "status": _status(draft, is_proposal),
        "is_busy": study.state != StudyState.REPORTED,
        "is_changed": is_changed,
        "can_undo": bool(draft.undo),
        "can_sign": is_changed or not issued.signature,
        "can_decline": is_proposal and signatures.why_not_declinable(study) is None,
        "is_amendment": study.is_signed,
        "why_not_negative": draft.why_not_negative,
        "notices": _notices(draft, is_proposal),
        "category": findings.lung_rads,
        "is_urgent": wording.needs_attention(shown),
        "headline": wording.headline(shown),
        "recommendation": wording.recommendation(shown),
        "impression": wording.impression(shown),
        "to_sign": wording.impression(as_signed),
        "standing": wording.impression(Findings.model_validate_json(study.signed.findings))
        if is_proposal and study.signed
        else [],
        "emphysema": wording.emphysema(findings),
        "emphysema_confirmed": findings.decisions.emphysema_confirmed,
        "s_findings": [
            {"description": one.description, "is_own": one in findings.decisions.s_findings}
            for one in findings.s_findings
        ],
        "override": findings.decisions.override and findings.decisions.override.model_dump(),
        "resolved": wording.resolved(findings),
        "findings": [_finding(one, tier, findings) for tier, found in tiers.items() for one in found],
    }


def _status(draft: Draft, is_proposal: bool) -> str:
    if draft.stored:
        return "Draft, saved"
    return "Proposed amendment" if is_proposal else wording.signed(draft.issued) or "Unsigned"


def _notices(draft: Draft, is_proposal: bool) -> list[str]:
    notices = [*draft.notices, *draft.findings.limitations, *_to_check(draft)]
    if draft.study.state != StudyState.REPORTED:
        notices.append("The exam is being assessed again. You can go on, and sign when that is done.")
    if is_proposal:
        notices.append("This is a proposed amendment. It has not been sent, and the signed report stands.")
    if draft.colleagues:
        notices.append(f"Also being read by {', '.join(draft.colleagues)}, in a draft that is not signed.")
    return notices


def _to_check(draft: Draft) -> Iterator[str]:
    """What would make a report wrong, and is easy to overlook."""
    findings = draft.findings
    found = (*draft.automatic.all_tiers, *(one.nodule for one in findings.decisions.added))
    sides = {one.tracking_uid: one.side for one in found}
    for one in findings.nodules:
        if one.side != sides[one.key]:
            yield f"{wording.name(one)} is set to the {one.side} lung, and the node finds it in the {sides[one.key]}."
        days = [timepoint.day for timepoint in one.history]
        if one.added and findings.prior_dates and findings.prior_dates[-1] not in days:
            day = findings.prior_dates[-1]
            yield f"{wording.name(one)} is not compared with {day}. If that shows its place, pair or unpair it."


def _finding(finding: Finding, tier: str, findings: Findings) -> dict[str, Any]:
    return finding.model_dump(mode="json") | {
        "key": finding.key,
        "tier": tier,
        "is_edited": not findings.decisions.edit_of(finding.key).is_empty,
        "mark": wording.mark(finding),
        "name": wording.name(finding),
        "kind": wording.kind(finding),
        "short_site": wording.short_site(finding),
        "course": wording.change(finding),
        "brock_text": wording.brock(finding),
        "by_radiologist": wording.by_radiologist(finding),
    }
