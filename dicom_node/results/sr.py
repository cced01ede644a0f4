"""The TID 1500 report.

Each nodule has two groups under one Tracking UID: a planar one with the box and no numbers, and a volumetric one
with the numbers. OHIF draws the box from that layout alone. A doubtful finding has no group, so that no
reader of the groups takes it for a nodule.
"""

from collections.abc import Iterable, Iterator

import highdicom as hd
from highdicom.base import get_sop_class_iod_map
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes as standard
from pydicom.sr.coding import Code

from dicom_node import __version__
from dicom_node.assemble.frames import Frame
from dicom_node.results import codes, wording
from dicom_node.results.report import Placed, Report
from dicom_node.results.source import DEVICE_UID, PRODUCT, reference, series_fields, subject
from inference.findings import Emphysema, Finding, Findings, LobeEmphysema, Signature

_CONTAINS = hd.sr.RelationshipTypeValues.CONTAINS


def structured_report(report: Report, segmentation: Dataset | None) -> Dataset:
    root = hd.sr.ContainerContentItem(standard.DCM.ImagingMeasurementReport, template_id="1500")
    device = hd.sr.DeviceObserverIdentifyingAttributes(DEVICE_UID, name=PRODUCT, model_name=PRODUCT)
    signature = report.findings.signature
    items = [
        *hd.sr.LanguageOfContentItemAndDescendants(Code("en", "RFC5646", "English")),
        *hd.sr.ObservationContext(
            observer_person_context=signature and _person(signature),
            observer_device_context=hd.sr.ObserverContext(standard.DCM.Device, device),
        ),
        hd.sr.CodeContentItem(standard.DCM.ProcedureReported, codes.CHEST_CT, "HAS CONCEPT MOD"),
    ]
    if segmentation is not None:
        groups = [group for placed in report.placed for group in (_box(placed), _numbers(report, placed, segmentation))]
        items.append(_container(standard.DCM.ImagingMeasurements, groups))
    items.append(_container(codes.QUALITATIVE_EVALUATIONS, _assessment(report)))
    root.ContentSequence = hd.sr.ContentSequence(items)
    document: Dataset = hd.sr.ComprehensiveSR(
        evidence=_evidence(report, segmentation),
        content=root,
        is_complete=True,
        is_final=signature is not None,
        is_verified=signature is not None,
        verifying_observer_name=signature and _person_name(signature),
        verifying_organization=signature and signature.organization,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(codes.PRIVATE_SCHEME, name=PRODUCT)],
        previous_versions=_predecessors(report) or None,
        **series_fields(report, "sr"),
    )
    if signature:
        document.VerifyingObserverSequence[0].VerificationDateTime = f"{signature.at:%Y%m%d%H%M%S%z}"
    return document


def _person_name(signature: Signature) -> str:
    """A name of one part ends in a caret, or it would be taken for the retired form."""
    return signature.name if "^" in signature.name else f"{signature.name.encode()[:63].decode(errors='ignore')}^"


def _person(signature: Signature) -> hd.sr.ObserverContext:
    person = hd.sr.PersonObserverIdentifyingAttributes(_person_name(signature), signature.user, signature.organization)
    return hd.sr.ObserverContext(standard.DCM.Person, person)


def _evidence(report: Report, segmentation: Dataset | None) -> list[Dataset]:
    """highdicom files the report under the first of these, so the current exam must lead."""
    exams = [report.exam, *report.priors] if report.exam else []
    headers = {frame.header.SOPInstanceUID: frame.header for exam in exams for frame in exam.stack.frames}
    headers.pop(report.header.SOPInstanceUID, None)
    others = [*headers.values(), *([] if segmentation is None else [segmentation])]
    leading = reference(report.header, subject(report.header))
    if leading.SOPClassUID not in get_sop_class_iod_map():  # highdicom finds the patient's fields by the class
        leading.SOPClassUID = uid.SecondaryCaptureImageStorage
    return [leading, *map(reference, others)]


def _predecessors(report: Report) -> list[Dataset]:
    documents = []
    for predecessor in report.predecessors:
        document = reference(report.header)
        document.SOPClassUID = uid.ComprehensiveSRStorage
        document.SeriesInstanceUID, document.SOPInstanceUID = predecessor.series_uid, predecessor.instance_uid
        documents.append(document)
    return documents


def _container(name: Code, items: list[hd.sr.ContentItem]) -> hd.sr.ContentItem:
    container = hd.sr.ContainerContentItem(name, is_content_continuous=False, relationship_type=_CONTAINS)
    container.ContentSequence = hd.sr.ContentSequence(items)
    return container


def _text(name: Code, value: str) -> hd.sr.ContentItem:
    return hd.sr.TextContentItem(name, value, _CONTAINS)


def _assessment(report: Report) -> list[hd.sr.ContentItem]:
    findings = report.findings
    coded = [(codes.SUMMARY, _summary(findings))]
    coded += [(codes.LUNG_RADS, codes.CATEGORIES[findings.lung_rads])] if findings.lung_rads else []
    coded += [(codes.MODIFIER_S, codes.ANSWERS[True])] if findings.lung_rads and findings.s_findings else []
    coded += [(codes.CONTEXT, codes.CONTEXTS[findings.context])] if findings.context else []
    coded += [(codes.PRIOR, codes.PRIORS[findings.prior])] if findings.prior else []
    coded += [(codes.PRIOR_LACKING, codes.ANSWERS[True])] if findings.prior_dates and findings.prior_reason else []
    if (seen := findings.decisions.emphysema_confirmed) is not None:
        coded.append((codes.EMPHYSEMA_SEEN, codes.ANSWERS[seen]))
    texts = [
        (codes.IMPRESSION, "\r\n".join(wording.impression(findings, report.both_tiers, report.revision))),
        (codes.FINDING, "\r\n".join(wording.details(findings, report.placed))),
        (codes.OVERRIDE, findings.decisions.override.reason if findings.decisions.override else ""),
        *((codes.DOUBTFUL, line) for line in wording.doubtful(findings, report.doubtful)),
        *((codes.S_FINDING, finding.description) for finding in findings.s_findings),
        (standard.DCM.RecommendedFollowUp, wording.recommendation(findings)),
        *((standard.DCM.Comment, line) for line in (*wording.small_print(findings), wording.disclaimer(findings))),
        (standard.DCM.AlgorithmName, PRODUCT),
        (standard.DCM.AlgorithmVersion, _version(findings)),
    ]
    items: list[hd.sr.ContentItem] = [hd.sr.CodeContentItem(name, value, _CONTAINS) for name, value in coded]
    if findings.provisional:
        _mark_provisional(items)
    if findings.min_confidence is not None:
        items += hd.sr.Measurement(codes.THRESHOLD, round(100 * findings.min_confidence, 2), codes.PERCENT)
    if findings.nodules and findings.suspicion is not None:
        items += hd.sr.Measurement(codes.SUSPICION, findings.suspicion, codes.NO_UNITS)
    if findings.emphysema:
        items += _emphysema(findings.emphysema)
    if (risk := findings.risk) and report.exam:
        items += hd.sr.Measurement(
            standard.DCM.ProbabilityOfCancer, round(100 * risk.probability, 2), codes.PERCENT, method=codes.SITE_MODEL
        )
        texts += [(codes.LUMAS, risk.lumas), (codes.SITE_MODEL, f"{risk.model} {risk.version}")]
        for region in risk.regions:
            image = report.exam.stack.frame_at(region.center_mm).number
            texts.append((codes.RISK_REGION, f"Image {image}, at {region.center_mm} mm: score {region.score:.2f}"))
    return items + [_text(name, value) for name, value in texts if value]


def _emphysema(emphysema: Emphysema) -> Iterator[hd.sr.ContentItem]:
    parts = [(hd.sr.FindingSite(codes.LUNG), emphysema.laa_950_percent)]
    parts += [(_site(lobe), lobe.laa_950_percent) for lobe in emphysema.lobes]
    for site, percent in parts:
        yield from hd.sr.Measurement(codes.LAA_950, percent, codes.PERCENT, finding_sites=[site])


def _site(place: Finding | LobeEmphysema) -> hd.sr.FindingSite:
    return hd.sr.FindingSite(codes.LOBES[place.lobe], codes.SIDES[place.side])


def _mark_provisional(items: Iterable[hd.sr.ContentItem]) -> None:
    for item in items:
        if item.name == codes.LUNG_RADS:
            status = hd.sr.CodeContentItem(codes.CATEGORY_STATUS, codes.PROVISIONAL, "HAS CONCEPT MOD")
            item.ContentSequence = hd.sr.ContentSequence([status])


def _version(findings: Findings) -> str:
    return f"{__version__}, models {findings.model_version}" if findings.model_version else __version__


def _summary(findings: Findings) -> Code:
    if findings.status != "analysed":
        return codes.NOT_ANALYSED
    found = findings.nodules or findings.needs_review or findings.s_findings
    if findings.limitations:
        return codes.PARTLY_WITH_FINDINGS if found else codes.PARTLY_WITHOUT_FINDINGS
    return codes.WITH_FINDINGS if found else codes.WITHOUT_FINDINGS


def _image(frame: Frame) -> tuple[str, str, list[int] | None]:
    return frame.header.SOPClassUID, frame.header.SOPInstanceUID, None if frame.index is None else [frame.index + 1]


def _identity(nodule: Finding) -> dict[str, object]:
    return {
        "tracking_identifier": hd.sr.TrackingIdentifier(nodule.tracking_uid, wording.name(nodule)),
        "finding_type": codes.finding_type(nodule),
        "finding_sites": [_site(nodule)],
    }


def _box(placed: Placed) -> hd.sr.ContentItem:
    region = hd.sr.ImageRegion(
        "POLYLINE", placed.box(placed.key_frame), hd.sr.SourceImageForRegion(*_image(placed.key_frame))
    )
    (group,) = hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        referenced_region=region, geometric_purpose=standard.SCT.BoundedBy, **_identity(placed.nodule)
    )
    group.ContentSequence.append(_text(standard.DCM.Comment, wording.label(placed.nodule)))
    return group


def _numbers(report: Report, placed: Placed, segmentation: Dataset) -> hd.sr.ContentItem:
    nodule = placed.nodule
    sources = [hd.sr.SourceImageForSegmentation(*_image(frame)) for frame in placed.points]
    traits = [
        (codes.LUNG_RADS, codes.CATEGORIES.get(nodule.lung_rads or "")),
        (codes.CHANGE, codes.CHANGES[nodule.change]),
        (codes.ATTENUATION, codes.ATTENUATIONS[nodule.attenuation]),
        (codes.CALCIFIED, codes.ANSWERS[nodule.calcified]),
        (codes.CAVITARY, codes.ANSWERS[nodule.cavity is not None and not nodule.is_cyst]),
        (codes.SPICULATED, codes.ANSWERS[nodule.spiculated]),
        (codes.PLEURAL_CONTACT, codes.ANSWERS[nodule.pleural_contact]),
        (codes.LOBE_UNCERTAIN, codes.ANSWERS[nodule.near_fissure]),
        (codes.PROVEN_BENIGN, nodule.proven_benign and codes.ANSWERS[True]),
        (codes.ADDED, nodule.added and codes.ANSWERS[True]),
    ]
    (group,) = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        referenced_segment=hd.sr.ReferencedSegment(
            segmentation.SOPClassUID, segmentation.SOPInstanceUID, nodule.number, source_images=sources
        ),
        algorithm_id=hd.sr.AlgorithmIdentification(PRODUCT, _version(report.findings)),
        measurements=_measurements(nodule),
        qualitative_evaluations=[hd.sr.QualitativeEvaluation(name, value) for name, value in traits if value],
        **_identity(nodule),
    )
    if report.findings.provisional:
        _mark_provisional(group.ContentSequence)
    if nodule.lung_rads_reason:
        group.ContentSequence.append(_text(codes.CATEGORY_REASON, nodule.lung_rads_reason))
    return group


def _measurements(nodule: Finding) -> list[hd.sr.Measurement]:
    """Most important first: a viewer's preview shows five lines."""
    leading = [
        (codes.MEAN_DIAMETER, nodule.mean_diameter_mm, codes.MM),
        (codes.SOLID_CORE, nodule.solid_core_mm, codes.MM),
        (standard.SCT.Volume, nodule.volume_mm3, codes.MM3),
        (codes.PRIOR_DIAMETER, nodule.prior_mean_diameter_mm, codes.MM),
        (codes.DOUBLING_TIME, nodule.doubling_days, codes.DAYS),
    ]
    further = [
        (codes.SUSPICION, nodule.suspicion, codes.NO_UNITS),
        (standard.SCT.LongAxis, nodule.long_axis_mm, codes.MM),
        (standard.SCT.ShortAxis, nodule.short_axis_mm, codes.MM),
        (codes.WALL, nodule.cavity and nodule.cavity.wall_mm, codes.MM),
        (codes.CHAMBERS, nodule.cavity and nodule.cavity.chambers, codes.NO_UNITS),
        (codes.PRIOR_VOLUME, nodule.prior_volume_mm3, codes.MM3),
        (standard.DCM.AttenuationCoefficient, nodule.mean_hu, codes.HU),
        (standard.DCM.CertaintyOfFinding, None if nodule.added else round(100 * nodule.confidence, 2), codes.PERCENT),
    ]
    first, last = ([hd.sr.Measurement(*row) for row in rows if row[1] is not None] for rows in (leading, further))
    return [*first, *_brock(nodule), *last]


def _brock(nodule: Finding) -> list[hd.sr.Measurement]:
    """A range is its two ends, each marked as such, and never one number."""
    ends = zip(nodule.brock_range, (codes.LEAST, codes.GREATEST), strict=True) if nodule.brock_range else None
    return [
        hd.sr.Measurement(
            standard.DCM.ProbabilityOfCancer, round(100 * value, 3), codes.PERCENT, method=codes.BROCK, derivation=end
        )
        for value, end in ends or [(nodule.brock, None)]
        if value is not None
    ]
