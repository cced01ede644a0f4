"""Take one message in: store its effect, all or nothing, and only then make its ACK."""

import secrets
import time
from collections.abc import Callable, Sequence
from datetime import datetime

from dicom_node.hl7 import events
from dicom_node.hl7.reading import Segment, Unusable, header_of, parse
from dicom_node.hl7.writing import Value, segment, timestamp
from dicom_node.logs import log
from dicom_node.settings import Settings
from dicom_node.site import Site
from storage import admissions, orders
from storage.admissions import Transaction
from storage.errors import NotAllowed
from storage.spool import digest

_UPDATES, _MERGES = ("A08", "A31"), ("A40", "A47", "A34", "A18")
_ORDERS = ("ORM", "OMI", "OMG")
_DATA_ERROR, _UNSUPPORTED = ("102", "Data type error"), ("200", "Unsupported message type")
_INTERNAL_ERROR = ("207", "Application internal error")


def answer(site: Site, content: bytes, address: str, charset: str) -> bytes:
    """`charset` is that sender's, for a message that names none."""
    actor = f"HL7 {address}"
    try:
        segments = parse(content, charset)
        if segments[0].get(9) not in ("ADT", *_ORDERS):
            return _acknowledgement(site.settings, content, "R", _UNSUPPORTED, "Only ADT and orders are taken.")
        _store(site, segments, actor)
    except (Unusable, NotAllowed) as fault:
        return refusal(site.settings, content, address, str(fault))
    except Exception:
        log.exception("A message could not be stored.", extra={"actor": actor})
        return _acknowledgement(site.settings, content, "R", _INTERNAL_ERROR, "It could not be stored. Send it again.")
    return _acknowledgement(site.settings, content, "A")


def refusal(settings: Settings, content: bytes, address: str, why: str) -> bytes:
    log.warning("A message was refused. %s", why, extra={"actor": f"HL7 {address}"})
    return _acknowledgement(settings, content, "E", _DATA_ERROR, why)


def _acknowledgement(
    settings: Settings, content: bytes, verdict: str, error: tuple[str, ...] = (), why: str = ""
) -> bytes:
    """`verdict` is A, E or R, as in the original mode. What it echoes goes back in the bytes that came."""
    theirs, code = header_of(content), f"A{verdict}"
    if theirs.get(15) == "AL" and theirs.get(16) != "AL":  # the enhanced mode, where E may pass and R will not
        code = "CA" if verdict == "A" else "CE" if error == _INTERNAL_ERROR else "CR"
    header: dict[int, Value] = {
        3: theirs.get(5) or settings.node.ae_title,
        4: theirs.get(6),
        5: theirs.get(3),
        6: theirs.get(4),
        7: timestamp(datetime.now().astimezone()),
        9: ("ACK", theirs.get(9, 2), "ACK"),
        10: secrets.token_hex(10).upper(),
        11: theirs.get(11) or "P",
        12: theirs.get(12) or "2.5.1",
        18: theirs.get(18),
    }
    parts = [segment("MSH", header), segment("MSA", {1: code, 2: theirs.get(10), 3: why})]
    if error:
        parts.append(segment("ERR", {3: (*error, "HL70357"), 4: "E", 8: why}))
    return "".join(parts).encode("latin-1", "replace")


def _store(site: Site, segments: Sequence[Segment], actor: str) -> None:
    header, *body = segments
    if any(one.name == "MSH" for one in body):
        raise Unusable("Send one message in each MLLP frame.")
    event = next((one for one in body if one.name == "EVN"), None)
    trigger = header.get(9, 2) or (event.get(1) if event else "")
    if header.get(9) == "ADT" and trigger not in (*_UPDATES, *_MERGES):
        return  # the rest of a whole feed
    # Without MSH-7, which some senders set anew when they repeat a message.
    receipt = digest(trigger, *(header.get(field) for field in (3, 4, 9, 10)), *(str(one.fields) for one in body))
    event_at = min((event and event.moment(2)) or header.moment(7) or time.time(), time.time())
    with admissions.once(site.database, receipt) as session:
        if session is None:
            return
        if header.get(9) in _ORDERS:
            had_effect = _order(site.settings, session, body, actor)
        else:
            had_effect = _admit(site.settings, session, body, trigger in _MERGES, event_at, actor)
        if had_effect:
            admissions.note_receipt(session, receipt)


def _is_ours(settings: Settings, session: Transaction) -> Callable[[str], bool]:
    """Of an issuer: it is the one that the site has named, or else one that images have named."""
    return lambda issuer: issuer == own if (own := settings.own_issuer) else admissions.is_imaged(session, issuer)


def _admit(
    settings: Settings, session: Transaction, body: Sequence[Segment], is_merge: bool, event_at: float, actor: str
) -> bool:
    """An update of a patient whom the node does not know is not kept. A merge is, for the priors under the old ID."""
    issuer, is_ours, had_effect = settings.own_issuer, _is_ours(settings, session), False
    for group in events.groups(body, "PID"):
        person = events.person(group["PID"], is_ours)
        if is_merge:
            if "MRG" not in group:
                raise Unusable("The message has no MRG segment after PID.")
            admissions.merge(session, person, events.patient_id(group["MRG"], 1, is_ours), issuer, event_at, actor)
        had_effect |= is_merge or admissions.update(
            session, person, events.death(group["PID"]), issuer, event_at, actor
        )
    return had_effect


def _order(settings: Settings, session: Transaction, body: Sequence[Segment], actor: str) -> bool:
    issuer, had_effect = settings.own_issuer, False
    for event in filter(None, map(events.order, events.groups(body, "ORC"))):
        person = events.person(next(events.groups(body, "PID"))["PID"], _is_ours(settings, session))
        if not event.is_cancelled and events.is_for_a_screen(event, settings.hl7.screens):
            orders.place(session, admissions.enrol(session, person, issuer), person, event.placed, actor)
            had_effect = True
        elif event.is_cancelled or event.procedure:  # also one that has been changed to another procedure
            had_effect |= orders.cancel(session, person.who, event.placed.number, actor)
    return had_effect
