"""The senders that were turned away, each with the setting that would admit it."""

import json

from dicom_node.admin.exams import Record, local_time
from dicom_node.dimse.admission import Fault, faults
from dicom_node.errors import UserError
from dicom_node.network import is_from
from dicom_node.settings import Settings
from dicom_node.site import Site
from storage import senders
from storage.tables.people import RejectedSender


def rejected(site: Site) -> list[Record]:
    """The latest first. One that the configuration admits by now is left out."""
    return [
        {
            "id": one.id,
            "ae_title": one.calling or None,
            "address": one.address,
            "called": one.called or None,
            "first": local_time(one.first_at),
            "last": local_time(one.last_at),
            **cure,
        }
        for one in senders.rejected(site.database)
        if (cure := _cure(site.settings, one))
    ]


def forget(site: Site, number: int, actor: str) -> str:
    if not senders.forget(site.database, number):
        raise UserError(f"There is no rejected sender {number}.")
    site.database.note(None, "Took a rejected sender off the list.", actor)
    return "It is off the list, until it is rejected again."


def forget_admitted(site: Site) -> None:
    for one in senders.rejected(site.database):
        if _cure(site.settings, one) is None:
            senders.forget(site.database, one.id)


def _cure(settings: Settings, sender: RejectedSender) -> Record | None:
    """Why it is rejected, and the lines for the configuration file."""
    if not sender.calling and not sender.called:
        if any(is_from(allowed, sender.address) for allowed in settings.hl7.senders):
            return None
        allowed = json.dumps([*settings.hl7.senders, sender.address])
        return {"why": "It may not send HL7 messages.", "setting": f"[hl7]\nsenders = {allowed}"}
    if not (found := faults(settings, sender.calling, sender.called, sender.address)):
        return None
    why = {
        Fault.CALLED_TITLE: f"It called {sender.called}. Have it call {settings.node.ae_title}, this node's title.",
        Fault.CALLING_TITLE: "Its AE title is not in the configuration.",
        Fault.ADDRESS: f"Its AE title is tied to {', '.join(settings.addresses_of(sender.calling))}.",
    }
    if found == [Fault.CALLED_TITLE]:
        setting = f"[node]\nae_title = {json.dumps(sender.called)}  # every other sender must then call this too"
    else:
        setting = f"[[senders]]\nae_title = {json.dumps(sender.calling)}\naddress = {json.dumps(sender.address)}"
    return {"why": " ".join(why[fault] for fault in found), "setting": setting}
