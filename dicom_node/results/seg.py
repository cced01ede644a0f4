"""The segmentation: one binary segment a nodule, on the source grid."""

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes as standard

from dicom_node.assemble.identity import text
from dicom_node.assemble.reconstruction import is_lossy
from dicom_node.results import codes, wording
from dicom_node.results.report import Report
from dicom_node.results.source import PRODUCT, StandIns, series_fields
from inference.findings import Finding

_COLOURS = ((255, 196, 0), (0, 200, 255), (255, 90, 160), (110, 230, 90), (190, 140, 255), (255, 130, 50))


def segmentation(report: Report) -> Dataset:
    assert report.exam is not None
    shown = {frame for placed in report.placed for frame in placed.points}
    stack = report.exam.stack
    sources = StandIns(report, (frame for frame in stack.frames if frame in shown), on_lattice=True)
    labels = np.zeros((len(shown), stack.header.Rows, stack.header.Columns), np.min_scalar_type(len(report.placed)))
    planes = dict(zip(sources.images, labels, strict=True))
    for placed in sorted(report.placed, key=lambda placed: -placed.nodule.volume_mm3):
        for frame, points in placed.points.items():
            pixels = np.rint(stack.plane(frame).to_index(points)[:, 1:]).astype(int)
            planes[frame][tuple(pixels.T)] = placed.nodule.number
    fields = series_fields(report, "seg")
    algorithm = hd.AlgorithmIdentificationSequence(
        PRODUCT, standard.DCM.ArtificialIntelligence, fields["software_versions"]
    )
    result = hd.seg.Segmentation(
        source_images=list(sources.images.values()),
        pixel_array=labels,
        segmentation_type="BINARY",
        segment_descriptions=[_description(nodule, algorithm) for nodule in report.findings.nodules],
        content_label="LUNG_NODULES",
        content_description=wording.content_description(report.findings),
        **fields,
    )
    if lossy := next((frame.header for frame in stack.frames if is_lossy(frame.header)), None):
        result.LossyImageCompression = "01"
        for keyword in ("LossyImageCompressionRatio", "LossyImageCompressionMethod"):
            if text(lossy, keyword):
                result.add(lossy[keyword])
    return sources.restore(result)


def _description(nodule: Finding, algorithm: hd.AlgorithmIdentificationSequence) -> hd.seg.SegmentDescription:
    description = hd.seg.SegmentDescription(
        segment_number=nodule.number,
        segment_label=wording.name(nodule),
        segmented_property_category=codes.ABNORMAL_STRUCTURE,
        segmented_property_type=codes.finding_type(nodule),
        algorithm_type="SEMIAUTOMATIC" if nodule.added or "outline" in nodule.by_hand else "AUTOMATIC",
        algorithm_identification=algorithm,
        tracking_uid=nodule.tracking_uid,
        tracking_id=wording.name(nodule),
        anatomic_regions=[codes.LUNG],
        display_color=hd.color.CIELabColor.from_rgb(*_COLOURS[(nodule.number - 1) % len(_COLOURS)]),
    )
    description.SegmentDescription = wording.label(nodule)
    return description
