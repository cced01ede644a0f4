"""Whether two outlines are of one lesion. It needs no torch."""

import numpy as np

from inference.findings import Nodule

_SAME_LESION = 0.4  # the share of the smaller outline that lies in the larger


def same_lesion(one: Nodule, other: Nodule) -> bool:
    small, large = sorted((one, other), key=lambda nodule: nodule.volume_mm3)
    if np.linalg.norm(np.subtract(small.center_mm, large.center_mm)) > large.long_axis_mm + small.long_axis_mm:
        return False
    return bool(large.mask.holds(small.mask.grid.to_patient(np.argwhere(small.mask.voxels))).mean() >= _SAME_LESION)
