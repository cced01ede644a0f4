"""Find nodules: one pass over the lungs, then a closer look at each peak from several sides."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched, cycle

import numpy as np
import torch

from inference.anatomy.lungs import LEFT, RIGHT, Lungs
from inference.networks import Detector, mixed_precision
from inference.nodules.peaks import find_peaks
from inference.quantised import for_searching
from inference.sampling import as_tensor, offsets, resample
from inference.volume import Array, Volume

_MARGIN_MM = 10
_OUTSIDE_LUNG_MM = 5  # how far beyond the aerated lung a nodule's near edge may lie
_LOWEST_LOGIT = -1.5
_MOST_PEAKS, _AT_ONCE = 200, 8
# Each view is (mirrored axes, whether rows and columns are exchanged, shift in voxels).
_VIEWS = (((), False, 0), ((0, 1), True, 1), ((1, 2), False, 1), ((0, 2), True, 0), ((0, 1, 2), False, 1))


@dataclass(frozen=True)
class Detection:
    center: Array  # grid mm
    diameter_mm: float
    logit: float


def detect(
    detectors: Sequence[Detector],
    volume: Volume,
    lungs: Lungs,
    lowest_logit: float = _LOWEST_LOGIT,
    most: int = _MOST_PEAKS,
) -> list[Detection]:
    """Best first. A large lesion may be found more than once."""
    margin = np.ceil(_MARGIN_MM / volume.spacing)
    extents = [lungs.extent(side) for side in (RIGHT, LEFT) if (lungs.sides == side).any()]
    regions = [((start - margin).clip(0), np.minimum(stop + margin, volume.hu.shape)) for start, stop in extents]
    peaks = find_peaks(for_searching(detectors[0]), volume.hu, volume.spacing, regions)
    peaks = peaks[peaks[:, 4] > lowest_logit]
    peaks = peaks[[lungs.lie_within(peak[:3] / volume.spacing, peak[3] / 2 + _OUTSIDE_LUNG_MM) for peak in peaks]]
    peaks = peaks[np.argsort(-peaks[:, 4])[:most]]
    places = [(peak[:3], max(0.4 * peak[3], 2.5), peak[5]) for peak in peaks]
    found = [one for some in batched(places, _AT_ONCE, strict=False) for one in _look(detectors, volume, some)]
    return sorted(found, key=lambda detection: -detection.logit)


def look_at(
    detectors: Sequence[Detector],
    volume: Volume,
    center: Array,
    within_mm: float,
    voxel_mm: float,
    views: int = len(_VIEWS),
) -> Detection:
    """The likeliest nodule within a distance of `center`."""
    return _look(detectors, volume, [(center, within_mm, voxel_mm)], views)[0]


@torch.inference_mode()
def _look(
    detectors: Sequence[Detector],
    volume: Volume,
    places: Sequence[tuple[Array, float, float]],
    views: int = len(_VIEWS),
) -> list[Detection]:
    """The mean over the views, which the members of the ensemble take in turn."""
    device, side = next(detectors[0].parameters()).device, Detector.PATCH[0]
    centers, within_mm, voxel_mm = (np.array(column) for column in zip(*places, strict=True))
    firsts, steps = (centers - voxel_mm[:, None] * side / 2) / volume.spacing, voxel_mm[:, None] / volume.spacing
    shape = np.add(Detector.PATCH, 1)
    around = torch.stack([resample(volume.hu, *lattice, shape, device) for lattice in zip(firsts, steps, strict=True)])
    cells, rows = 2 * offsets((side // 2,) * 3).view(-1, 3), []
    for detector, (mirrored, exchanged, shift) in zip(cycle(detectors), _VIEWS[:views]):
        patches = around[:, shift:, shift:, shift:][:, :side, :side, :side].flip([axis + 1 for axis in mirrored])
        with mixed_precision(device):
            out = detector((patches.mT if exchanged else patches).contiguous(), as_tensor(voxel_mm).to(device))
        order = np.eye(3)[[0, 2, 1] if exchanged else [0, 1, 2]]
        unturn, maps = as_tensor(order * [-1 if axis in mirrored else 1 for axis in range(3)]), out.flatten(2).cpu()
        near = (cells @ unturn + shift - 0.5).norm(dim=1) <= as_tensor(within_mm / voxel_mm).clamp(min=2)[:, None]
        best = maps[:, 0].masked_fill(~near, -torch.inf).argmax(1)
        values = maps[range(len(maps)), :, best]
        rows.append(torch.cat([(cells[best] + values[:, 1:4]) @ unturn + shift - 0.5, values[:, [4, 0]]], dim=1))
    means = torch.stack(rows).double().mean(0).numpy()
    return [
        Detection(center + size * mean[:3], float(size * np.exp(min(mean[3], 4))), float(mean[4]))
        for center, size, mean in zip(centers, voxel_mm, means, strict=True)
    ]
