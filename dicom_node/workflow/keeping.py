"""Add a reported exam and its priors to the node's own history. This follows the report, so as not to delay it."""

from collections.abc import Sequence
from contextlib import suppress

from dicom_node.assemble.identity import Identity, text
from dicom_node.priors.kept import is_kept_copy, pack
from dicom_node.site import Site
from dicom_node.workflow import scans
from dicom_node.workflow.acquisitions import Analysed
from storage import kept
from storage.errors import NotAllowed
from storage.spool import digest
from storage.tables.exams import KeptExam


def keep(site: Site, study_id: int, analysed: Sequence[Analysed]) -> None:
    """The first is the exam itself. A radiologist may open it next, so its slices are made ready too."""
    if analysed and scans.has_readers(site):
        with suppress(NotAllowed, OSError):  # the page will say so
            scans.store(site, analysed[0].exam)
    for one in analysed:
        exam, frames, identity = one.exam, one.exam.stack.frames, Identity.of(one.exam.header)
        key = exam.stack.lattice.path.parent.name
        basis = kept.basis(exam.chest.fingerprint, *exam.caveats, *(frame.path.name for frame in frames))
        if is_kept_copy(exam) or kept.has(site.database, site.spool, key, basis):
            continue
        record = KeptExam(
            key=key,
            patient_id=identity.patient_id,
            issuer=identity.issuer,
            study_uid=text(exam.header, "StudyInstanceUID"),
            series_uid=text(exam.header, "SeriesInstanceUID"),
            day=exam.day,
            basis=basis,
            instances=sorted({digest(frame.header.SOPInstanceUID) for frame in frames}),
        )
        kept.add(site.database, site.spool, study_id, record, pack(exam, one.analysis))
