"""Outline a nodule where a radiologist points, and measure an outline that one has redrawn."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from inference.anatomy.chest import Chest
from inference.findings import Mask, Measurement, Nodule
from inference.models import Models
from inference.networks import Detector
from inference.nodules.analyse import confidence, describe_outline
from inference.nodules.detect import look_at
from inference.nodules.measure import axes, measure, solid_core_mm
from inference.nodules.outline import Outline, outline
from inference.refusal import Refusal
from inference.volume import Array, Volume, bounds, box

_AIM_MM = 3.0  # how far a click may miss
_SURE = 0.5  # the share of readers who would outline a voxel
_SUBPIXELS = 4
_WIDEST_MM = 200


def nodule_at(models: Models, chest: Chest, place: Array, diameter_mm: float | None = None) -> Nodule:
    """`place` is in patient coordinates. Raises Refusal if nothing there can be outlined.

    With `diameter_mm` it never fails: what the outliner cannot see, or sees at quite another size, becomes a ball.
    """
    volume, center = chest.volume, chest.volume.to_grid_mm(place)
    if not chest.covers(center / volume.spacing, 0):
        raise Refusal("That place is outside the images.")
    scales = (Detector.FINE_MM, Detector.COARSE_MM)
    looks = [look_at(models.detectors, volume, center, _AIM_MM, scale, views=1) for scale in scales]  # for its size
    best = max(looks, key=lambda detection: detection.logit)
    shape = outline(models.outliners, volume.hu, volume.spacing, center, diameter_mm or best.diameter_mm)
    off_mm = np.linalg.norm((shape.start + np.argwhere(shape.mask)) * volume.spacing - center, axis=1).min()
    is_seen = shape.share.max() >= _SURE and off_mm <= _AIM_MM
    if diameter_mm and not (is_seen and 0.5 < shape.diameter_mm / diameter_mm < 1.5):
        shape = _ball(volume, center, diameter_mm)
    elif not is_seen:
        raise Refusal("The node sees nothing to outline there. Drag across the nodule, from edge to edge.")
    return describe_outline(models, chest, shape, confidence(models, best))


def redrawn(volume: Volume, mask: Mask, loop: Array, *, erase: bool) -> Measurement:
    """The outline with the inside of a loop added or erased. `loop` is patient coordinates on one axial slice."""
    mask, corners = mask.on(volume), volume.grid.to_index(loop)
    level = round(float(corners[:, 0].mean()))
    if np.abs(corners[:, 0] - level).max() > 0.5 or not 0 <= level < len(volume.hu):
        raise Refusal("An outline is drawn on one axial slice.")
    start = np.minimum(mask.start, np.floor(corners.min(axis=0))).clip(0).astype(int)
    stop = np.maximum(np.add(mask.start, mask.shape), np.ceil(corners.max(axis=0)) + 1)
    stop = np.minimum(stop, volume.hu.shape).astype(int)
    if ((stop - start) * volume.spacing).max() > _WIDEST_MM:
        raise Refusal(f"An outline is at most {_WIDEST_MM} mm across.")
    voxels = np.zeros(stop - start, bool)
    voxels[box(mask.start - start, mask.start - start + mask.shape)] = mask.voxels
    before = voxels.copy()
    voxels[level - start[0]][_within(corners[:, 1:] - start[1:], voxels.shape[1:])] = not erase
    if (voxels == before).all():
        raise Refusal("That loop changes nothing in the outline.")
    if not voxels.any():
        raise Refusal("That would erase the whole outline. Reject the finding instead.")
    if not erase and not _touches(before, voxels & ~before):
        raise Refusal("That loop does not touch the outline. Add it as a finding of its own.")
    shape = _cropped(volume, start, voxels)
    return measure(volume, shape, axes(shape.share, shape.mask, shape.spacing), solid_core_mm(volume.hu, shape))


def _within(corners: Array, shape: tuple[int, ...]) -> Array:
    """The pixels that lie mostly in a polygon of (row, column) corners."""
    image = Image.new("L", (shape[1] * _SUBPIXELS, shape[0] * _SUBPIXELS))
    ImageDraw.Draw(image).polygon(((corners[:, ::-1] + 0.5) * _SUBPIXELS - 0.5).round().ravel().tolist(), 255)
    return np.asarray(image.reduce(_SUBPIXELS)) > 128


def _touches(one: Array, other: Array) -> bool:
    return bool((ndimage.binary_dilation(one, np.ones((3, 3, 3), bool)) & other).any())


def _ball(volume: Volume, center: Array, diameter_mm: float) -> Outline:
    start = np.floor((center - diameter_mm / 2) / volume.spacing).clip(0).astype(int)
    stop = np.minimum(np.ceil((center + diameter_mm / 2) / volume.spacing) + 1, volume.hu.shape).astype(int)
    points = (start + np.moveaxis(np.indices(tuple(stop - start)), 0, -1)) * volume.spacing
    away_mm = np.linalg.norm(points - center, axis=-1)
    return _cropped(volume, start, away_mm <= max(diameter_mm / 2, away_mm.min()))


def _cropped(volume: Volume, start: Array, voxels: Array) -> Outline:
    first, stop = bounds(voxels)
    mask = voxels[box(first, stop)]
    return Outline(start + first, mask.astype(np.float32), mask, volume.spacing)
