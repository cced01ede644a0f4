"""Open the priors that the search has chosen for a leased study, and check each against it."""

from collections.abc import Iterator
from contextlib import suppress

from dicom_node.assemble.exam import Exam
from dicom_node.assemble.identity import Identity
from dicom_node.priors.choice import EarlierStudy, wanted
from dicom_node.priors.match import TooLittleLung, WrongPrior, match_anatomy
from dicom_node.priors.patient import KnownPatient
from dicom_node.site import Site
from dicom_node.workflow.acquisitions import Analysed
from dicom_node.workflow.cache import ImageCache
from dicom_node.workflow.pipeline import Earlier, Pipeline, Priors
from inference.findings import Analysis, Finding, Findings
from inference.follow_up.amend import starting_point
from inference.refusal import NoAxialSeries, NotAChestCT, Refusal
from storage import history, leases, searches
from storage.leases import Lease
from storage.lifecycle import ExamEvent, advance_exam
from storage.tables.exams import OWN_RANK, Study
from storage.tables.states import RetrievalState, SearchState

_NOT_HERE = "Its images are not here, and will be retrieved again."


class PriorReader:
    def __init__(self, site: Site, pipeline: Pipeline, cache: ImageCache, study: Study) -> None:
        self.site, self.pipeline, self.cache, self.study = site, pipeline, cache, study
        self.patient = KnownPatient.of(site.database, study)
        self.own = {exam.study_uid: exam for exam in history.own_exams(site.database, site.spool, self.patient.aliases)}

    def gather(self, lease: Lease, current: Analysed) -> Priors | None:
        """None if a prior is still to come; the study has then been handed back to wait for it."""
        accepted: dict[frozenset[int], Earlier] = {}
        while True:
            with leases.holding(self.site.database, lease) as (_, study):
                self.study, here = study, [r for r in study.retrievals if r.state == RetrievalState.FETCHED]
                chosen = wanted(study, here if study.search == SearchState.UNAVAILABLE else study.retrievals)
                unseen = [one for one in chosen if one.fetched and _key(one) not in accepted]
                earlier = [accepted[_key(one)] for one in chosen if _key(one) in accepted]
                if not unseen and not study.wants_oldest and _needs_oldest(current.analysis, earlier):
                    study.wants_oldest = True
                    continue
                if not unseen and study.search == SearchState.ANSWERED and any(one.to_fetch for one in chosen):
                    searches.restart(study)
                if study.search == SearchState.PENDING:
                    advance_exam(study, ExamEvent.PRIOR_AWAITED)
                    return None
            if not unseen:
                return self._with_status(earlier, {one.first.study_uid for one in chosen})
            for one in unseen:
                if prior := self._examine(lease, current.exam, one):
                    accepted[_key(one)] = prior

    def open(self, chosen: EarlierStudy) -> Analysed | None:
        """None if its images are gone. Raises Refusal if they hold no chest to measure."""
        study_uid, spool = chosen.first.study_uid, self.site.spool
        own = self.own.get(study_uid)
        if own and own.has_images and (routed := spool.images("routed", own.key)):
            return self.pipeline.analyse_study(self.cache.images(study_uid, routed, [own.chosen_series]))
        keys = sorted(spool.keys("priors", study_uid), key=lambda key: spool.changed_at("priors", key))
        if keys and chosen.first.rank != OWN_RANK:
            # A series that showed no chest by itself may be the missing end of this one.
            states = (RetrievalState.FETCHED, RetrievalState.PASSED_OVER)
            series = [r.series_uid for r in self.study.retrievals if r.study_uid == study_uid and r.state in states]
            paths = [*spool.images("priors", keys[-1]), *spool.images("routed", keys[-1])]
            images = self.cache.images(study_uid, paths, series)
            if not images.paths:
                raise NotAChestCT("Its images were rejected by a note from the sender.")
            if any(header.SeriesInstanceUID == chosen.first.series_uid for header in images.headers.values()):
                return self.pipeline.analyse(images.exam)
        kept = self.cache.kept(own.key) if own and own.is_kept else None
        return self.pipeline.analyse(kept) if kept else None

    def compared(self, findings: Findings) -> Iterator[tuple[EarlierStudy, Analysed]]:
        """The priors that a report was compared with, as far as they are still here."""
        here = [series for series in self.study.retrievals if series.state == RetrievalState.FETCHED]
        for chosen in wanted(self.study, here):
            with suppress(Refusal):
                if chosen.first.day in findings.prior_dates and (prior := self.open(chosen)):
                    yield chosen, prior

    def _examine(self, lease: Lease, exam: Exam, chosen: EarlierStudy) -> Earlier | None:
        earlier, prior, state = None, None, RetrievalState.FETCHED
        reason: str | None = None
        try:
            if prior := self.open(chosen):
                earlier = self.matched(exam, prior, chosen)
            elif chosen.first.reason == _NOT_HERE:
                state, reason = RetrievalState.REJECTED, "Its images were retrieved, but cannot be read."
            else:
                state, reason = RetrievalState.FOUND, _NOT_HERE
        except (NotAChestCT, NoAxialSeries) as refusal:
            state, reason = RetrievalState.PASSED_OVER, str(refusal)
        except Refusal as refusal:
            has_no_say = isinstance(refusal, TooLittleLung) and prior and prior.exam.chest.lungs.cut_off
            state, reason = RetrievalState.PASSED_OVER if has_no_say else RetrievalState.REJECTED, str(refusal)
        with leases.holding(self.site.database, lease) as (session, _):
            for series in chosen.fetched:
                series.partial = bool(earlier and earlier.exam.chest.lungs.cut_off)
                series.reason = None if earlier else series.reason
                searches.mark(session, series, state, reason)
        return earlier

    def matched(self, exam: Exam, prior: Analysed, chosen: EarlierStudy) -> Earlier:
        """Raises WrongPrior unless it is this patient's."""
        doubt = self.patient.doubt(Identity.of(prior.exam.header), chosen.first.own_issuer)
        if doubt and chosen.first.study_uid not in self.study.chosen_priors:
            raise WrongPrior(doubt)
        registration, own = match_anatomy(exam, prior.exam), self.own.get(chosen.first.study_uid)
        if not own or not own.findings:
            return Earlier(prior.exam, registration, prior.analysis)
        findings = Findings.model_validate_json(own.findings)
        reported = self._reported(findings, own.proposed)
        return Earlier(prior.exam, registration, prior.analysis, reported, findings.emphysema_confirmed)

    def _reported(self, findings: Findings, proposed: str | None) -> tuple[Finding, ...]:
        """An excluded exam must not come back through what a later one remembers of it."""
        reported, study = findings.all_tiers, self.study
        if proposed:
            reported = starting_point(findings, Findings.model_validate_json(proposed))
        excluded = {series.day for series in study.retrievals if series.study_uid in study.excluded_priors}
        return tuple(
            finding.model_copy(update={"history": tuple(one for one in finding.history if one.day not in excluded)})
            for finding in reported
        )

    def _with_status(self, earlier: list[Earlier], used: set[str]) -> Priors:
        study = self.study
        if study.search == SearchState.UNAVAILABLE:
            return Priors(earlier, "unavailable", study.search_reason)
        for series in study.retrievals:
            if series.state == RetrievalState.REJECTED and series.study_uid not in {*used, *study.excluded_priors}:
                return Priors(earlier, "rejected", series.reason)
        return Priors(earlier)


def _key(chosen: EarlierStudy) -> frozenset[int]:
    return frozenset(series.id for series in chosen.fetched)


def _needs_oldest(analysis: Analysis, earlier: list[Earlier]) -> bool:
    """Slow growth needs older screens, unless the node's own earlier findings already reach back."""
    remembered = any(finding.history for prior in earlier for finding in prior.reported)
    return bool(earlier) and not remembered and any(not nodule.calcified for nodule in analysis.nodules)
