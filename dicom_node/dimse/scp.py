"""The node as SCP: C-ECHO, C-STORE and the answers to storage commitment."""

import time
from contextlib import suppress
from functools import partial

from pydicom.uid import UID
from pynetdicom import AE, build_context, evt
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification, register_uid, uid_to_service_class

from dicom_node.assemble.frames import CT_CLASSES
from dicom_node.dimse import internals, tls
from dicom_node.dimse.admission import Fault, faults
from dicom_node.dimse.status import Status
from dicom_node.dimse.store_scp import store, take
from dicom_node.dimse.syntaxes import DECODABLE, MAX_PDU_BYTES, PLAIN
from dicom_node.errors import UserError
from dicom_node.logs import log
from dicom_node.site import Site
from storage import deliveries, senders
from storage.database import DatabaseError

_PERMANENT, _BY_USER, _CALLING_UNKNOWN, _CALLED_UNKNOWN = 1, 1, 3, 7
_ALL_COMMITTED = 1
_RECORD_SECONDS, _REMIND_SECONDS, _MOST_REMEMBERED = 30, 3600, 100


def listen(site: Site) -> AE:
    """Serves in the background until `stop_listening`."""
    node, secure = site.settings.node, site.settings.tls
    entity = AE(node.ae_title)
    entity.maximum_pdu_size, entity.maximum_associations = MAX_PDU_BYTES, node.max_associations
    entity.acse_timeout, entity.dimse_timeout, entity.network_timeout = 15, 120, 300
    entity.add_supported_context(Verification)
    # pynetdicom ignores an error in `_negotiate`; the caller then meets these checks, and is offered C-ECHO alone.
    entity.require_called_aet = True
    entity.require_calling_aet = [peer.ae_title for peer in (*site.settings.senders, *site.settings.all_peers)]
    handlers = [
        (evt.EVT_REQUESTED, partial(_negotiate, site=site, recorded=[float("-inf")])),
        (evt.EVT_ACCEPTED, partial(_note_refused_syntaxes, site=site, recorded={})),
        (evt.EVT_C_STORE, partial(take, site=site)),
        (evt.EVT_N_EVENT_REPORT, partial(take_commitment, site=site)),
    ]
    try:
        internals.serve(
            entity,
            (node.bind, node.port),
            handlers,
            partial(store, site=site),
            tls.context(secure, server=True) if secure and secure.incoming else None,
        )
    except OSError as error:
        raise UserError(f"node.port: {node.bind}:{node.port} cannot be opened: {error.strerror}.") from error
    return entity


def stop_listening(entity: AE) -> None:
    for association in entity.active_associations:  # or a stalled sender would hold the stop up
        internals.hang_up(association)
    entity.shutdown()


def _negotiate(event: Event, site: Site, recorded: list[float]) -> None:
    """`recorded` holds when a rejection last went to the audit trail, which a looping sender must not fill."""
    association = event.assoc
    request = association.requestor.primitive
    assert request is not None
    calling, called = request.calling_ae_title, request.called_ae_title
    address = association.requestor.address.removeprefix("::ffff:")
    if not (found := faults(site.settings, calling, called, address)):
        association.acceptor.supported_contexts = _contexts(request.presentation_context_definition_list)
        return
    what = f"Rejected {calling!r} from {address}, calling {called!r}: {', and '.join(one.value for one in found)}."
    log.warning(what)
    with suppress(DatabaseError):  # first, so that it is on the list by the time that the sender knows
        senders.note(site.database, calling, called, address)
        if time.monotonic() - recorded[0] > _RECORD_SECONDS:
            recorded[0] = time.monotonic()
            site.database.note(None, what)
    reason = _CALLED_UNKNOWN if Fault.CALLED_TITLE in found else _CALLING_UNKNOWN
    association.acse.send_reject(_PERMANENT, _BY_USER, reason)
    association.kill()


def _note_refused_syntaxes(event: Event, site: Site, recorded: dict[str, float]) -> None:
    """A sender that cannot convert its images sends none, and would leave no trace."""
    association = event.assoc
    request = association.requestor.primitive
    assert request is not None
    refused = {context.context_id for context in association.rejected_contexts if context.abstract_syntax in CT_CLASSES}
    proposed = request.presentation_context_definition_list
    names = sorted({syntax.name for one in proposed if one.context_id in refused for syntax in one.transfer_syntax})
    what = f"{request.calling_ae_title!r} offered CT images in {', '.join(names[:8])}, which the node cannot decode."
    if names and time.monotonic() - recorded.get(what, float("-inf")) > _REMIND_SECONDS:
        if len(recorded) > _MOST_REMEMBERED:
            recorded.clear()
        recorded[what] = time.monotonic()
        with suppress(DatabaseError):
            site.database.note(None, f"{what} If an exam is missing, have it sent in another transfer syntax.")


def _contexts(proposed: list[PresentationContext]) -> list[PresentationContext]:
    """CT must come in a syntax that can be decoded. Whatever else a study holds is kept as it comes."""
    offers: dict[str, list[str]] = {}
    for context in proposed:
        offers.setdefault(str(context.abstract_syntax), []).extend(context.transfer_syntax)
    contexts = []
    for sop_class, syntaxes in offers.items():
        service = uid_to_service_class(sop_class)
        if service is ServiceClass:  # a vendor's private storage class
            register_uid(sop_class, f"Private{sop_class.encode().hex()}", service := StorageServiceClass)
        if sop_class in (Verification, StorageCommitmentPushModel):
            contexts.append(context := build_context(sop_class, [*PLAIN]))
            if sop_class == StorageCommitmentPushModel:
                context.scu_role = context.scp_role = True
        elif issubclass(service, StorageServiceClass):
            others = [] if sop_class in CT_CLASSES else [s for s in syntaxes if UID(s).is_transfer_syntax]
            contexts.append(build_context(sop_class, list(dict.fromkeys([*DECODABLE, *others]))))
    return contexts


def take_commitment(event: Event, site: Site) -> tuple[int, None]:
    transaction = str(event.event_information.TransactionUID)
    deliveries.note_commitment(site.database, transaction, safe=event.event_type == _ALL_COMMITTED)
    return Status.SUCCESS, None
