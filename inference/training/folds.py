"""Folds of patients. Each member of an ensemble learns without one fold, so every patient has a fair judge."""

from collections.abc import Collection, Sequence
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

FOLDS = 5


def fold_of(patient: str) -> int:
    """What follows a `+` in a name tells one patient's scans apart."""
    return crc32(patient.partition("+")[0].encode()) % FOLDS


def judges[Member](members: Sequence[Member], patient: str) -> list[Member]:
    """The member that never saw this patient, or all of an ensemble that was not trained by folds."""
    return [members[fold_of(patient)]] if len(members) == FOLDS else list(members)


def shares(rng: np.random.Generator, patients: Sequence[Collection[str]], members: int, size: int) -> Tensor:
    """For each member, `size` of a batch's examples. `patients` are those whose voxels each example holds."""
    folds = [{fold_of(patient) for patient in some} if members == FOLDS else set() for some in patients]
    rows = []
    for member in range(members):
        allowed = [at for at, some in enumerate(folds) if member not in some] or range(len(folds))
        rows.append(np.resize(rng.permutation(allowed), size))
    return torch.from_numpy(np.array(rows))
