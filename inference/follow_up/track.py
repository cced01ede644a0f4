"""Follow each nodule back through the patient's earlier exams."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from scipy.optimize import linear_sum_assignment

from inference.anatomy.chest import Chest
from inference.findings import (
    FINAL,
    Addition,
    Analysis,
    DoubtfulFinding,
    Edit,
    Finding,
    Nodule,
    Pairing,
    ResolvedNodule,
    Size,
    Timepoint,
    point,
)
from inference.follow_up.register import Registration
from inference.follow_up.second_look import WITHIN_MM, second_look
from inference.models import Models
from inference.nodules.by_hand import nodule_at
from inference.nodules.overlap import same_lesion
from inference.rules.assessment import Comparison
from inference.rules.edits import corrected
from inference.rules.lung_rads import assess
from inference.volume import Array

_DOUBT_MM = 2.0  # in pairing, a doubtful finding counts as this much further away
_FAR = 1e6


@dataclass(frozen=True)
class _Known:
    """A finding of a prior, and what the node said of it then."""

    nodule: Nodule
    doubtful: bool
    reported: Finding | None = None
    is_final: bool = False  # it was 4B or 4X, or would have been

    @property
    def is_rejected(self) -> bool:
        return self.reported is not None and self.reported.verdict == "rejected"

    @property
    def must_be_accounted_for(self) -> bool:
        """A nodule, what was once a 4B or 4X, or what a radiologist rejected, whose verdict must not be lost.

        Any other finding is followed only while the detector finds it.
        """
        history = self.reported.history if self.reported else ()
        return not self.doubtful or self.is_rejected or (self.is_final and any(one.was_a_nodule for one in history))

    @property
    def precedence(self) -> tuple[bool, bool]:
        return self.is_final, self.reported is not None


@dataclass(frozen=True)
class Prior:
    """An earlier exam of the same chest. `reported` is what was said of it then, if anything, in all tiers."""

    registration: Registration
    analysis: Analysis
    day: date
    reported: tuple[Finding, ...] = ()

    def findings(self) -> list[_Known]:
        """A reported finding keeps its Tracking UID and its tier, even when another model has since measured it."""
        remaining, known = list(self.reported), []
        for doubtful, tier in ((False, self.analysis.nodules), (True, self.analysis.doubtful)):
            for nodule in tier:
                if reported := next((finding for finding in remaining if same_lesion(finding, nodule)), None):
                    remaining.remove(reported)
                    known.append(self._as_reported(nodule, reported))
                else:
                    known.append(_Known(nodule, doubtful, is_final=not doubtful and self._is_final(nodule)))
        return known + [self._as_reported(Nodule(**dict(finding)), finding) for finding in remaining]

    def nodules(self) -> list[ResolvedNodule]:
        """Each as it would be listed, were it gone."""
        known = [one for one in self.findings() if not one.doubtful]
        return [ResolvedNodule(**dict(one.nodule), was_very_suspicious=one.is_final) for one in known]

    def _as_reported(self, nodule: Nodule, reported: Finding) -> _Known:
        if reported.verdict:  # a signed size, type and category stand
            return _Known(
                Nodule(**dict(reported)), reported.verdict == "rejected", reported, self._signed_final(reported)
            )
        return _Known(
            Nodule.model_validate(
                dict(reported if reported.by_hand else nodule) | {"tracking_uid": reported.tracking_uid}
            ),
            isinstance(reported, DoubtfulFinding),
            reported,
            reported.lung_rads in FINAL or self._is_final(reported, reported.history),
        )

    def _signed_final(self, signed: Finding) -> bool:
        if signed.verdict == "confirmed" and signed.lung_rads is None:  # the exam was no screen
            return self._is_final(signed, signed.history)
        return signed.lung_rads in FINAL

    def _is_final(self, size: Size, history: Sequence[Timepoint] = ()) -> bool:
        return assess(Timepoint(day=self.day, size=size), history).category in FINAL


def compare(models: Models, analysis: Analysis, priors: Sequence[Prior], *, recover: bool = True) -> Comparison:
    """Each finding is compared with the exams that cover its place. A nodule that this exam missed is looked for again.

    Today's confidence alone decides a finding's tier here.
    """
    threshold = models.card.min_confidence if analysis.min_confidence is None else analysis.min_confidence
    nodules = [*analysis.nodules, *analysis.doubtful]
    histories: dict[int, dict[date, Timepoint]] = defaultdict(dict)
    tracking: dict[int, str] = {}
    reported: dict[int, str] = {}
    resolved: list[ResolvedNodule] = []
    later: list[Registration] = []
    for prior in sorted(priors, key=lambda prior: prior.day, reverse=True):
        registration, earlier = prior.registration, prior.findings()
        places = [registration.to_prior(_place(registration.current, n), n.mean_diameter_mm) for n in nodules]
        partners = _pair(models, registration, nodules, places, earlier, threshold)
        if recover and all(one.prior.limitations for one in later):
            resolved += _recover(models, registration, nodules, partners, earlier, later)
        later.append(registration)
        for at, partner in partners.items():
            history, volume = histories[at], registration.prior.volume
            if any(one.day > prior.day and one.size and "pairing" in one.size.by_hand for one in history.values()):
                continue  # a radiologist has said what came before
            if partner is None:
                center = point(volume.to_patient(places[at]))
                empty = Timepoint(day=prior.day, size=None, thickness_mm=volume.thickness_mm, center_mm=center)
                remembered = history.get(prior.day)
                history[prior.day] = remembered if remembered and remembered.size else empty
                continue
            history[prior.day] = _timepoint(prior, partner, history.get(prior.day))
            tracking.setdefault(at, partner.nodule.tracking_uid)
            if at not in reported and "site" in partner.nodule.by_hand:
                site = partner.nodule.side, partner.nodule.lobe
                nodules[at] = corrected(nodules[at], Edit(tracking_uid=nodules[at].tracking_uid, site=site))
            if partner.reported:
                reported.setdefault(at, partner.reported.tracking_uid)
                histories[at] = {timepoint.day: timepoint for timepoint in partner.reported.history} | history
    uids = _distinct_uids(nodules, tracking | reported)
    nodules = [nodule.model_copy(update={"tracking_uid": uid}) for nodule, uid in zip(nodules, uids, strict=True)]
    return Comparison(
        status="compared",
        nodules=tuple(nodule for nodule in nodules if nodule.confidence >= threshold),
        doubtful=tuple(nodule for nodule in nodules if nodule.confidence < threshold),
        days=tuple(sorted(prior.day for prior in priors)),
        history={uids[at]: tuple(seen[day] for day in sorted(seen)) for at, seen in histories.items()},
        resolved=tuple(resolved),
    )


def follow(models: Models, nodule: Nodule, priors: Sequence[Prior]) -> Addition:
    """One nodule that a radiologist has added, with its past."""
    alone = Analysis(model_version=models.version, nodules=(nodule,), candidates=(), limitations=())
    comparison = compare(models, alone, priors, recover=False)
    (followed,) = *comparison.nodules, *comparison.doubtful
    return Addition(nodule=followed, history=comparison.history.get(followed.tracking_uid, ()))


def pair_at(models: Models, prior: Prior, place: Array, diameter_mm: float | None) -> Pairing:
    """With the prior's finding at that place, in its patient coordinates, or with what can be outlined there."""
    findings = prior.findings()
    known = next((one for one in findings if one.nodule.mask.holds(place)), None)
    if known is None:
        found = nodule_at(models, prior.registration.prior, place, diameter_mm)
        known = next((one for one in findings if same_lesion(one.nodule, found)), _Known(found, doubtful=False))
    earlier = known.reported.history if known.reported else ()
    return Pairing(tracking_uid=known.nodule.tracking_uid, history=(*earlier, _timepoint(prior, known, None)))


def _timepoint(prior: Prior, known: _Known, remembered: Timepoint | None) -> Timepoint:
    """`remembered` is what a later exam's history says of that day. A doubtful finding was issued no category."""
    issued = remembered.lung_rads if remembered else None
    said = known.reported or remembered
    if known.reported and not known.doubtful:
        issued = known.reported.lung_rads
    return Timepoint(
        day=prior.day,
        size=Size(**dict(known.nodule)),
        thickness_mm=prior.registration.prior.volume.thickness_mm,
        center_mm=known.nodule.center_mm,
        lung_rads=issued,
        doubtful=known.doubtful and issued is None,
        verdict=said.verdict if said else None,
    )


def _distinct_uids(nodules: list[Nodule], inherited: dict[int, str]) -> list[str]:
    uids: list[str] = []
    for at, nodule in enumerate(nodules):
        uid = inherited.get(at)
        uids.append(uid if uid and uid not in uids else nodule.tracking_uid)
    return uids


def _place(chest: Chest, nodule: Nodule) -> Array:
    return chest.volume.to_grid_mm(nodule.center_mm)


def _pair(
    models: Models,
    registration: Registration,
    nodules: list[Nodule],
    places: list[Array],
    earlier: list[_Known],
    threshold: float,
) -> dict[int, _Known | None]:
    """Each finding's earlier self, or None where its place was empty. A place out of view has no entry."""
    prior = registration.prior
    costs = np.full((len(nodules), len(earlier)), _FAR)
    for (row, column), _ in np.ndenumerate(costs):
        known = earlier[column]
        now, then = nodules[row].mean_diameter_mm, known.nodule.mean_diameter_mm
        apart = float(np.linalg.norm(places[row] - _place(prior, known.nodule)))
        if apart <= max(WITHIN_MM, max(now, then) / 2):
            doubts = known.doubtful + (nodules[row].confidence < threshold)
            costs[row, column] = apart + abs(now - then) / 4 + doubts * _DOUBT_MM
    rows, columns = linear_sum_assignment(costs)
    partners: dict[int, _Known | None] = {
        int(r): earlier[c] for r, c in zip(rows, columns, strict=True) if costs[r, c] < _FAR
    }
    for at, (nodule, place) in enumerate(zip(nodules, places, strict=True)):
        if at not in partners and prior.covers(place / prior.volume.spacing, nodule.mean_diameter_mm / 2):
            # A vessel that the detector doubts today and passed over then is not new.
            shown_by = registration.current if nodule.confidence < threshold else None
            found = second_look(models, prior, place, nodule, shown_by)
            if found is None or (not shown_by and _is_paired(found, partners)):
                partners[at] = None
            else:
                partners[at] = _Known(found, doubtful=found.confidence < threshold)
    return partners


def _is_paired(nodule: Nodule, partners: dict[int, _Known | None]) -> bool:
    return any(partner and same_lesion(nodule, partner.nodule) for partner in partners.values())


def _recover(
    models: Models,
    registration: Registration,
    nodules: list[Nodule],
    partners: dict[int, _Known | None],
    earlier: list[_Known],
    later: list[Registration],
) -> list[ResolvedNodule]:
    """Add the earlier nodules that are still there to `nodules` and `partners`. Give those that are gone.

    Each is added with today's confidence. A place that one of the `later` priors covers was settled by that one.
    """
    current, resolved = registration.current, []
    for known in earlier:
        nodule = known.nodule
        if not known.must_be_accounted_for or any(partner is known for partner in partners.values()):
            continue
        place = registration.to_current(_place(registration.prior, nodule), nodule.mean_diameter_mm)
        views = [(current, place), *((one.prior, one.to_prior(place, nodule.mean_diameter_mm)) for one in later)]
        today, *since = (chest.covers(at / chest.volume.spacing, nodule.mean_diameter_mm / 2) for chest, at in views)
        if not today or any(since):
            continue
        twins = [at for at, partner in partners.items() if partner and same_lesion(nodule, partner.nodule)]
        found = None
        if not twins:
            found = second_look(models, current, place, nodule, registration.prior)
            if found is None:
                if not known.is_rejected:
                    resolved.append(ResolvedNodule(**dict(nodule), was_very_suspicious=known.is_final))
                continue
            twins = [at for at, other in enumerate(nodules) if same_lesion(found, other)]
            if not twins:
                twins = [len(nodules)]
                nodules.append(found)
        if known.is_rejected and nodules[twins[0]] is not found:  # its verdict must not pass to a neighbour
            continue
        partner = partners.get(twins[0])
        # Where two have become one, it goes on with the history that was reported, or that no one may lower.
        if partner is None or known.precedence > partner.precedence:
            partners[twins[0]] = known
    return resolved
