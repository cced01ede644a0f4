"""What the reading page needs done with voxels: to decode, register, outline and measure. It runs in a process of its
own, beside the workers, so that no click waits for an analysis. Places are patient coordinates.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import lru_cache

import numpy as np

from dicom_node.assemble.exam import Exam
from dicom_node.site import Site
from dicom_node.workflow import scans, signing
from dicom_node.workflow.cache import ImageCache, StoredAnalyses
from dicom_node.workflow.comparison import PriorReader
from dicom_node.workflow.filing import exam_at_hand, file_signed
from dicom_node.workflow.pipeline import Earlier, Pipeline
from dicom_node.workflow.scans import PriorScan, Scan
from inference.anatomy.chest import Chest
from inference.findings import Addition, Findings, Mask, Measurement, Pairing, Point, ResolvedNodule, Side
from inference.follow_up.track import Prior, follow, pair_at
from inference.nodules.by_hand import nodule_at, redrawn
from inference.nodules.survey import lobes_of
from inference.refusal import Refusal
from storage import studies
from storage.errors import NotAllowed
from storage.tables.exams import Revision, Study

_MOST_OPEN = 3  # exams in memory, each with its priors
_WARP_MM = 20
_NEAR_LUNG_MM = 20


class Measurer:
    """Each method raises NotAllowed if the exam has no result or no images, and Refusal if it makes no sense."""

    def __init__(self, site: Site, pipeline: Pipeline) -> None:
        self.site, self.pipeline, self.models = site, pipeline, pipeline.models
        self._slots: Callable[[object], list[_Opened]] = lru_cache(_MOST_OPEN)(lambda _: [])
        self._cache_of: Callable[[int], ImageCache] = lru_cache(_MOST_OPEN)(lambda _: ImageCache(site))

    def scan(self, exam: int) -> Scan:
        return scans.store(self.site, self._opened(exam).exam())

    def priors(self, exam: int) -> list[PriorScan]:
        """The latest first. One whose images are gone is left out."""
        return [self._shown(one) for one in self._opened(exam).earlier()]

    def prepare(self, *exams: int) -> None:
        """In the background, so that the first click in each is as quick as the rest."""

        def work(opened: list[_Opened]) -> None:
            for one in opened:
                with suppress(Exception):  # whoever needs it will meet the same fault
                    for each in (one.exam(), *(prior.exam for prior in one.earlier())):
                        scans.store(self.site, each)
                        lobes_of(self.models, each.chest)

        threading.Thread(target=work, args=[list(map(self._opened, exams))], daemon=True).start()

    def add(self, exam: int, place: Point, diameter_mm: float | None) -> Addition:
        opened = self._opened(exam)
        chest = opened.exam().chest
        nodule = nodule_at(self.models, chest, np.array(place), diameter_mm)
        if not self._side_of(chest, nodule.center_mm, nodule.mean_diameter_mm):
            raise Refusal("That is outside the lungs. If it matters, add it as an S finding.")
        return follow(self.models, nodule, list(map(_prior, opened.earlier())))

    def file(self, claimed: Revision) -> None:
        """A worker would have to decode the exam and its priors again, and may be in the middle of an analysis."""
        file_signed(self.site, self.pipeline, claimed, self._cache_of(claimed.study_id))

    def redraw(self, exam: int, mask: Mask, loop: list[Point], erase: bool) -> Measurement:
        return redrawn(self._opened(exam).exam().chest.volume, mask, np.array(loop), erase=erase)

    def pair(self, exam: int, day: date, place: Point, diameter_mm: float | None, side: Side) -> Pairing:
        """`place` is in the prior of that day, and must be in the lung of that side."""
        earlier = next((one for one in self._opened(exam).earlier() if one.exam.day == day), None)
        if earlier is None:
            raise NotAllowed("The images of that prior are not here.")
        pairing = pair_at(self.models, _prior(earlier), np.array(place), diameter_mm)
        then = pairing.history[-1]
        assert then.size is not None and then.center_mm is not None
        if self._side_of(earlier.exam.chest, then.center_mm, then.size.mean_diameter_mm) != side:
            raise Refusal(f"That is not in the {side} lung, where this finding is.")
        return pairing

    def prior_nodule(self, exam: int, tracking_uid: str) -> ResolvedNodule | None:
        """Of the latest prior that has it, as it is listed once nothing continues it."""
        known = (nodule for one in self._opened(exam).earlier() for nodule in _prior(one).nodules())
        return next((nodule for nodule in known if nodule.tracking_uid == tracking_uid), None)

    def _side_of(self, chest: Chest, place: Point, diameter_mm: float) -> Side | None:
        """None for what lies well outside the lungs."""
        center, lobes = chest.volume.to_grid_mm(place), lobes_of(self.models, chest)
        is_near = chest.lungs.lie_within(center / chest.volume.spacing, diameter_mm / 2 + _NEAR_LUNG_MM)
        return lobes.locate(center[None]).side if is_near or lobes.extent.holds(center, diameter_mm) else None

    def _opened(self, exam: int) -> _Opened:
        study = studies.get(self.site.database, exam)
        if study is None or (current := signing.current(study)) is None:
            raise NotAllowed(f"Exam {exam} has no result.")
        revision, findings = current
        fingerprint = scans.fingerprint_of(study, revision)
        cache = self._cache_of(study.id)
        slot = self._slots((study.id, fingerprint, study.has_images, study.search_round, findings.prior_dates))
        if not slot or slot[0].has_lost_images:
            slot[:] = [_Opened(cache, self.pipeline, study, findings, fingerprint)]
        return slot[0]

    def _shown(self, earlier: Earlier) -> PriorScan:
        shape = np.array(earlier.registration.current.volume.hu.shape)
        knots = np.ceil(shape * earlier.registration.current.volume.spacing / _WARP_MM).astype(int) + 1
        return PriorScan(
            day=_prior(earlier).day,
            scan=scans.store(self.site, earlier.exam),
            knots=knots.tolist(),
            warp=tuple(earlier.registration.on_lattice(knots).round(1).ravel().tolist()),
            findings=tuple(known.nodule for known in _prior(earlier).findings()),
        )


class _Opened:
    """An exam and its priors, each read once, whichever thread asks first."""

    def __init__(
        self, cache: ImageCache, pipeline: Pipeline, study: Study, findings: Findings, fingerprint: str | None
    ) -> None:
        self.site, self.cache = cache.site, cache
        self.study, self.findings, self.fingerprint = study, findings, fingerprint
        self.pipeline = replace(pipeline, store=StoredAnalyses(self.site.database, study.id))
        self._lock = threading.RLock()
        self._exam: Exam | None = None
        self._earlier: list[Earlier] | None = None

    @property
    def has_lost_images(self) -> bool:
        """What has been deleted since it was read is not shown from memory."""
        exams = filter(None, (self._exam, *(prior.exam for prior in self._earlier or ())))
        return not all(exam.stack.lattice.path.exists() for exam in exams)

    def exam(self) -> Exam:
        with self._lock:
            self._exam = self._exam or exam_at_hand(self.site, self.cache, self.study, self.fingerprint)
            if self._exam is None:
                raise NotAllowed(scans.GONE)
            return self._exam

    def earlier(self) -> list[Earlier]:
        """The latest first."""
        with self._lock:
            if self._earlier is None:
                reader, earlier = PriorReader(self.site, self.pipeline, self.cache, self.study), []
                for chosen, prior in reader.compared(self.findings):
                    with suppress(Refusal):
                        earlier.append(reader.matched(self.exam(), prior, chosen))
                self._earlier = sorted(earlier, key=lambda one: one.exam.day or date.min, reverse=True)
            return self._earlier


def _prior(earlier: Earlier) -> Prior:
    assert earlier.exam.day is not None
    return Prior(earlier.registration, earlier.analysis, earlier.exam.day, earlier.reported)
