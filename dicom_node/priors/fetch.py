"""One round of the search: ask every source, and retrieve the chosen series."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from dicom_node.errors import PeerError
from dicom_node.logs import log
from dicom_node.priors.choice import wanted
from dicom_node.priors.lost import compared_days
from dicom_node.priors.patient import KnownPatient
from dicom_node.priors.search import Search
from dicom_node.priors.sources import OwnHistory, PriorSource
from dicom_node.site import Site
from inference.rules.growth import ANNUAL_DAYS
from storage import history, searches, studies
from storage.database import DatabaseError
from storage.searches import Outcome
from storage.tables.exams import Retrieval, Study
from storage.tables.states import RetrievalState

_MOST_FAILURES = 4  # a round; the series that failed go last in the next
_OVERDUE = "An archive is slow or has stalled, and the deadline has passed. The search goes on."


def fetch_priors(site: Site, study_id: int, archives: Sequence[PriorSource]) -> None:
    if (study := studies.get(site.database, study_id)) is None:
        return
    patient = KnownPatient.of(site.database, study)
    if not patient.identities[0].searchable:
        outcome = Outcome("The patient ID is empty or holds a wildcard, so it cannot be searched for.", final=True)
    elif study.day is None:
        outcome = Outcome("The exam has no date.", final=True)
    else:
        try:
            with _deadline(site, study):
                outcome = _Round(site, study, archives).run(
                    Search(patient, study.study_uid, study.day, study.chosen_priors)
                )
        except Exception as error:  # whatever an archive answers, the exam must be reported
            log.exception("The search for priors failed.", extra={"exam": study.id})
            outcome = Outcome(f"The search stopped with {type(error).__name__}.", lacking=True)
    if not archives:
        outcome = replace(outcome, fault=outcome.fault or "No archive is configured.", final=True)
    searches.finish(site.database, study, outcome)


@contextmanager
def _deadline(site: Site, study: Study) -> Iterator[None]:
    """The report waits no longer, though the round goes on."""
    done = threading.Event()

    def watch() -> None:
        # A moment's grace lets a stall that ends at the deadline give its own reason.
        while not done.wait(site.settings.priors.deadline_seconds + 1):
            with suppress(DatabaseError):
                searches.note_overdue(site.database, study.id, _OVERDUE)

    threading.Thread(target=watch, name="deadline", daemon=True).start()
    try:
        yield
    finally:
        done.set()


class _Round:
    def __init__(self, site: Site, study: Study, archives: Sequence[PriorSource]) -> None:
        self.site, self.study = site, study
        self.sources = {source.name: source for source in (OwnHistory(site), *archives)}
        self.known: list[Retrieval] = []
        self.listed: set[str] = set()
        self.unasked: dict[str, str] = {}  # why, by the source's name
        self.failures: list[tuple[Retrieval, str]] = []

    def run(self, search: Search) -> Outcome:
        before = self._in_use(self.study.retrievals)
        self._find(search)
        for series in self.known:
            if series.state == RetrievalState.FAILED:
                series.state = RetrievalState.FOUND
        while len(self.failures) < _MOST_FAILURES and (missing := self._missing()):
            self._retrieve(missing[0])
        fetched = [series for series in self.known if series.state == RetrievalState.FETCHED]
        served = {series.study_uid for series in fetched}
        lacking = [fault for series, fault in self.failures if series.study_uid not in served]
        if self._missing():
            lacking += [fault for _, fault in self.failures[:1]]
        return Outcome(
            fault=" ".join(dict.fromkeys([*self.unasked.values(), *lacking])) or None,
            gained=self._in_use(self.known) != before,
            lacking=bool(lacking),
            complete=any(not one.partial and (search.before - one.day).days <= ANNUAL_DAYS for one in fetched),
        )

    def _find(self, search: Search) -> None:
        corrected = history.corrected_away(self.site.database, search.patient.aliases)
        # A stalled archive must leave time for the others, and for the retrieval.
        share = self.site.settings.priors.deadline_seconds / len(self.sources)
        for source in self.sources.values():
            try:
                found = [series for series in source.find(search, share) if series.study_uid not in corrected]
            except PeerError as error:
                self.unasked[source.name] = str(error)
                continue
            self.known = searches.add_found(
                self.site.database, self.study, [s for s in found if s.series_uid not in self.listed]
            )
            self.listed |= {series.series_uid for series in found if source.name}

    def _missing(self) -> list[Retrieval]:
        return [one.to_fetch for one in wanted(self.study, self.known) if one.to_fetch]

    def _in_use(self, known: Sequence[Retrieval]) -> set[str]:
        here = [series for series in known if series.state == RetrievalState.FETCHED]
        return {series.series_uid for one in wanted(self.study, here) for series in one.fetched}

    def _retrieve(self, series: Retrieval) -> None:
        try:
            if series.archive in self.unasked:
                raise PeerError(self.unasked[series.archive])
            if series.archive and series.series_uid not in self.listed:
                if series.day in compared_days(self.study):
                    raise PeerError(f"{series.archive} no longer offers a prior that this exam was compared with.")
                self._mark(series, RetrievalState.PASSED_OVER, "The archive no longer lists it.")
                return
            self._mark(series, RetrievalState.REQUESTED)
            self.sources[series.archive].retrieve(series)
            self._mark(series, RetrievalState.FETCHED)
        except PeerError as error:
            self.failures.append((series, str(error)))
            self._mark(series, RetrievalState.FAILED, str(error))

    def _mark(self, series: Retrieval, state: RetrievalState, reason: str | None = None) -> None:
        with self.site.database.writing() as session:
            searches.mark(session, series, state, reason)
