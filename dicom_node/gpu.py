"""Say so when the networks run on the CPU although there is a GPU."""

import torch

from dicom_node.settings import Analysis
from inference.devices import gpu_fault


def fallback(analysis: Analysis, device: torch.device) -> str | None:
    if analysis.device != "auto" or device.type != "cpu" or not torch.cuda.is_available():
        return None
    cause = (gpu_fault() or "it failed when it was first tried").rstrip(".")
    return f"torch sees a GPU but cannot use it, so the networks run on the CPU: {cause}."
