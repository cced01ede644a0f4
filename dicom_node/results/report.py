"""What the encoders are given, and where each nodule lies on the source images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydicom import Dataset

from dicom_node.assemble.exam import Exam
from dicom_node.assemble.frames import Frame
from inference.findings import DoubtfulFinding, Finding, Findings
from inference.volume import Array


@dataclass(frozen=True)
class Predecessor:
    series_uid: str
    instance_uid: str


@dataclass(frozen=True)
class Report:
    findings: Findings
    header: Dataset  # the patient and study to file it under
    exam: Exam | None = None  # absent when the exam was not analysed, or its images are gone
    priors: Sequence[Exam] = ()
    revision: int = 1
    predecessors: Sequence[Predecessor] = ()
    sr_uids: Predecessor | None = None  # where they were given out before the SR was made

    @cached_property
    def placed(self) -> list[Placed]:
        return self._on_images(self.findings.nodules)

    @cached_property
    def doubtful(self) -> list[Placed]:
        return self._on_images(self.findings.doubtful)

    @property
    def both_tiers(self) -> list[Placed]:
        return [*self.placed, *self.doubtful]

    def _on_images(self, findings: Sequence[Finding]) -> list[Placed]:
        """A radiologist's outline may have been drawn on the images that these replace."""
        if (exam := self.exam) is None:
            return []
        return [Placed(one.model_copy(update={"mask": one.mask.on(exam.chest.volume)}), exam) for one in findings]


@dataclass(frozen=True)
class Placed:
    nodule: Finding
    exam: Exam

    @property
    def is_doubtful(self) -> bool:
        return isinstance(self.nodule, DoubtfulFinding)

    @cached_property
    def points(self) -> dict[Frame, Array]:
        """The patient coordinates of the nodule's voxels on each source frame that shows it."""
        mask, frames = self.nodule.mask, self.exam.stack.frames
        voxels = np.argwhere(mask.voxels)
        levels = np.rint(mask.grid.to_index([frame.position for frame in frames])[:, 0])
        planes = {frame: voxels[voxels[:, 0] == level] for frame, level in zip(frames, levels, strict=True)}
        planes = {frame: plane for frame, plane in planes.items() if len(plane)}
        # A nodule wholly inside a gap is drawn on the nearest image.
        planes = planes or {self.exam.stack.frame_at(self.nodule.center_mm): voxels}
        return {frame: mask.grid.to_patient(plane) for frame, plane in planes.items()}

    @cached_property
    def key_frame(self) -> Frame:
        middle = np.mean(self.nodule.long_axis_ends, axis=0)
        return min(self.points, key=lambda frame: abs(frame.grid.to_index(middle)[0]))

    def box(self, frame: Frame) -> Array:
        """A closed outline in (column, row), where the first pixel's centre is (0.5, 0.5). It bounds every slice."""
        pixels = np.rint(frame.grid.to_index(np.concatenate(list(self.points.values())))[:, 1:])
        (top, left), (bottom, right) = pixels.min(axis=0), pixels.max(axis=0) + 1
        corners = np.array([(left, top), (right, top), (right, bottom), (left, bottom), (left, top)], float)
        return np.asarray(corners.clip(0, (frame.header.Columns, frame.header.Rows)))
