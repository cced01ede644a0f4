"""Calipers: a nodule's axes on its largest axial slice, its solid core, and its contact with the pleura."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from inference.findings import Mask, Measurement, point
from inference.nodules.outline import Outline
from inference.rules.lung_rads import mean_diameter
from inference.volume import Array, Volume, box

_SUBPIXELS = 4
_SOLID_HU = -300
NEARLY_SOLID_HU = -480
_WALL_MM = 7
_CORNERS = np.array([(-0.5, -0.5), (-0.5, 0.5), (0.5, -0.5), (0.5, 0.5)])


@dataclass(frozen=True)
class Axes:
    """Ends are pairs of (z, y, x) indices into the outline's box."""

    long_mm: float
    short_mm: float
    long_ends: Array
    short_ends: Array

    @property
    def mean_mm(self) -> float:
        return mean_diameter(self.long_mm, self.short_mm)


def measure(volume: Volume, outline: Outline, calipers: Axes, core_mm: float) -> Measurement:
    """In patient coordinates."""
    long_ends, short_ends = (
        volume.grid.to_patient(outline.start + ends) for ends in (calipers.long_ends, calipers.short_ends)
    )
    return Measurement(
        mask=Mask.of(outline.mask, outline.start, volume.grid),
        center_mm=point(volume.to_patient(outline.center)),
        volume_mm3=round(outline.volume_mm3, 1),
        mean_hu=round(float(volume.hu[outline.region][outline.mask].mean())),
        core_range_mm=(core_mm, solid_core_mm(volume.hu, outline, NEARLY_SOLID_HU)),
        long_axis_mm=calipers.long_mm,
        short_axis_mm=calipers.short_mm,
        long_axis_ends=(point(long_ends[0]), point(long_ends[1])),
        short_axis_ends=(point(short_ends[0]), point(short_ends[1])),
    )


def axes(share: Array, mask: Array, spacing: Array) -> Axes:
    """The longest chord of the largest slice, and the width across it, to a fraction of a pixel."""
    key = int((share * mask).sum(axis=(1, 2)).argmax())
    soft = ndimage.zoom(np.pad(share[key], 1), _SUBPIXELS, order=1, grid_mode=True, mode="nearest")
    count = mask[key].sum() * _SUBPIXELS**2  # the same area as the mask, with a smooth edge
    inside = soft >= np.partition(soft.ravel(), -count)[-count]
    labels, _ = ndimage.label(inside, np.ones((3, 3)))
    inside = labels == np.bincount(labels[inside]).argmax()
    rim = np.argwhere(inside & ~ndimage.binary_erosion(inside))
    # A quarter of a subpixel out from each rim centre is where a smooth edge lies, on average.
    points = (((rim[:, None] + _CORNERS / 2).reshape(-1, 2) + 0.5) / _SUBPIXELS - 1.5) * spacing[1:]
    hull = points[ConvexHull(points).vertices]
    lengths = np.linalg.norm(hull[:, None] - hull, axis=-1)
    long_ends = hull[list(np.unravel_index(lengths.argmax(), lengths.shape))]
    along = (long_ends[1] - long_ends[0]) / lengths.max()
    across = np.array([along[1], -along[0]])
    reach = hull @ across
    middle = hull[[reach.argmin(), reach.argmax()]].mean(axis=0) @ along
    short_ends = middle * along + np.outer([reach.min(), reach.max()], across)
    long_ends, short_ends = (np.column_stack([(key, key), ends / spacing[1:]]) for ends in (long_ends, short_ends))
    return Axes(round(float(lengths.max()), 1), round(float(np.ptp(reach)), 1), long_ends, short_ends)


def solid_core_mm(hu: Array, outline: Outline, above_hu: float = _SOLID_HU) -> float:
    """The mean diameter of the largest dense part. Smoothing and opening keep noise and thin vessels out."""
    sigma = np.array([0, *(0.5 / outline.spacing[1:])])
    smooth = ndimage.gaussian_filter(hu[outline.region].astype(np.float32), sigma)
    dense = ndimage.binary_opening((smooth > above_hu) & outline.mask, np.ones((1, 2, 2), bool))
    labels, count = ndimage.label(dense)
    if not count:
        return 0.0
    core = labels == np.bincount(labels[dense]).argmax()
    return axes(core.astype(np.float32), core, outline.spacing).mean_mm


def pleural_share(hu: Array, outline: Outline) -> float:
    """The part of the nodule's rim that lies on tissue too thick to be a vessel."""
    margin = np.array([0, *np.ceil((_WALL_MM + 3) / outline.spacing[1:])], int)
    start = (outline.start - margin).clip(0)
    around = hu[box(start, outline.start + outline.mask.shape + margin)]
    mask = np.zeros(around.shape, bool)
    mask[box(outline.start - start, outline.start - start + outline.mask.shape)] = outline.mask
    size = (1, *np.rint(_WALL_MM / outline.spacing[1:]).astype(int))
    wall = ndimage.grey_opening((around > _SOLID_HU) & ~mask, size)
    rim = ndimage.binary_dilation(mask, np.ones((1, 3, 3), bool)) & ~mask
    return float(ndimage.binary_dilation(wall, np.ones((1, 3, 3), bool))[rim].mean()) if rim.any() else 0.0
