"""The worker's least urgent job: analyse a prior that an order has fetched, and add it to the node's own history."""

from dataclasses import replace

from dicom_node.assemble.identity import Identity
from dicom_node.priors.patient import KnownPatient
from dicom_node.site import Site
from dicom_node.workflow.cache import ImageCache, StoredAnalyses
from dicom_node.workflow.keeping import keep
from dicom_node.workflow.pipeline import Pipeline
from inference.refusal import Refusal
from storage import orders
from storage.orders import ClaimedOrder, OrderId


def analyse_ordered(site: Site, pipeline: Pipeline) -> bool:
    """False if none waits. The prior gets no report, and is matched with the exam when that comes."""
    if (claimed := orders.claim_analysis(site.database, site.settings.analysis.time_limit_seconds)) is None:
        return False
    try:
        outcome = _analyse(site, pipeline, claimed)
    except Refusal as refusal:
        outcome = f"a prior was passed over. {refusal}"
    orders.finish_analysis(site.database, claimed.order, outcome)
    return True


def _analyse(site: Site, pipeline: Pipeline, claimed: ClaimedOrder) -> str:
    order, spool = claimed.order, site.spool
    series, asker = order.waiting[0], OrderId(order.id)
    keys = sorted(spool.keys("priors", series["study_uid"]), key=lambda key: spool.changed_at("priors", key))
    if not keys:
        raise Refusal("Its images are gone.")
    exam = ImageCache(site).images(series["study_uid"], spool.images("priors", keys[-1]), [series["series_uid"]]).exam
    patient = KnownPatient.corrected(site.database, claimed.aliases, order.birth_date, order.sex)
    if doubt := patient.doubt(Identity.of(exam.header), series["own_issuer"]):
        raise Refusal(doubt)
    analysed = replace(pipeline, store=StoredAnalyses(site.database, asker)).analyse(exam)
    if not exam.chest.lungs.cut_off:  # or the search would not look for the series that holds the rest
        keep(site, asker, [analysed])
    return "a prior was analysed."
