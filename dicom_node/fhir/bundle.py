"""A statement as one transaction. Every entry is conditional on an identifier, so sending it twice changes nothing."""

import re
import uuid
from base64 import b64encode
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from pydicom.sr.coding import Code

from dicom_node.delivery.statement import SITE, Field, Statement, fields_of, name_parts
from dicom_node.results import codes, wording
from dicom_node.settings import FhirDestination
from inference.findings import Findings
from storage.tables.states import ReportStatus

Resource = dict[str, Any]
OWN_SYSTEM = "urn:ldct-node:result"
_HL7 = "http://terminology.hl7.org/CodeSystem"
_SYSTEMS = {
    "LN": "http://loinc.org",
    "SCT": "http://snomed.info/sct",
    "DCM": "http://dicom.nema.org/resources/ontology/DCM",
    "RADLEX": "http://radlex.org",
    "UCUM": "http://unitsofmeasure.org",
    "RDE": "https://radelement.org",
    codes.PRIVATE_SCHEME: "urn:ldct-node:code",
}
_NODULE = Code("RDES195", "RDE", "Pulmonary Nodule")
_ELEMENTS = {
    codes.ATTENUATION: Code("RDE1301", "RDE", "Composition"),
    codes.MEAN_DIAMETER: Code("RDE1302", "RDE", "Size"),
    SITE: Code("RDE1304", "RDE", "Location"),
    codes.LUNG_RADS: Code("RDE1702", "RDE", "Lung-RADS category"),
}
_GONE = "entered-in-error"


def transaction(statement: Statement, destination: FhirDestination) -> Resource:
    """What earlier messages said, and this one does not, is marked as entered in error."""
    message, day = statement.outgoing.message, statement.outgoing.subject.day
    patient = _patient(statement, destination)
    shared: Resource = {
        "status": _GONE if message.status == ReportStatus.WITHDRAWN else message.status,
        "subject": {"reference": patient["fullUrl"]},
        "effectiveDateTime": day and day.isoformat(),
        "issued": statement.issued.isoformat(),
    }
    said = dict(_observations(statement))
    earlier = (one for findings in statement.outgoing.earlier for one in Findings.model_validate_json(findings).nodules)
    gone = {
        one.tracking_uid: {"status": _GONE, "code": _concept(_NODULE)}
        for one in earlier
        if one.tracking_uid not in said
    }
    imaging = {"category": [{"coding": [{"system": f"{_HL7}/observation-category", "code": "imaging"}]}]}
    observations = {
        part: _put(statement, "Observation", part, shared | imaging | fields) for part, fields in (said | gone).items()
    }
    results = {"result": [{"reference": observations[part]["fullUrl"]} for part in said]}
    report = _put(statement, "DiagnosticReport", "report", shared | results | _report(statement))
    bundle: Resource = _filled(
        {"resourceType": "Bundle", "type": "transaction", "entry": [patient, *observations.values(), report]}
    )
    return bundle


def _patient(statement: Statement, destination: FhirDestination) -> Resource:
    """A Patient that is there already is never changed. An ID is only ever sought within its own issuer's system."""
    message, issuer = statement.outgoing.message, statement.issuer
    system = (destination.issuer_systems or {}).get(issuer)
    if issuer == statement.own_issuer:
        system = system or destination.patient_system
    identifier = {
        "system": system or f"urn:ldct-node:patient:{quote(issuer, '')}".rstrip(":"),
        "value": message.patient_id,
    }
    family, given, middle, prefix, suffix = name_parts(message.patient_name)
    resource = {
        "resourceType": "Patient",
        "identifier": [identifier],
        "name": [{"family": family, "given": [given, middle], "prefix": [prefix], "suffix": [suffix]}],
        "birthDate": message.birth_date and message.birth_date.isoformat(),
        "gender": {"F": "female", "M": "male"}.get(message.sex or ""),
    }
    return _entry(resource, {"method": "POST", "url": "Patient", "ifNoneExist": _query(identifier)})


def _report(statement: Statement) -> Resource:
    accession = statement.outgoing.message.accession
    numbers = (
        [{"type": {"coding": [{"system": f"{_HL7}/v2-0203", "code": "ACSN"}]}, "value": accession}] if accession else []
    )
    study = {"system": "urn:dicom:uid", "value": f"urn:oid:{statement.outgoing.subject.study_uid}"}
    signature = None if statement.is_withdrawal else statement.findings.signature
    family, given, *_ = name_parts(signature.name if signature else "")
    text = b64encode("\n".join(statement.text).encode()).decode()
    return {
        "identifier": numbers,
        "basedOn": [{"type": "ServiceRequest", "identifier": number} for number in numbers],
        "category": [{"coding": [{"system": f"{_HL7}/v2-0074", "code": "RAD"}]}],
        "code": _concept(statement.procedure),
        "imagingStudy": [{"type": "ImagingStudy", "identifier": study}],
        "performer": [{"display": signature and signature.organization}],
        "resultsInterpreter": [{"display": f"{given} {family}".strip()}],
        "conclusion": "\n".join(statement.impression),
        "conclusionCode": [_concept(statement.category)],
        "presentedForm": [{"contentType": "text/plain; charset=utf-8", "data": text}],
    }


def _observations(statement: Statement) -> Iterator[tuple[str, Resource]]:
    """Each with what names it within the exam."""
    flag = {"system": f"{_HL7}/v3-ObservationInterpretation", "code": "N" if statement.is_negative else "A"}
    assessment = {"interpretation": [{"coding": [flag]}], "component": list(map(_measure, statement.fields()))}
    yield "assessment", _measure(Field(codes.LUNG_RADS, statement.category)) | assessment
    for nodule in statement.nodules:
        parts = list(map(_measure, fields_of(nodule)))
        yield nodule.tracking_uid, {"code": _concept(_NODULE), "valueString": wording.label(nodule), "component": parts}


def _measure(field: Field) -> Resource:
    name, value = {"code": _concept(field.name)}, field.value
    if isinstance(value, Code):
        return name | {"valueCodeableConcept": _concept(value)}
    if isinstance(value, str):
        return name | {"valueString": value}
    if unit := field.unit:
        return name | {
            "valueQuantity": {"value": value, "unit": unit.value, "system": _SYSTEMS["UCUM"], "code": unit.value}
        }
    return name | {"valueInteger": value}


def _concept(code: Code) -> Resource:
    known = filter(None, (code, _ELEMENTS.get(code)))
    return {
        "coding": [
            {"system": _SYSTEMS[one.scheme_designator], "code": one.value, "display": one.meaning} for one in known
        ],
        "text": code.meaning,
    }


def _put(statement: Statement, kind: str, part: str, fields: Resource) -> Resource:
    identifier = {"system": OWN_SYSTEM, "value": f"{statement.outgoing.key}/{part}"}
    resource = {"resourceType": kind} | fields | {"identifier": [identifier, *fields.get("identifier", ())]}
    return _entry(resource, {"method": "PUT", "url": f"{kind}?{_query(identifier)}"})


def _entry(resource: Resource, request: Resource) -> Resource:
    return {"fullUrl": uuid.uuid5(uuid.NAMESPACE_URL, repr(request)).urn, "resource": resource, "request": request}


def _query(identifier: dict[str, str]) -> str:
    """In a search, a bare comma means "or", and would find another patient."""
    parts = (quote(re.sub(r"[\\,|$]", r"\\\g<0>", identifier[key]), safe=":/") for key in ("system", "value"))
    return f"identifier={'%7C'.join(parts)}"


def _filled(value: Any) -> Any:
    """FHIR allows no empty value."""
    if isinstance(value, dict):
        return {key: kept for key, one in value.items() if (kept := _filled(one)) not in (None, "", [], {})}
    if isinstance(value, list):
        return [kept for one in value if (kept := _filled(one)) not in (None, "", [], {})]
    return value
