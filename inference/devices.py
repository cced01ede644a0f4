"""Choose between the GPU and the CPU."""

import torch

from inference.refusal import Refusal


def choose_device(name: str = "auto") -> torch.device:
    """`auto` takes a GPU only if it works. Raises Refusal if a GPU that is asked for by name does not."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and not gpu_fault() else "cpu")
    if name != "cpu" and not torch.cuda.is_available():
        raise Refusal(f"The device is set to {name}, but torch sees no GPU.")
    if name != "cpu" and (fault := gpu_fault(name)):
        raise Refusal(f"The device is set to {name}, but torch cannot use it: {fault}")
    return torch.device(name)


def gpu_fault(name: str = "cuda") -> str | None:
    """Why a GPU that torch sees cannot run a network: an old driver or card, a broken cuDNN, or no free memory."""
    if not torch.cuda.is_available():
        return None
    try:
        ones = torch.ones(8, 8, 3, 3, 3, device=name)
        torch.conv3d(ones, ones).sum().item()
    except (RuntimeError, AssertionError) as error:  # torch asserts that it was built with CUDA
        return str(error).partition("\n")[0] or type(error).__name__
    return None
