"""Fetch the priors of a patient for whom a screen has been ordered. The exam's own search still decides."""

from collections.abc import Sequence

from dicom_node.errors import PeerError
from dicom_node.priors.choice import wanted
from dicom_node.priors.patient import KnownPatient
from dicom_node.priors.search import Search
from dicom_node.priors.sources import OwnHistory, PriorSource
from dicom_node.site import Site
from storage import history, orders
from storage.orders import ClaimedOrder
from storage.tables.exams import OWN_RANK, Retrieval, Study


def fetch_for_order(site: Site, claimed: ClaimedOrder, archives: Sequence[PriorSource]) -> None:
    order, sources = claimed.order, {source.name: source for source in (OwnHistory(site), *archives)}
    patient = KnownPatient.corrected(site.database, claimed.aliases, order.birth_date, order.sex)
    search = Search(patient, order.study_uid, order.day)
    corrected = history.corrected_away(site.database, claimed.aliases)
    known: list[Retrieval] = []
    faults, fetched = [], []
    for source in sources.values():
        try:
            known += source.find(search, site.settings.priors.deadline_seconds)
        except PeerError as error:
            faults.append(str(error))
    known = [one for one in known if one.study_uid not in corrected and (one.archive or one.rank == OWN_RANK)]
    exam_to_come = Study(day=order.day, chosen_priors=[], excluded_priors=[], wants_oldest=True)
    for series in (one.to_fetch for one in wanted(exam_to_come, known) if one.to_fetch):
        if any(one["series_uid"] == series.series_uid for one in order.waiting):
            continue
        if not orders.note_request(site.database, order, series.study_uid):
            return
        try:
            sources[series.archive].retrieve(series)
            fetched.append({key: getattr(series, key) for key in ("study_uid", "series_uid", "own_issuer")})
        except PeerError as error:
            faults.append(str(error))
    orders.finish_search(site.database, order, fetched, " ".join(dict.fromkeys(faults)) or None)
