"""A statement as an ORU^R01, in the layout of IHE's Send Imaging Result (RAD-128)."""

from collections.abc import Iterator

from pydicom.sr.coding import Code

from dicom_node.delivery.statement import Field, Statement, fields_of, name_parts
from dicom_node.hl7.writing import Value, segment, timestamp
from dicom_node.results import codes
from dicom_node.settings import Hl7Destination, Settings
from storage.tables.states import ReportStatus

_STUDY, _REPORT = Code("113014", "DCM", "DICOM Study"), Code("18748-4", "LN", "Diagnostic Imaging Report")
_STATUSES = {ReportStatus.FINAL: "F", ReportStatus.CORRECTED: "C", ReportStatus.WITHDRAWN: "C"}
_NOT_ACTIONABLE, _UNKNOWN = Code("RID50261", "RadLex", "Non-actionable"), Code("RID5655", "RadLex", "Unknown")
_ACTIONABLE = Code("RID49482", "RadLex", "Category 3 Non-critical Actionable Finding")


def oru(statement: Statement, settings: Settings, destination: Hl7Destination) -> str:
    message = statement.outgoing.message
    status = _STATUSES.get(ReportStatus(message.status), destination.preliminary_status)
    header: dict[int, Value] = {
        3: settings.node.ae_title,
        4: settings.hl7.facility,
        5: destination.application,
        6: destination.facility,
        7: timestamp(statement.issued),
        9: ("ORU", "R01", "ORU_R01"),
        10: message.control_id,
        11: "P",
        12: "2.5.1",
        18: destination.charset,
    }
    patient: dict[int, Value] = {
        1: "1",
        3: (message.patient_id, "", "", statement.issuer),
        5: _name(message.patient_name),
        7: f"{message.birth_date:%Y%m%d}" if message.birth_date else "",
        8: message.sex or "",
    }
    priority = ("A", "ASAP", "HL70485") if statement.is_urgent else ("R", "Routine", "HL70485")
    return "".join(
        [
            segment("MSH", header),
            segment("PID", patient),
            segment("PV1", {1: "1", 2: "U"}),
            _request(statement, status, priority[0]),
            segment("TQ1", {1: "1", 9: priority}),
            *(segment("OBX", {1: str(at), 11: status} | one) for at, one in enumerate(_observations(statement), 1)),
        ]
    )


def _request(statement: Statement, status: str, priority: str) -> str:
    accession, day = statement.outgoing.message.accession, statement.outgoing.subject.day
    signature = None if statement.is_withdrawal else statement.findings.signature
    fields: dict[int, Value] = {
        1: "1",
        3: accession,
        4: _coded(statement.procedure),
        7: f"{day:%Y%m%d}" if day else "",
        18: accession,
        22: timestamp(signature.at if signature else statement.issued),
        24: "RAD",
        25: status,
        27: ("", "", "", "", "", priority),
        44: _coded(statement.procedure),
    }
    return segment("OBR", fields, parts={32: (signature.user, *_name(signature.name))} if signature else None)


def _observations(statement: Statement) -> Iterator[dict[int, Value]]:
    """OBX-4 is a nodule's number, and is empty for the exam as a whole."""
    flag = "N" if statement.is_negative else "A"
    action = _ACTIONABLE if statement.category in codes.CATEGORIES.values() else _UNKNOWN
    yield _observation(Field(_STUDY, statement.outgoing.subject.study_uid)) | {2: "ST", 11: "O"}
    yield _observation(Field(_REPORT, "\n".join(statement.text))) | {
        8: flag,
        15: _coded(_NOT_ACTIONABLE if statement.is_negative else action),
    }
    yield _observation(Field(codes.LUNG_RADS, statement.category)) | {8: flag}
    yield _observation(Field(codes.IMPRESSION, "\n".join(statement.impression)))
    yield from map(_observation, statement.fields())
    for nodule in statement.nodules:
        yield from (_observation(field) | {4: str(nodule.number)} for field in fields_of(nodule))


def _observation(field: Field) -> dict[int, Value]:
    name, value = _coded(field.name), field.value
    if isinstance(value, Code):
        return {2: "CWE", 3: name, 5: _coded(value)}
    if isinstance(value, str):
        return {2: "TX", 3: name, 5: value}
    return {2: "NM", 3: name, 5: str(value), 6: _coded(field.unit) if field.unit else ""}


def _coded(code: Code) -> tuple[str, ...]:
    return code.value, code.meaning, code.scheme_designator


def _name(person_name: str) -> tuple[str, ...]:
    family, given, middle, prefix, suffix = name_parts(person_name)
    return family, given, middle, suffix, prefix
