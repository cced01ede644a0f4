"""A report as text and as separate fields. HL7 and FHIR both say just this, so they cannot disagree."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code

from dicom_node.results import codes, wording
from inference.findings import BENIGN, FINAL, Finding, Findings
from storage.messages import Outgoing
from storage.tables.states import ReportStatus


def _private(value: str, meaning: str) -> Code:
    return Code(value, codes.PRIVATE_SCHEME, meaning)


SCREEN = Code("79086-5", "LN", "CT Chest for screening WO contrast")
NOT_ANALYSED = _private("NOT-ANALYSED", "Not analysed")
NEEDS_REVIEW = _private("NEEDS-REVIEW", "Needs review")
NO_CATEGORY = _private("NO-CATEGORY", "No Lung-RADS category")
WITHDRAWN = _private("WITHDRAWN", "Withdrawn")
SITE = standard.SCT.FindingSite
_ASSESSMENT, _RECOMMENDATION = _private("ASSESSMENT", "Assessment"), Code("121075", "DCM", "Recommendation")
_REVISION, _COUNT = _private("REVISION", "Revision"), _private("NODULE-COUNT", "Number of nodules")
_TRACKING_UID = standard.DCM.TrackingUniqueIdentifier
_OWN_CATEGORY = _private("NODULE-CATEGORY", "Lung-RADS category of the nodule")
_LONG_AXIS, _SHORT_AXIS, _VOLUME = standard.SCT.LongAxis, standard.SCT.ShortAxis, standard.SCT.Volume
_WITHDRAWAL = (
    "WITHDRAWN. Disregard the earlier result for this exam.",
    "This is not a negative result. Read the exam without this software, unless a new result follows.",
)
_REFILED = "Corrected: this replaces the result that was sent under the patient's former ID."


@dataclass(frozen=True)
class Field:
    name: Code
    value: Code | str | float
    unit: Code | None = None  # UCUM


@dataclass(frozen=True)
class Statement:
    outgoing: Outgoing
    own_issuer: str = ""

    @cached_property
    def findings(self) -> Findings:
        return Findings.model_validate_json(self.outgoing.findings)

    @property
    def is_withdrawal(self) -> bool:
        return self.outgoing.message.status == ReportStatus.WITHDRAWN

    @property
    def issuer(self) -> str:
        return self.outgoing.message.issuer or self.own_issuer

    @property
    def issued(self) -> datetime:
        return datetime.fromtimestamp(int(self.outgoing.message.created_at)).astimezone()

    @property
    def procedure(self) -> Code:
        return codes.CHEST_CT if self.findings.context == "diagnostic" else SCREEN

    @property
    def is_negative(self) -> bool:
        """Whether it may be flagged as needing nothing but the next routine screen."""
        findings = self.findings
        return findings.status == "analysed" and not (self.is_withdrawal or wording.needs_attention(findings))

    @property
    def is_urgent(self) -> bool:
        return not self.is_withdrawal and self.findings.lung_rads in FINAL

    @property
    def category(self) -> Code:
        """A template may show this field alone, so it holds 1 or 2 only where that stands."""
        findings = self.findings
        if self.is_withdrawal:
            return WITHDRAWN
        if findings.status != "analysed":
            return NOT_ANALYSED
        if findings.provisional and findings.lung_rads in (None, *BENIGN):
            return NEEDS_REVIEW
        return codes.CATEGORIES[findings.lung_rads] if findings.lung_rads else NO_CATEGORY

    @property
    def impression(self) -> list[str]:
        if self.is_withdrawal:
            return list(_WITHDRAWAL)
        lines = wording.impression(self.findings, revision=self.outgoing.message.revision)
        return [_REFILED, *lines] if self.outgoing.is_refiled else lines

    @property
    def text(self) -> list[str]:
        if self.is_withdrawal:
            return self.impression
        findings, doubtful = self.findings, wording.doubtful(self.findings)
        parts = (
            self.impression,
            wording.details(findings),
            doubtful and [f"{wording.DOUBTFUL}:", *doubtful],
            [*wording.small_print(findings), wording.disclaimer(findings)],
        )
        return [line for part in parts if part for line in (*part, "")][:-1]

    @property
    def nodules(self) -> tuple[Finding, ...]:
        return () if self.is_withdrawal else self.findings.nodules

    def fields(self) -> Iterator[Field]:
        """Of the exam, besides its category."""
        findings = self.findings
        yield Field(_REVISION, self.outgoing.message.revision)
        yield Field(_ASSESSMENT, _WITHDRAWAL[0] if self.is_withdrawal else wording.headline(findings))
        if advice := _WITHDRAWAL[1] if self.is_withdrawal else wording.recommendation(findings):
            yield Field(_RECOMMENDATION, advice)
        if self.is_withdrawal:
            return
        if findings.provisional:
            yield Field(codes.CATEGORY_STATUS, codes.PROVISIONAL)
        if override := findings.decisions.override:
            yield Field(codes.OVERRIDE, override.reason)
        if modifier := wording.s_findings(findings):
            yield Field(codes.S_FINDING, modifier)
        if findings.prior:
            yield Field(codes.PRIOR, codes.PRIORS[findings.prior])
        if findings.nodules or self.is_negative:  # "0 nodules" would read as a negative exam
            yield Field(_COUNT, len(findings.nodules))


def fields_of(nodule: Finding) -> list[Field]:
    measures = (
        (codes.MEAN_DIAMETER, nodule.mean_diameter_mm, codes.MM),
        (_LONG_AXIS, nodule.long_axis_mm, codes.MM),
        (_SHORT_AXIS, nodule.short_axis_mm, codes.MM),
        (codes.SOLID_CORE, nodule.solid_core_mm, codes.MM),
        (_VOLUME, nodule.volume_mm3, codes.MM3),
        (codes.PRIOR_DIAMETER, nodule.prior_mean_diameter_mm, codes.MM),
        (codes.DOUBLING_TIME, nodule.doubling_days, codes.DAYS),
    )
    fields = [
        Field(codes.FINDING, codes.finding_type(nodule)),
        Field(_TRACKING_UID, nodule.tracking_uid),
        Field(SITE, wording.site(nodule)),
        Field(codes.ATTENUATION, codes.ATTENUATIONS[nodule.attenuation]),
        *(Field(name, _as_worded(value, unit), unit) for name, value, unit in measures if value is not None),
        Field(codes.CHANGE, codes.CHANGES[nodule.change]),
        Field(codes.SPICULATED, codes.ANSWERS[nodule.spiculated]),
        Field(codes.CALCIFIED, codes.ANSWERS[nodule.calcified]),
    ]
    by_a_radiologist = ((codes.ADDED, nodule.added), (codes.PROVEN_BENIGN, nodule.proven_benign))
    fields += [Field(name, codes.ANSWERS[True]) for name, holds in by_a_radiologist if holds]
    if brock := wording.brock(nodule):
        fields.append(Field(codes.BROCK, brock))
    if nodule.lung_rads:
        fields.append(Field(_OWN_CATEGORY, codes.CATEGORIES[nodule.lung_rads]))
    return fields


def name_parts(person_name: str) -> list[str]:
    """Family, given, middle, prefix and suffix, from the first group of a DICOM name that has any."""
    group = next((group for group in person_name.split("=") if group.strip("^ ")), "")
    return [*(part.strip() for part in group.split("^")), *[""] * 5][:5]


def _as_worded(value: float, unit: Code) -> float:
    return round(value, 1) if unit == codes.MM else round(value)
