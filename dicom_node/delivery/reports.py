"""Send an exam's next message to a destination that takes reports as messages."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from dicom_node.delivery.faults import Refused, TurnedAway
from dicom_node.delivery.statement import Statement
from dicom_node.errors import PeerError
from dicom_node.site import Site
from storage import deliveries, messages
from storage.deliveries import ClaimedDelivery
from storage.messages import Outgoing

Send = Callable[[Statement], None]  # returns once it is accepted, or raises PeerError


def deliver_report(site: Site, claimed: ClaimedDelivery, connection: AbstractContextManager[Send]) -> None:
    """The message is made only once the destination answers, so an outage leaves nothing to take back."""
    database = site.database
    try:
        with connection as send:
            if not deliveries.defer_to_search(database, claimed) and (outgoing := messages.begin(database, claimed)):
                _send(site, outgoing, send)
                messages.accepted(database, claimed, outgoing)
    except PeerError as error:
        deliveries.try_later(database, claimed, str(error), refused=isinstance(error, Refused))


def _send(site: Site, outgoing: Outgoing, send: Send) -> None:
    try:
        if not outgoing.message.patient_id:
            raise Refused("The exam has no patient ID to file it under. Correct the study, and send it again.")
        send(Statement(outgoing, site.settings.own_issuer))
    except Exception as error:
        messages.not_accepted(site.database, outgoing, certainly=isinstance(error, TurnedAway))
        raise
