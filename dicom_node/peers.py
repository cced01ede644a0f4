"""The one place that knows which protocol a destination or an archive speaks."""

from collections.abc import Iterator
from contextlib import contextmanager

from dicom_node.dimse import store_scu
from dicom_node.dimse.find_scu import querying as find_scu
from dicom_node.dimse.retrieve_scu import DimseArchive
from dicom_node.priors.search import Queries
from dicom_node.priors.sources import PriorSource
from dicom_node.settings import Archive, Destination, FhirDestination, Hl7Destination, WebArchive, WebDestination
from dicom_node.site import Site
from storage import deliveries
from storage.deliveries import ClaimedDelivery
from storage.lifecycle import DeliveryEvent
from storage.tables.states import Errand
lazy from dicom_node.delivery.iocm import take_back
lazy from dicom_node.delivery.reports import deliver_report
lazy from dicom_node.dicomweb import qido, stow, wado
lazy from dicom_node.fhir import client as fhir
lazy from dicom_node.hl7 import sender as hl7


def deliver(site: Site, name: str, claimed: ClaimedDelivery) -> None:
    """Each kind of destination ends the delivery, or leaves it to be tried later."""
    settings, is_note = site.settings, claimed.errand == Errand.REJECTION_NOTE
    match settings.every_destination.get(name), claimed.errand:
        case Hl7Destination() as peer, _ if not is_note:
            deliver_report(site, claimed, hl7.connected(settings, peer))
        case FhirDestination() as peer, _ if not is_note:
            deliver_report(site, claimed, fhir.connected(settings, peer))
        case Destination() as peer, Errand.RESULT:
            store_scu.deliver(site, peer, claimed)
        case WebDestination() as peer, Errand.RESULT:
            stow.deliver(site, peer, claimed)
        case Destination() as peer, Errand.REJECTION_NOTE:
            take_back(site, peer, claimed, store_scu.DimseShelf(settings, peer))
        case WebDestination() as peer, Errand.REJECTION_NOTE:
            take_back(site, peer, claimed, stow.WebShelf(settings, peer))
        case _:
            reason = "That destination is no longer configured."
            deliveries.finish(site.database, claimed, DeliveryEvent.GIVEN_UP, reason)


def source(site: Site, archive: Archive | WebArchive) -> PriorSource:
    return DimseArchive(site, archive) if isinstance(archive, Archive) else wado.DicomwebArchive(site, archive)


def sources(site: Site) -> list[PriorSource]:
    return [source(site, archive) for archive in site.settings.all_archives.values()]


@contextmanager
def querying(site: Site, archive: Archive | WebArchive, seconds: float) -> Iterator[Queries]:
    settings = site.settings
    opened = (
        find_scu(settings, archive, seconds)
        if isinstance(archive, Archive)
        else qido.querying(settings, archive, seconds)
    )
    with opened as queries:
        yield queries
