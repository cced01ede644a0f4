"""Map places in one chest to the same places in another, and tell whether both are one person's.

A rigid fit and then demons bring the lungs together to within a few millimetres. Matching the vessels around a
place then finds it to about one. Everything is in grid mm.
"""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch import Tensor

from inference.anatomy.chest import Chest
from inference.sampling import as_tensor, gaussian_weights, patch_points, sample
from inference.volume import Array, bounds, box

SAME_PERSON = 0.5  # the vessel correlation from which two chests are one person's
_LEVELS = ((12.0, 40), (6.0, 25))  # voxel size in mm, demons iterations
_RIM_MM = 6
_MATCH_MM = 1.5
_TEMPLATE, _SEARCH = 23, 36  # voxels a side
_LANDMARKS = 40
_FEWEST_LANDMARKS = 8
_LANDMARK_DEPTH_MM = 12
_TRUSTED_MATCH = 0.45


@dataclass(frozen=True)
class Registration:
    current: Chest
    prior: Chest
    transform: sitk.Transform

    def to_prior(self, place: Array, nodule_mm: float) -> Array:
        """The nodule itself is left out of the match, since it may have grown or be new."""
        return _refined(self.current, self.prior, place, *self._local_map(place), nodule_mm)

    def to_current(self, place: Array, nodule_mm: float) -> Array:
        guess = self.current.lungs.index(np.array(self.current.lungs.sides.shape) / 2) * self.current.volume.spacing
        for _ in range(30):
            guess = guess + 0.5 * (place - self._map(guess))
        return _refined(self.prior, self.current, place, guess, np.linalg.inv(self._local_map(guess)[1]), nodule_mm)

    def on_lattice(self, knots: Array) -> Array:
        """The prior's patient coordinates for a lattice that runs from the current volume's first voxel to its last."""
        volume = self.current.volume
        step_mm = (np.array(volume.hu.shape) - 1) * volume.spacing / (knots - 1)
        return self.prior.volume.to_patient([self._map(step_mm * knot) for knot in np.ndindex(*knots)])

    def vessel_correlation(self) -> float | None:
        """The median correlation of the vessel trees at places deep in the lungs; None if too few are in both."""
        lungs, spacing = self.current.lungs, self.current.volume.spacing
        start, stop = bounds(lungs.sides > 0)
        start = (start - 1).clip(0)
        hu, filled = lungs.hu[box(start, stop + 1)], ndimage.binary_closing(lungs.sides[box(start, stop + 1)] > 0)
        deep = ndimage.binary_erosion(filled, iterations=round(_LANDMARK_DEPTH_MM / lungs.cell_mm.mean()))
        if not deep.any():
            return None
        cells = start + np.argwhere(deep & (hu >= np.percentile(hu[deep], 95)))
        scores: list[float] = []
        for index in lungs.index(np.random.default_rng(0).permutation(cells)[: 10 * _LANDMARKS]):
            there, linear = self._local_map(index * spacing)
            if self.prior.covers(there / self.prior.volume.spacing, 30):
                scores.append(_match(self.current, self.prior, index * spacing, there, linear, 0)[1])
            if len(scores) == _LANDMARKS:
                break
        return float(np.median(scores)) if len(scores) >= _FEWEST_LANDMARKS else None

    def _map(self, place: Array) -> Array:
        return np.array(self.transform.TransformPoint(place[::-1].tolist()))[::-1]

    def _local_map(self, place: Array) -> tuple[Array, Array]:
        reach_mm = 20
        linear = np.array([self._map(place + step) - self._map(place - step) for step in reach_mm * np.eye(3)])
        # Demons bends most where it is least sure, so only half of its local distortion is believed.
        return self._map(place), (linear / (2 * reach_mm) + np.eye(3)) / 2


def register(current: Chest, prior: Chest) -> Registration:
    fixed, moving = _image(current), _image(prior)
    rigid = _rigid(_shrunk(fixed, 9), _shrunk(moving, 9), _anchor(current, prior), _anchor(prior, current))
    field: sitk.Image | None = None
    for voxel_mm, iterations in _LEVELS:
        target = _shrunk(fixed, voxel_mm)
        source = sitk.Resample(_shrunk(moving, voxel_mm), target, rigid, sitk.sitkLinear, 1.0)
        source = _where_imaged(source, target, prior, rigid)
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(iterations)
        demons.SetStandardDeviations(1.3)
        demons.SetMaximumRMSError(0)
        start = () if field is None else (sitk.Resample(field, target, useNearestNeighborExtrapolator=True),)
        field = demons.Execute(target, source, *start)
    return Registration(current, prior, sitk.CompositeTransform([rigid, sitk.DisplacementFieldTransform(field)]))


def _image(chest: Chest) -> sitk.Image:
    """0 for lung at this breath's density, 1 for vessels and everything outside."""
    lungs = chest.lungs
    start, stop = bounds(lungs.sides > 0)
    start = (start - 7).clip(0)
    hu, aerated = lungs.hu[box(start, stop + 7)], lungs.sides[box(start, stop + 7)] > 0
    typical = np.median(hu[aerated])
    reach = (_RIM_MM // lungs.cell_mm).astype(int)
    ball = (
        np.linalg.norm((np.moveaxis(np.indices(tuple(2 * reach + 1)), 0, -1) - reach) * lungs.cell_mm, axis=-1)
        <= _RIM_MM
    )
    values = np.where(ndimage.binary_dilation(aerated, ball), ((hu - typical) / (-250 - typical)).clip(-0.1, 1), 1)
    image = sitk.GetImageFromArray(values.astype(np.float32))
    image.SetSpacing(lungs.cell_mm[::-1].tolist())
    image.SetOrigin((lungs.index(start) * chest.volume.spacing)[::-1].tolist())
    return image


def _shrunk(image: sitk.Image, voxel_mm: float) -> sitk.Image:
    factors = [
        max(1, min(round(voxel_mm / mm), n // 5)) for mm, n in zip(image.GetSpacing(), image.GetSize(), strict=True)
    ]
    return sitk.BinShrink(image, factors)


def _anchor(chest: Chest, other: Chest) -> Array:
    """The lungs' centre; where either exam cuts one end off, the height of the other end."""
    center = chest.lungs.index(ndimage.center_of_mass(chest.lungs.sides > 0))
    cut = {*chest.lungs.cut_off, *other.lungs.cut_off} - {"side"}
    if len(cut) == 1:
        center[0] = chest.lungs.extent()["base" in cut][0]
    return np.asarray(center * chest.volume.spacing)


def _rigid(fixed: sitk.Image, moving: sitk.Image, fixed_anchor: Array, moving_anchor: Array) -> sitk.Transform:
    transform = sitk.Euler3DTransform(
        fixed_anchor[::-1].tolist(), 0, 0, 0, (moving_anchor - fixed_anchor)[::-1].tolist()
    )
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsMeanSquares()
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(4.0, 0.25, 25, gradientMagnitudeTolerance=1e-9)
    method.SetOptimizerScales([1e4] * 3 + [1] * 3)  # a radian moves the lungs' edge by about 100 mm
    method.SetInitialTransform(transform, inPlace=True)
    method.SetNumberOfWorkUnits(1)  # sums in a fixed order give the same result on every machine
    method.Execute(fixed, moving)
    return transform


def _where_imaged(source: sitk.Image, target: sitk.Image, prior: Chest, rigid: sitk.Transform) -> sitk.Image:
    """Beyond a prior that cuts the lungs off, copy the target, so that the cut does not pull like a diaphragm."""
    if not prior.lungs.cut_off:
        return source
    extent = sitk.Image([1, 1, 1], sitk.sitkFloat32) + 1
    size = (np.array(prior.volume.hu.shape) * prior.volume.spacing)[::-1]
    extent.SetSpacing(size.tolist())
    extent.SetOrigin((size / 2).tolist())
    imaged = sitk.Resample(extent, target, rigid, sitk.sitkNearestNeighbor)
    return source * imaged + target * (1 - imaged)


def _refined(here: Chest, there: Chest, place: Array, guess: Array, linear: Array, nodule_mm: float) -> Array:
    found, score = _match(here, there, place, guess, linear, nodule_mm)
    return found if score >= _TRUSTED_MATCH else guess


def _match(here: Chest, there: Chest, place: Array, guess: Array, linear: Array, hole_mm: float) -> tuple[Array, float]:
    """The best masked normalised correlation near `guess`, and where it is."""
    voxel_mm = max(_MATCH_MM, hole_mm / 11)
    template = _vessels(here, place, voxel_mm * np.eye(3), _TEMPLATE)
    search = _vessels(there, guess, voxel_mm * linear, _SEARCH)
    radius = patch_points(np.zeros(3), np.eye(3), (_TEMPLATE,) * 3).norm(dim=-1)
    weight = (_TEMPLATE / 2 + 1 - radius).clamp(0, 1)
    if hole_mm:
        weight *= (radius - (0.6 * hole_mm + 3) / voxel_mm).clamp(0, 1)
    template = template - (template * weight).sum() / weight.sum()
    shifts = _SEARCH - _TEMPLATE + 1
    kernels = torch.fft.rfftn(torch.stack([template * weight, weight, weight]), search.shape).conj()
    products = torch.fft.irfftn(
        torch.fft.rfftn(torch.stack([search, search, search**2]), search.shape) * kernels, search.shape
    )
    cross, total, squares = products[:, :shifts, :shifts, :shifts]
    spread = (squares - total**2 / weight.sum()).clamp(min=1) * (template**2 * weight).sum().clamp(min=1)
    scores = (cross / spread.sqrt()).numpy()
    best = np.array(np.unravel_index(scores.argmax(), scores.shape))
    shift = best + _between_voxels(scores, best) - (shifts - 1) / 2
    return guess + voxel_mm * shift @ linear, float(scores.max())


def _between_voxels(scores: Array, best: Array) -> Array:
    padded = np.pad(scores, 1, mode="reflect")
    before, after = (
        np.array([padded[tuple(best + 1 + sign * step)] for step in np.eye(3, dtype=int)]) for sign in (-1, 1)
    )
    return np.asarray((after - before) / (2 * (2 * scores.max() - before - after) + 1e-9))


def _vessels(chest: Chest, center: Array, steps: Array, side: int) -> Tensor:
    """Band-passed, so that neither noise and kernel nor the lung's density count."""
    indices = patch_points(center, steps, (side, side, side)) / as_tensor(chest.volume.spacing)
    hu = sample(chest.volume.hu, indices).clamp(-1024, -300)
    blurs = (gaussian_weights(side, sigma) for sigma in (0.8, 2.5))
    fine, broad = ((blur @ (blur @ hu @ blur.T).flatten(1)).view(hu.shape) for blur in blurs)
    return fine - broad
