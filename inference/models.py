"""A folder of weights: `KIND-N.safetensors` for each member of each ensemble, and `card.json`."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from inference.anatomy.fissures import LobeSegmenter
from inference.devices import choose_device
from inference.findings import Value
from inference.networks import Detector, LungSegmenter, Outliner, Rater, Verifier, mixed_precision
from inference.refusal import Refusal

SHIPPED = Path(__file__).parent / "weights"
# What each kind of network is called in a weights folder and on the command line.
NAMES: dict[type[nn.Module], str] = {
    LungSegmenter: "lungs",
    LobeSegmenter: "lobes",
    Detector: "detector",
    Verifier: "verifier",
    Outliner: "outliner",
    Rater: "rater",
}


class Card(Value):
    """What the weights were taught, and how their outputs are read."""

    data: str
    confidence_slope: float = 1.0
    confidence_offset: float = 0.0
    min_confidence: float = 0.3  # under one half, since a miss costs more than a false finding
    min_doubtful_confidence: float = 0.12  # from here up to `min_confidence`, a finding is doubtful


@dataclass(frozen=True)
class Models:
    segmenters: list[LungSegmenter]
    lobe_segmenters: list[LobeSegmenter]
    detectors: list[Detector]  # the first searches the lungs; all of them score what it finds
    verifiers: list[Verifier]
    outliners: list[Outliner]
    raters: list[Rater]
    card: Card
    version: str  # of the weights and the code together
    device: torch.device

    @torch.inference_mode()
    def warm_up(self) -> None:
        """Shows that the device works, and spares the first exam the start-up of its kernels."""
        ones = torch.ones(1, device=self.device)
        with mixed_precision(self.device):
            self.segmenters[0](ones.expand(1, *[2 * LungSegmenter.BLOCK] * 3))
            for segmenter in self.lobe_segmenters:
                segmenter(ones.expand(1, 32, 32, 32), ones.expand(1, 3), ones)
            self.detectors[0](ones.expand(1, *Detector.PATCH), ones)
            for verifier in self.verifiers[:1]:
                verifier(*[ones.expand(1, *Verifier.PATCH)] * 2, ones, ones)
            self.outliners[0](ones.expand(1, *Outliner.PATCH), ones)


def load_models(folder: Path | None = None, device_name: str = "auto") -> Models:
    folder, device = folder or SHIPPED, choose_device(device_name)
    # Older folders have no lung or lobe segmenter.
    lungs, lobes = (folder if files(kind, folder) else SHIPPED for kind in (LungSegmenter, LobeSegmenter))
    try:
        card = Card.model_validate_json((folder / "card.json").read_bytes())
        segmenters = load(LungSegmenter, lungs, device)
        lobe_segmenters = load(LobeSegmenter, lobes, device)
        detectors = load(Detector, folder, device)
        verifiers = load(Verifier, folder, device) if files(Verifier, folder) else []  # nor a second stage
        networks = load(Outliner, folder, device), load(Rater, folder, device)
    except (OSError, ValidationError, SafetensorError) as error:
        raise Refusal(f"The weights in {folder} cannot be loaded: {error}") from error
    digest = hashlib.sha256(card.model_dump_json().encode())
    weights = {*folder.glob("*.safetensors"), *files(LungSegmenter, lungs), *files(LobeSegmenter, lobes)}
    for path in (*sorted(weights, key=lambda path: path.name), *analyser_sources()):
        digest.update(path.read_bytes())
    return Models(segmenters, lobe_segmenters, detectors, verifiers, *networks, card, digest.hexdigest()[:12], device)


def analyser_sources() -> list[Path]:
    """The code that turns a volume into an analysis. A stored analysis is reused only under the same code."""
    package = Path(__file__).parent
    patterns = ("anatomy/*.py", "nodules/*.py", "networks.py", "quantised.py", "sampling.py", "volume.py")
    return [path for pattern in patterns for path in sorted(package.glob(pattern))]


def files(kind: type[nn.Module], folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{NAMES[kind]}-*.safetensors"))


def load[Network: nn.Module](kind: type[Network], folder: Path, device: torch.device) -> list[Network]:
    networks = []
    for path in files(kind, folder):
        network, _ = read_network(kind, path)
        networks.append(_fold_batch_norm(network.eval().requires_grad_(False)).to(device))
    if not networks:
        raise FileNotFoundError(f"there is no {NAMES[kind]}-0.safetensors")
    return networks


def read_network[Network: nn.Module](kind: type[Network], path: Path) -> tuple[Network, tuple[int, ...]]:
    """As it was trained, and its widths."""
    with safe_open(path, "pt") as file:
        widths = tuple(json.loads(file.metadata()["widths"]))
    network = kind(widths)
    network.load_state_dict(load_file(path))
    return network, widths


def save(network: nn.Module, widths: tuple[int, ...], path: Path) -> None:
    tensors = {name: value.cpu().contiguous() for name, value in network.state_dict().items()}
    halved = {name: value.half() if value.dim() > 1 else value for name, value in tensors.items()}
    save_file(halved, path, {"widths": json.dumps(widths)})


def _fold_batch_norm[Network: nn.Module](network: Network) -> Network:
    for layer in network.modules():
        if (
            isinstance(layer, nn.Sequential)
            and isinstance(layer[0], nn.Conv3d)
            and isinstance(layer[1], nn.BatchNorm3d)
        ):
            layer[0], layer[1] = fuse_conv_bn_eval(layer[0], layer[1]), nn.Identity()
    return network
