"""Each change that the reading page can make to a draft. `decided` gives the decisions that follow, or raises Refusal.

A finding is named by its `key`. Places are patient coordinates, in mm.
"""

import math
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from dicom_node.results import wording
from dicom_node.workflow.drafts import Draft
from dicom_node.workflow.signing import Reading, one_line
from inference.findings import (
    Addition,
    Attenuation,
    Axis,
    Category,
    Decisions,
    Edit,
    Finding,
    Lobe,
    Nodule,
    Pairing,
    SFinding,
    Side,
    SKind,
    Timepoint,
    tracking_uid,
)
from inference.nodules.overlap import same_lesion
from inference.refusal import Refusal
from inference.rules.edits import corrected, stretched
from inference.rules.review import decide, unpaired
lazy from dicom_node.workflow.measuring import Measurer

LONGEST_S_FINDING, MOST_S_FINDINGS = 100, 7
_SIZES_MM = (0.5, 200.0)
_Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]
_Place = tuple[_Coordinate, _Coordinate, _Coordinate]
_Diameter = Annotated[float, Field(ge=1, le=120)]


class _Change(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class _OfFinding(_Change):
    key: str

    def finding(self, draft: Draft) -> Finding:
        if (found := next((one for one in draft.findings.all_tiers if one.key == self.key), None)) is None:
            raise Refusal("This revision has no such finding.")
        return found

    def edited(self, draft: Draft, **changes: Any) -> Decisions:
        """Whoever corrects a finding takes it for a nodule. The latest edit comes last."""
        decisions = _accepted(draft, self.finding(draft))
        edit = Edit(**dict(decisions.edit_of(self.key)) | changes)
        others = [one for one in decisions.edits if one.tracking_uid != self.key]
        return decisions.model_copy(update={"edits": (*others, edit)})

    def paired(self, draft: Draft, measurer: Measurer, pairing: Pairing) -> Decisions:
        """The prior's nodule that the node had paired it with is then left with no successor."""
        released = measurer.prior_nodule(draft.study.id, self.key)
        return self.edited(draft, pairing=pairing.model_copy(update={"released": released}))


class Verdict(_OfFinding):
    do: Literal["accept", "reject"]

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        finding = self.finding(draft)
        if self.do == "accept":
            return _accepted(draft, finding)
        return decide(draft.findings, [finding.tracking_uid], [], draft.findings.decisions.override)


class Add(_Change):
    do: Literal["add"]
    at: _Place
    diameter_mm: _Diameter | None = None

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        """What is listed already is accepted, and never counted twice."""
        findings = draft.findings
        listed = next((one for one in findings.all_tiers if one.mask.holds(np.array(self.at))), None)
        if listed is None:
            addition = measurer.add(draft.study.id, self.at, self.diameter_mm)
            nodule = addition.nodule
            listed = next((one for one in findings.all_tiers if same_lesion(nodule, one)), None)
        if listed in findings.nodules:
            raise Refusal(f"That is {wording.name(listed)}, which is listed already.")
        if listed:
            return _accepted(draft, listed)
        if any(nodule.tracking_uid in (one.key, one.tracking_uid) for one in findings.all_tiers):  # a neighbour's past
            own = nodule.model_copy(update={"tracking_uid": tracking_uid(f"{nodule.tracking_uid} {nodule.center_mm}")})
            addition = Addition(nodule=own, history=unpaired(own.tracking_uid, addition.history, None).history)
        return findings.decisions.model_copy(update={"added": (*findings.decisions.added, addition)})


class Describe(_OfFinding):
    do: Literal["describe"]
    attenuation: Attenuation | None = None
    site: tuple[Side, Lobe] | None = None
    spiculated: bool | None = None
    calcified: bool | None = None
    benign_juxtapleural: bool | None = None
    proven_benign: bool | None = None

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        finding, changes = self.finding(draft), self.model_dump(exclude={"do", "key"}, exclude_none=True)
        if self.site == ("left", "middle"):
            raise Refusal("The left lung has no middle lobe. The lingula is part of its upper lobe.")
        if self.attenuation == "part-solid" and not (finding.solid_core_mm or any(finding.core_range_mm or ())):
            raise Refusal("The node measures no solid part in it. Type or draw the solid part's size instead.")
        if self.attenuation in ("solid", "non-solid"):
            changes["solid_core_mm"] = None
        if self.spiculated:
            changes["benign_juxtapleural"] = None
        if self.benign_juxtapleural and finding.spiculated:
            raise Refusal("A spiculated nodule does not look like a lymph node.")
        return self.edited(draft, **changes)


class Measure(_OfFinding):
    """By the ends that were drawn, or by a length that was typed."""

    do: Literal["measure"]
    what: Literal["long_axis", "short_axis", "solid_core_mm"]
    size: tuple[_Place, _Place] | float

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        finding = self.finding(draft)
        mm = round(math.dist(*self.size) if isinstance(self.size, tuple) else self.size, 1)
        if not _SIZES_MM[0] <= mm <= _SIZES_MM[1]:
            raise Refusal("A size is {:g} to {:g} mm.".format(*_SIZES_MM))
        if isinstance(self.size, tuple) and math.dist(np.mean(self.size, 0), finding.center_mm) > (
            mm + finding.long_axis_mm
        ):
            raise Refusal(f"That line is not on {wording.name(finding)}.")
        if self.what == "solid_core_mm":
            if mm > finding.mean_diameter_mm:
                raise Refusal(f"The solid part is no larger than the nodule, which is {finding.mean_diameter_mm} mm.")
            return self.edited(draft, attenuation="part-solid", solid_core_mm=mm)
        long = Axis(mm=finding.long_axis_mm, ends=finding.long_axis_ends)
        short = Axis(mm=finding.short_axis_mm, ends=finding.short_axis_ends)
        drawn = Axis(mm=mm, ends=self.size) if isinstance(self.size, tuple) else None
        # The other axis gives way, so that the two can be set in either order.
        if self.what == "long_axis":
            long, short = drawn or stretched(long, mm), stretched(short, min(short.mm, mm))
        else:
            long, short = stretched(long, max(long.mm, mm)), drawn or stretched(short, mm)
        return self.edited(draft, long_axis=long, short_axis=short)


class Redraw(_OfFinding):
    do: Literal["redraw"]
    loop: Annotated[list[_Place], Field(min_length=3)]
    erase: bool = False

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        finding = self.finding(draft)
        outline = measurer.redraw(draft.study.id, finding.mask, self.loop, self.erase)
        nodule = corrected(Nodule(**dict(finding)), Edit(tracking_uid=self.key, outline=outline))
        for other in draft.findings.nodules:
            if other.key != self.key and same_lesion(nodule, other):
                raise Refusal(f"That takes in {wording.name(other)}. Reject it first.")
        return self.edited(draft, outline=outline, long_axis=None, short_axis=None)


class Pair(_OfFinding):
    do: Literal["pair"]
    day: date
    at: _Place  # in the prior of that day
    diameter_mm: _Diameter | None = None

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        finding = self.finding(draft)
        pairing = measurer.pair(draft.study.id, self.day, self.at, self.diameter_mm, finding.side)
        since = [one for one in finding.history if one.day > self.day]
        uid = finding.tracking_uid if any(one.size for one in since) else pairing.tracking_uid
        return self.paired(draft, measurer, Pairing(tracking_uid=uid, history=(*pairing.history, *since)))


class Unpair(_OfFinding):
    do: Literal["unpair"]

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        if not (days := draft.findings.prior_dates):
            raise Refusal("No prior was compared.")
        history = self.finding(draft).history or (Timepoint(day=days[-1], size=None),)
        return self.paired(draft, measurer, unpaired(self.key, history, None))


class Restore(_OfFinding):
    """Back to the node's own measurement."""

    do: Literal["restore"]

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        decisions = draft.findings.decisions
        return decisions.model_copy(update={"edits": tuple(e for e in decisions.edits if e.tracking_uid != self.key)})


class AddSFinding(_Change):
    do: Literal["add S"]
    kind: SKind
    description: str = ""

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        decisions, text = draft.findings.decisions, one_line(self.description).rstrip(".")
        if len(text) > LONGEST_S_FINDING or len(decisions.s_findings) >= MOST_S_FINDINGS:
            raise Refusal(f"There can be {MOST_S_FINDINGS} S findings, of {LONGEST_S_FINDING} characters each.")
        if self.kind == "other" and not text:
            raise Refusal("Say what the finding is.")
        is_named = self.kind == "other" or self.kind in text.lower()
        found = SFinding(kind=self.kind, description=text if is_named else ", ".join(filter(None, (self.kind, text))))
        confirmed = True if self.kind == "emphysema" else decisions.emphysema_confirmed
        s_findings = tuple(dict.fromkeys((*decisions.s_findings, found)))
        return decisions.model_copy(update={"s_findings": s_findings, "emphysema_confirmed": confirmed})


class RemoveSFinding(_Change):
    do: Literal["remove S"]
    description: str

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        decisions = draft.findings.decisions
        rest = tuple(one for one in decisions.s_findings if one.description != self.description)
        return decisions.model_copy(update={"s_findings": rest})


class ReadEmphysema(_Change):
    do: Literal["emphysema"]
    confirmed: bool | None

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        decisions = draft.findings.decisions
        rest = tuple(one for one in decisions.s_findings if self.confirmed or one.kind != "emphysema")
        return decisions.model_copy(update={"emphysema_confirmed": self.confirmed, "s_findings": rest})


class Categorise(_Change):
    do: Literal["override"]
    category: Category | None = None
    reason: str = ""

    def decided(self, draft: Draft, measurer: Measurer) -> Decisions:
        reading = Reading(revision=draft.revision.number, category=self.category, reason=self.reason)
        return decide(draft.findings, (), (), reading.override, by_rule=True)


_OfExam = Add | AddSFinding | RemoveSFinding | ReadEmphysema | Categorise
Change = Annotated[Verdict | Describe | Measure | Redraw | Pair | Unpair | Restore | _OfExam, Field(discriminator="do")]


def _accepted(draft: Draft, finding: Finding) -> Decisions:
    if finding not in draft.findings.nodules:
        for other in draft.findings.nodules:
            if (other.added or "outline" in other.by_hand) and same_lesion(finding, other):
                raise Refusal(f"That lies within {wording.name(other)}, and would be counted twice.")
    return decide(draft.findings, [], [finding.tracking_uid], draft.findings.decisions.override)
