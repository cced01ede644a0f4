"""The storage SCP: take one C-STORE into the spool. Only the start of the header is parsed, and no pixel is decoded."""

import zlib
from io import BytesIO
from typing import Any

from pydicom import Dataset, uid
from pydicom.filereader import read_dataset
from pydicom.tag import Tag
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContextTuple

from dicom_node.assemble.frames import CT_CLASSES
from dicom_node.assemble.identity import is_uid
from dicom_node.dimse.framing import file_header
from dicom_node.dimse.status import Status
from dicom_node.logs import log
from dicom_node.site import Site
from storage.expected import ExpectedSeries
from storage.spool import Area, study_key

_UIDS = ("SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID")
_PATIENT = ("PatientID", "IssuerOfPatientID")
_TAGS = [Tag(keyword) for keyword in (*_UIDS, *_PATIENT)]
_LAST_TAG = int(max(_TAGS))
_MOST_INFLATED_BYTES = 16 << 20


class _Malformed(Exception):
    pass


def take(event: Event, site: Site, *, asked_for: bool = False) -> Dataset:
    """`store`, as a handler of pynetdicom's."""
    request: Any = event.request
    originator, answer = (request.MoveOriginatorApplicationEntityTitle or "").strip(), Dataset()
    answer.Status, why = store(event.assoc, event.context, request.DataSet, originator, site=site, asked_for=asked_for)
    answer.ErrorComment = why or None
    return answer


def store(
    association: Association,
    context: PresentationContextTuple,
    stream: BytesIO,
    originator: str,
    *,
    site: Site,
    asked_for: bool = False,
) -> tuple[int, str]:
    """Gives the status, and why. `asked_for` is set by C-GET, whose images come over the node's own association."""
    sender, syntax, sop_class = association.remote["ae_title"], context.transfer_syntax, context.abstract_syntax
    try:
        instance, study, series, patient = _identify(stream, syntax)
        content = stream.getbuffer()
        if site.spool.free_bytes() - len(content) < site.settings.node.min_free_mb << 20:
            return _refuse(Status.OUT_OF_RESOURCES, "The node's disk is full", sender)
        key, labelled = study_key(study, patient), asked_for or originator == site.settings.node.ae_title
        moved = labelled or bool(originator)
        accounted_for = ExpectedSeries(site.spool, study, series).accounts_for(instance, moved=moved, labelled=labelled)
        # While a study is being routed, only a move's own mark tells its images from the routed ones.
        is_prior = asked_for or (accounted_for and (moved or not site.spool.is_arriving(key)))
        area: Area = "priors" if is_prior else "routed"
        site.spool.store(
            area, key, instance, [file_header(sop_class, instance, syntax), content], ct=sop_class in CT_CLASSES
        )
        if area == "routed":
            site.spool.announce(key, sender)
    except _Malformed as fault:
        return _refuse(Status.CANNOT_UNDERSTAND, str(fault), sender)
    except OSError:
        log.exception("An image could not be written.")
        return _refuse(Status.OUT_OF_RESOURCES, "The node cannot write to its disk", sender)
    return Status.SUCCESS, ""


def _identify(stream: BytesIO, syntax: uid.UID) -> tuple[str, str, str, bytes]:
    try:
        if syntax.is_deflated:
            stream = BytesIO(zlib.decompressobj(-zlib.MAX_WBITS).decompress(stream.getbuffer(), _MOST_INFLATED_BYTES))
        stream.seek(0)
        header = read_dataset(
            stream,
            syntax.is_implicit_VR,
            syntax.is_little_endian,
            stop_when=lambda tag, _vr, _length: int(tag) > _LAST_TAG,
            specific_tags=[*_TAGS],
        )
        return identifiers(header)
    except _Malformed:
        raise
    except Exception as error:  # pydicom raises many types
        raise _Malformed("The object is not valid DICOM") from error


def identifiers(header: Dataset) -> tuple[str, str, str, bytes]:
    """The instance, study and series UIDs and the patient, from a header whose elements are not decoded yet."""
    raw = [bytes(getattr(header.get_item(tag), "value", None) or b"").strip(b" \0") for tag in _TAGS]
    instance, study, series = uids = [value.decode("latin-1") for value in raw[: len(_UIDS)]]
    for keyword, value in zip(_UIDS, uids, strict=True):
        if not is_uid(value):
            raise _Malformed(f"{keyword} is missing or is not a UID")
    return instance, study, series, b"\\".join(raw[len(_UIDS) :])


def _refuse(status: int, why: str, sender: str) -> tuple[int, str]:
    log.warning("An object was refused: %s.", why, extra={"actor": sender})
    return status, why
