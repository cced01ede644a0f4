"""A radiologist reads a revision, decides and signs. It runs in the receiving process, without images or torch."""

from datetime import date, datetime

from pydantic import BaseModel, ConfigDict
from pydicom import uid

from dicom_node.assemble.identity import Identity, age_on
from dicom_node.errors import UserError
from dicom_node.site import Site
from inference.findings import Category, Circumstances, Decisions, Findings, Override, Patient, Signature
from inference.follow_up.amend import gist
from inference.refusal import Refusal
from inference.rules.review import decide, review
from storage import signatures
from storage.errors import NotAllowed
from storage.signatures import OwnDraft, Signed
from storage.spool import digest
from storage.tables.exams import Revision, Study
from storage.tables.people import User
from storage.tables.states import SET_APART, StudyState

LONGEST_REASON = 200


class Reading(BaseModel):
    """What a radiologist decides about the revision that they saw."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    revision: int
    reject: tuple[str, ...] = ()
    accept: tuple[str, ...] = ()
    category: Category | None = None  # given as None, it takes an earlier override back
    reason: str | None = None

    @property
    def override(self) -> Override | None:
        """Raises UserError if it is only half given."""
        reason = one_line(self.reason or "")
        if self.category is None and not reason:
            return None
        if self.category is None:
            raise UserError("A reason goes with a category. Choose one, or leave the reason empty.")
        if not 0 < len(reason) <= LONGEST_REASON:
            raise UserError(f"A category of your own needs a reason, of at most {LONGEST_REASON} characters.")
        return Override(category=self.category, reason=reason)


def current(study: Study) -> tuple[Revision, Findings] | None:
    """What there is to read, also while the exam is assessed again."""
    revision = study.to_read
    if revision is None or study.state in (StudyState.SKIPPED, *SET_APART):
        return None
    findings = Findings.model_validate_json(revision.findings)
    is_void = findings.status == "analysed" and (study.state == StudyState.FAILED or study.series_uid is None)
    return None if is_void else (revision, findings)


def sign(site: Site, study: Study, reading: Reading, user: User, actor: str) -> tuple[int, Findings]:
    """Raises NotAllowed if that revision cannot be signed, and UserError for a mistake."""
    revision = signatures.check_signable(study, reading.revision)
    seen, by_rule = Findings.model_validate_json(revision.findings), "category" in reading.model_fields_set
    try:
        decisions = decide(seen, reading.reject, reading.accept, reading.override, by_rule=by_rule)
    except Refusal as refusal:
        raise UserError(str(refusal)) from refusal
    return sign_decisions(site, study, reading.revision, decisions, user, actor)


def sign_decisions(
    site: Site, study: Study, seen: int, decisions: Decisions, user: User, actor: str, draft: OwnDraft | None = None
) -> tuple[int, Findings]:
    """Gives the signed revision's number and findings, once they are stored. A worker then makes its files."""
    automatic = automatic_findings(study, signatures.check_signable(study, seen))
    findings = review(automatic, decisions, signature(site, user)).model_copy(update={"amendment": study.is_signed})
    signed = Signed(
        findings=findings.model_dump_json(),
        automatic=automatic.model_dump_json(),
        category=findings.lung_rads,
        summary=_summary(findings.decisions),
        sr_series_uid=uid.generate_uid(None),
        sr_instance_uid=uid.generate_uid(None),
    )
    return signatures.sign(site.database, study.id, seen, signed, site.settings.recipients, actor, draft), findings


def decline(site: Site, study: Study, proposed: Revision, actor: str, draft: OwnDraft) -> None:
    """Raises NotAllowed unless that is the amendment that waits, and the signed report could stand."""
    what = proposal_digest(Findings.model_validate_json(proposed.findings))
    signatures.decline(site.database, study.id, proposed.number, what, actor, draft)


def proposal_digest(proposed: Findings) -> str:
    return digest(repr(gist(proposed)))


def signature(site: Site, user: User) -> Signature:
    return Signature(
        user=user.name,
        name=user.full_name or user.name,
        organization=site.settings.review.organization or site.settings.node.ae_title,
        at=datetime.now().astimezone().replace(microsecond=0),
    )


def one_line(text: str) -> str:
    return " ".join("".join(one if one.isprintable() else " " for one in text).split())


def automatic_findings(study: Study, revision: Revision) -> Findings:
    """The node's own findings, ready for the rules. Raises NotAllowed if they cannot be signed."""
    findings = Findings.model_validate_json(revision.automatic or revision.findings)
    if findings.status != "analysed":
        raise NotAllowed(f"Exam {study.id} was not analysed, so there is nothing to sign. Read it elsewhere.")
    if findings.circumstances is None:  # release 0.1.0 recorded none
        patient = Patient(age_years=age_on(study.day, study.birth_date), sex=Identity.sex_of(study.sex or ""))
        circumstances = Circumstances(study.day or date.today(), 1.0, patient)
        findings = findings.model_copy(update={"circumstances": circumstances})
    if review(findings, Decisions()).lung_rads != findings.lung_rads:
        raise NotAllowed(f"The rules have changed since exam {study.id} was reported. Analyse it again first.")
    return findings


def _summary(decisions: Decisions) -> str:
    """An override's reason is a person's own text, which may name the patient, so it stays out of the audit trail."""
    counts = {"rejected": len(decisions.reject), "accepted": len(decisions.accept)}
    counts |= {"added": len(decisions.added), "corrected": len(decisions.edits)}
    parts = [f"{count} finding(s) {what}." for what, count in counts.items() if count]
    return " ".join([*parts, "The category was overridden."] if decisions.override else parts)
