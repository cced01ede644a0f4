"""A radiologist's draft: it is stored at each change, and carried over to whichever revision there is to read."""

from dataclasses import dataclass, replace
from typing import Self

from dicom_node.errors import UserError
from dicom_node.results import wording
from dicom_node.site import Site
from dicom_node.workflow import scans, signing
from inference.findings import BENIGN, Decisions, Findings, Value
from inference.follow_up.amend import carried_over, gist
from inference.follow_up.merge import merged
from inference.rules.review import review
from storage import drafts
from storage.errors import NotAllowed
from storage.spool import digest
from storage.tables.exams import Revision, Study
from storage.tables.people import User

_MOST_UNDONE = 50


class _Stored(Value):
    revision: str  # the UID of its SR
    fingerprint: str | None
    base: Findings  # as that revision has them
    findings: Findings
    undo: tuple[Decisions, ...]  # the latest last


@dataclass(frozen=True)
class Draft:
    """What one user sees of an exam. Until they change something, that is the revision itself."""

    site: Site
    study: Study
    user: User
    revision: Revision
    issued: Findings  # as the revision has them, with its signature if it has one
    automatic: Findings
    findings: Findings
    undo: tuple[Decisions, ...] = ()
    notices: tuple[str, ...] = ()
    colleagues: tuple[str, ...] = ()  # who else has a draft
    stored: str | None = None

    @classmethod
    def open(cls, site: Site, study: Study, user: User) -> Self:
        """Raises NotAllowed if the exam has no result that could be signed."""
        if (current := signing.current(study)) is None:
            raise NotAllowed(f"Exam {study.id} is {study.state}, and has no result to read.")
        revision, issued = current
        automatic, others = signing.automatic_findings(study, revision), drafts.of_exam(site.database, study)
        stored = others.pop(user.name, None)
        findings = review(automatic, issued.decisions)
        draft = cls(site, study, user, revision, issued, automatic, findings, colleagues=tuple(others), stored=stored)
        return draft._resumed(_Stored.model_validate_json(stored)) if stored else draft

    @property
    def version(self) -> str:
        """Names what is on the screen. A change or a signature must quote it."""
        return digest(self.revision.sr_instance_uid, self.findings.decisions.model_dump_json())

    @property
    def why_not_negative(self) -> str | None:
        """None for a plain negative screen, which one key may sign."""
        findings = self.findings
        reasons = {
            "It has a signed report already.": self.study.is_signed,
            "It is no screen.": findings.lung_rads is None,
            "It is limited.": findings.limitations,
            "Its category is provisional.": findings.provisional,
            f"It is {wording.category(findings)}.": wording.needs_attention(findings),
            "It has a doubtful finding. Accept or reject that first.": findings.doubtful,
            "An earlier exam could not be compared.": findings.prior_reason,
            "Its category is your own.": findings.decisions.override,
            "The node did not call it negative.": self.automatic.lung_rads not in BENIGN or self.automatic.provisional,
            "A colleague has a draft of it.": self.colleagues,
            "Your draft was carried over from another revision.": self.notices,
        }
        return next((reason for reason, holds in reasons.items() if holds), None)

    def check_seen(self, version: str) -> None:
        if version != self.version:
            raise NotAllowed("The exam or your draft has changed since this page showed it. Check it, and try again.")

    def changed(self, decisions: Decisions, actor: str) -> Self:
        """A category of the reader's own lapses when the rules' category moves under it."""
        findings, before, notices = review(self.automatic, decisions), self.findings.decisions, []
        if decisions.override and decisions.override == before.override:
            then, now = (review(self.automatic, _by_rule(one)) for one in (before, decisions))
            if now.lung_rads != then.lung_rads:
                findings = now
                notices.append(_lapsed(before, "the rules' category has changed"))
        if findings.decisions == before:
            return self
        return replace(self._saved(findings, (*self.undo, before)[-_MOST_UNDONE:], actor), notices=tuple(notices))

    def undone(self, actor: str) -> Self:
        if not self.undo:
            raise UserError("There is nothing to undo.")
        return self._saved(review(self.automatic, self.undo[-1]), self.undo[:-1], actor)

    def discarded(self, actor: str) -> Self:
        return self._saved(self._base, (), actor)

    def sign(self, actor: str) -> tuple[int, Findings]:
        """The draft goes in the transaction that stores the signature."""
        if self.issued.signature and self.findings == self._base:
            raise UserError("This is signed already. To amend it, change something first.")
        decisions, draft = self.findings.decisions, (self.user, self.stored)
        return signing.sign_decisions(self.site, self.study, self.revision.number, decisions, self.user, actor, draft)

    @property
    def _base(self) -> Findings:
        return review(self.automatic, self.issued.decisions)

    def _saved(self, findings: Findings, undo: tuple[Decisions, ...], actor: str) -> Self:
        content, base = None, self._base
        if undo or findings != base:
            fingerprint = scans.fingerprint_of(self.study, self.revision)
            content = _Stored(
                revision=self.revision.sr_instance_uid, fingerprint=fingerprint, base=base, findings=findings, undo=undo
            ).model_dump_json()
        drafts.save(self.site.database, self.study.id, self.user, content, replaces=self.stored, actor=actor)
        return replace(self, findings=findings, undo=undo, notices=(), stored=content)

    def _resumed(self, stored: _Stored) -> Self:
        if stored.revision == self.revision.sr_instance_uid:
            return replace(self, findings=review(self.automatic, stored.findings.decisions), undo=stored.undo)
        theirs, own = self.findings.decisions, stored.findings.decisions
        base, mine = (carried_over(one, self.automatic) for one in (stored.base, stored.findings))
        decisions = merged(base, mine, theirs)
        signed = wording.signed(self.issued)
        notices = [
            f"Your draft was carried over to revision {self.revision.number}. {signed} Check it before you sign."
        ]
        if stored.fingerprint != scans.fingerprint_of(self.study, self.revision):
            notices.append("The images have changed too. Check the outlines that you drew.")
        by_rule = review(self.automatic, _by_rule(decisions))
        is_own = own.override != stored.base.decisions.override
        chosen, chosen_for = (own, stored.findings) if is_own else (theirs, self.findings)
        findings = review(self.automatic, decisions.model_copy(update={"override": chosen.override}))
        if chosen.override and gist(findings) != gist(chosen_for):
            findings = by_rule
            notices.append(_lapsed(chosen, "the findings have changed"))
        return replace(self, findings=findings, undo=(theirs,), notices=tuple(" ".join(one.split()) for one in notices))


def _by_rule(decisions: Decisions) -> Decisions:
    return decisions.model_copy(update={"override": None})


def _lapsed(decisions: Decisions, why: str) -> str:
    override = decisions.override
    assert override is not None
    return f"Category {override.category} was set aside, since {why}. Its reason was: {override.reason}"
