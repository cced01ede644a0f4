"""The layers of the lung segmenter, detector, verifier, outliner and rater, and how to run them."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from inference.sampling import normalise, offsets


@cache
def has_fast_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the processor has it; emulated, it is far slower than float32."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device.type))


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv3d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm3d(outputs), nn.ReLU(True))


class UNet(nn.Module):
    """Halves the resolution at each width after the first. `scale` tells it the size of a voxel."""

    def __init__(self, inputs: int, widths: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.stem = _layer(inputs, widths[0])
        self.scale_bias = nn.Parameter(torch.zeros(widths[0], 1, 1, 1))
        self.first = _layer(widths[0], widths[0])
        self.down = nn.ModuleList(nn.Sequential(_layer(a, b, 2), _layer(b, b)) for a, b in pairwise(widths))
        self.narrow = nn.ModuleList(nn.Conv3d(b, a, 1) for a, b in pairwise(widths))
        self.up = nn.ModuleList(_layer(width, width) for width in widths[:-1])
        self.head = nn.Conv3d(widths[0], outputs, 1)

    def forward(self, channels: Tensor, scale: Tensor) -> Tensor:
        x = self.stem(channels.contiguous(memory_format=torch.channels_last_3d))
        bias = (scale.view(-1, 1, 1, 1, 1) * self.scale_bias).to(x.dtype)
        x = self.first(x + bias if x.requires_grad else x.add_(bias))
        levels = [x]
        for down in self.down:
            levels.append(down(levels[-1]))
        x = levels.pop()
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            x = narrow(x).contiguous(memory_format=torch.channels_last_3d)  # on one thread it comes channels first
            x = up(functional.interpolate(x, scale_factor=2).add_(levels.pop()))
        out: Tensor = self.head(x)
        return out.float()


class LungSegmenter(nn.Module):
    """For each voxel, three logits: that it is lung whatever fills it, that it is airless lung, that it is a mass."""

    VOXEL_MM = 4.0
    BLOCK = 16  # each side of an image is a multiple of this many voxels

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.unet = UNet(2 * 8, widths, 3 * 8)
        assert self.unet.head.bias is not None
        self.unet.head.bias.data = torch.tensor([-1.0, -4, -4]).repeat_interleave(8)

    def forward(self, hu: Tensor) -> Tensor:
        """Works on cells of 2 x 2 x 2 voxels, which is several times faster and sees twice as far."""
        count, depth, height, width = hu.shape
        cells = hu.view(count, depth // 2, 2, height // 2, 2, width // 2, 2).permute(0, 1, 3, 5, 2, 4, 6).flatten(4)
        windows = torch.cat([normalise(cells), (cells / 120).clamp(-1.5, 1.5)], dim=-1)  # the second shows fat
        out: Tensor = self.unet(windows.movedim(-1, 1), hu.new_zeros(count)).unflatten(1, (3, 2, 2, 2))
        return out.permute(0, 1, 5, 2, 6, 3, 7, 4).reshape(count, 3, depth, height, width)


class Detector(nn.Module):
    """For each cell of 2 x 2 x 2 voxels: a nodule logit, the way to its centre and its log diameter, in voxels."""

    PATCH = (40, 40, 40)
    FINE_MM = 1.0
    COARSE_MM = 2.5  # for masses that would not fit a fine patch

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.unet = UNet(8, widths, 5)
        assert self.unet.head.bias is not None
        self.unet.head.bias.data = torch.tensor([-6.0, 0, 0, 0, 2])

    def forward(self, hu: Tensor, voxel_mm: Tensor) -> Tensor:
        count, depth, height, width = hu.shape
        cells = normalise(hu).view(count, depth // 2, 2, height // 2, 2, width // 2, 2).permute(0, 1, 3, 5, 2, 4, 6)
        out: Tensor = self.unet(cells.flatten(4).movedim(-1, 1), voxel_mm.log())
        return out


class Verifier(nn.Module):
    """One logit for a detection, from a near view scaled to it and a view three times as wide: 75 mm or more."""

    PATCH = (30, 30, 30)
    WIDER = 3

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.near, self.wide = self._branch(widths), self._branch([max(width // 2, 2) for width in widths])
        features = 2 * (widths[-1] + max(widths[-1] // 2, 2)) + 1
        self.head = nn.Sequential(nn.Dropout(0.15), nn.Linear(features, 96), nn.SiLU(), nn.Linear(96, 1))

    @staticmethod
    def voxel_mm(diameter_mm: float) -> float:
        """Of the near view."""
        return (19 + 1.4 * diameter_mm) / Verifier.PATCH[0]

    @staticmethod
    def _branch(widths: Sequence[int]) -> nn.Sequential:
        stem = nn.Conv3d(2, widths[0], 4, 2, 1, bias=False), nn.BatchNorm3d(widths[0]), nn.ReLU(True)
        levels = [layer for a, b in pairwise(widths) for layer in (_layer(a, b, 2), _layer(b, b))]
        return nn.Sequential(nn.Sequential(*stem), _layer(widths[0], widths[0]), *levels)

    def forward(self, near: Tensor, wide: Tensor, voxel_mm: Tensor, has_wide: Tensor) -> Tensor:
        """The middle of the wide view is filled from the near one, so a transplant need not be in both."""
        side = self.PATCH[0] // self.WIDER
        wide = wide.clone()
        wide[:, side:-side, side:-side, side:-side] = functional.avg_pool3d(near, self.WIDER)
        features = [self._look(self.near, near), self._look(self.wide, wide) * has_wide[:, None]]
        out: Tensor = self.head(torch.cat([*features, voxel_mm.log()[:, None]], dim=1))
        return out[:, 0].float()

    def _look(self, branch: nn.Module, hu: Tensor) -> Tensor:
        radius = (offsets(self.PATCH) / self.PATCH[0]).norm(dim=-1).to(hu.device)
        channels = torch.stack([normalise(hu), (1 - 3 * radius).clamp(min=0).expand_as(hu)], dim=-1)
        maps: Tensor = branch(channels.movedim(-1, 1)).float()
        return torch.cat([maps.mean(dim=(2, 3, 4)), maps[..., 1:3, 1:3, 1:3].mean(dim=(2, 3, 4))], dim=1)


class Outliner(nn.Module):
    """For each voxel of a patch scaled to its central nodule: the logit that a reader would include it."""

    PATCH = (24, 32, 32)

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.unet = UNet(2, widths, 1)

    @staticmethod
    def field_mm(diameter_mm: float) -> float:
        """The side of the cube that a patch covers."""
        return 9 + 1.75 * diameter_mm

    def forward(self, hu: Tensor, field_mm: Tensor) -> Tensor:
        radius = (offsets(self.PATCH) / torch.tensor(self.PATCH)).norm(dim=-1).to(hu.device)
        channels = torch.stack([normalise(hu), (1 - 3 * radius).expand_as(hu)], dim=1)
        out: Tensor = self.unet(channels, (field_mm / 25).log())
        return out[:, 0]


class Rater(nn.Module):
    """A nodule's character as readers would rate it: one logit a trait, from an axial slice and its measurements."""

    SIDE = 40
    MEASUREMENTS = 24
    TRAITS = ("subsolid", "non-solid", "calcified", "spiculated", "smooth", *(f"suspicion>{n}" for n in range(1, 5)))

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for at, (inputs, outputs) in enumerate(pairwise((3, *widths))):
            layers += [nn.Conv2d(inputs, outputs, 3, 1 + at % 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True)]
        self.look = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.3))
        self.standardise = nn.BatchNorm1d(self.MEASUREMENTS)
        self.hidden = nn.Sequential(nn.Linear(widths[-1] + self.MEASUREMENTS, 96), nn.SiLU(), nn.Dropout(0.2))
        self.head = nn.Linear(96, len(self.TRAITS))

    def forward(self, slices: Tensor, measurements: Tensor) -> Tensor:
        """`slices` has two channels: Hounsfield units and the outline."""
        hu, outline = slices.unbind(1)
        channels = torch.stack([normalise(hu.clamp(max=200)), ((hu - 100) / 400).clamp(0, 2), outline], dim=1)
        look = self.look(channels.contiguous(memory_format=torch.channels_last))
        out: Tensor = self.head(self.hidden(torch.cat([look.float(), self.standardise(measurements)], dim=1)))
        return out.float()
