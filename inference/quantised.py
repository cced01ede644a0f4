"""Run a network's convolutions in 8-bit integers, which is quicker on an x86 processor without bfloat16."""

from copy import deepcopy
from functools import lru_cache

import torch
from torch import Tensor, nn

from inference.networks import Detector, has_fast_bfloat16

_LARGEST_WEIGHT = 63  # AVX2 sums two products in 16 bits, and a full byte could overflow them
_FEWEST_CHANNELS = 16  # the first layer reads the image, whose faint ground glass a byte would round away


def for_searching(detector: Detector) -> Detector:
    """The quickest form of a loaded detector. Its logits are close enough to propose places, but not to score them."""
    is_slow = next(detector.parameters()).is_cpu and not has_fast_bfloat16("cpu")
    return _quantised(detector) if is_slow and torch.cpu.get_capabilities().get("avx2") else detector


@lru_cache(maxsize=1)
def _quantised(detector: Detector) -> Detector:
    detector = deepcopy(detector)
    for layer in detector.modules():
        if isinstance(layer, nn.Sequential) and isinstance(first := layer[0], nn.Conv3d):
            layer[0] = _Convolution(first) if first.in_channels >= _FEWEST_CHANNELS else first
    return detector


class _Convolution(nn.Module):
    """Each input is scaled by its own range, so nothing is clipped and no calibration is needed."""

    def __init__(self, exact: nn.Conv3d) -> None:
        super().__init__()
        scales = exact.weight.abs().amax(dim=(1, 2, 3, 4)).clamp(min=1e-12) / _LARGEST_WEIGHT
        whole = (exact.weight / scales.view(-1, 1, 1, 1, 1)).round().to(torch.int8)
        self.layout = exact.stride, exact.padding, exact.dilation, exact.groups
        packed = torch.ops.onednn.qconv_prepack(whole, scales, 1.0, 0, *self.layout, None)
        self.weights = packed, scales, torch.zeros(len(scales), dtype=torch.int64), exact.bias

    def forward(self, x: Tensor) -> Tensor:
        low, high = (float(end) for end in x.movedim(1, -1).aminmax())
        scale = (max(high, 1e-6) - min(low, 0)) / 254
        zero = round(-min(low, 0) / scale)
        whole = x.mul(1 / scale).add_(zero + 0.5).to(torch.uint8)
        out: Tensor = torch.ops.onednn.qconv_pointwise(
            whole, scale, zero, *self.weights, *self.layout, 1.0, 0, torch.float32, "none", [], ""
        )
        return out
