"""An exam's voxels as the reading page gets them. A worker stores them, and the receiving process cuts slices."""

from datetime import date

import numpy as np

from dicom_node.site import Site
from inference.findings import Index, Nodule, Point, Value
from storage import users, views
from storage.tables.exams import Revision, Study
from storage.tables.people import Role
lazy from dicom_node.assemble.exam import Exam
lazy from dicom_node.priors.kept import is_kept_copy

GONE = "The images of this exam have been deleted from the node. Read them in your PACS, or send the study again."
_SPARE_MB = 1024  # beyond `node.min_free_mb`, so that no view makes the node refuse an image


class Scan(Value):
    """Indices are (z, y, x), and row i of `steps` is one step along axis i, in patient coordinates."""

    name: str
    shape: Index
    origin: Point
    steps: tuple[Point, Point, Point]
    thickness_mm: float
    images: tuple[int, ...]  # for each z, the number of the nearest image
    lungs: tuple[Index, Index]  # their first index, and one past their last
    is_kept: bool  # only the lungs are in full detail


class PriorScan(Value):
    day: date
    scan: Scan
    knots: Index  # of a lattice that runs from the current scan's first voxel to its last
    warp: tuple[float, ...]  # the same places in the prior, as its patient coordinates
    findings: tuple[Nodule, ...]


def has_readers(site: Site) -> bool:
    """Where nobody can sign, nothing is prepared until a page asks for it."""
    return site.settings.oidc is not None or any(
        Role.RADIOLOGIST in user.roles and not user.disabled for user in users.everyone(site.database)
    )


def fingerprint_of(study: Study, revision: Revision) -> str | None:
    """Of the voxels that the revision to read speaks of. Release 0.1.0 recorded none."""
    return revision.fingerprint or study.fingerprint


def stored(site: Site, key: str, fingerprint: str, *, is_kept: bool) -> Scan | None:
    described = views.description(site.spool, _name(key, fingerprint, is_kept))
    return Scan.model_validate_json(described) if described else None


def store(site: Site, exam: Exam) -> Scan:
    """Unless it is there already. Raises NotAllowed if the disk is too full."""
    source, chest, is_kept = exam.stack.lattice.path, exam.chest, is_kept_copy(exam)
    key, volume = source.name if is_kept else source.parent.name, chest.volume
    if scan := stored(site, key, chest.fingerprint, is_kept=is_kept):
        return scan
    levels = volume.grid.to_patient(np.outer(range(len(volume.hu)), (1, 0, 0)))
    scan = Scan(
        name=_name(key, chest.fingerprint, is_kept),
        shape=volume.hu.shape,
        origin=volume.grid.origin.tolist(),
        steps=volume.grid.steps.tolist(),
        thickness_mm=volume.thickness_mm,
        images=tuple(exam.stack.frame_at(level).number for level in levels),
        lungs=np.rint(chest.lungs.extent()).clip(0, volume.hu.shape).astype(int).tolist(),
        is_kept=is_kept,
    )
    spare_bytes = (site.settings.node.min_free_mb + _SPARE_MB) << 20
    content = np.ascontiguousarray(volume.hu, "<i2").data
    views.store(site.spool, scan.name, content, scan.model_dump_json(), source, spare_bytes)
    return scan


def slabs(site: Site, name: str, axis: int, cuts: list[range]) -> bytes | None:
    """The greatest Hounsfield units in each run of slices along an axis. None if the view is gone, or lacks one."""
    if (described := views.description(site.spool, name)) is None:
        return None
    shape = Scan.model_validate_json(described).shape
    if not all(0 <= cut.start < cut.stop <= shape[axis] for cut in cuts):
        return None
    try:
        hu = np.memmap(views.voxels(site.spool, name), "<i2", "r", shape=shape)
    except FileNotFoundError:
        return None
    planes = np.moveaxis(np.asarray(hu), axis, 0)
    return b"".join(np.ascontiguousarray(planes[cut.start : cut.stop].max(axis=0)) for cut in cuts)


def _name(key: str, fingerprint: str, is_kept: bool) -> str:
    return f"{key}.{fingerprint}{views.KEPT if is_kept else ''}"
