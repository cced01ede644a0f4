"""Show that the end-to-end model learns to use the prior, and time it at the paper's size.

The cohort is made up: real nodules in real lungs, with the same sizes now in both classes. Only the prior differs.

python -m benchmarks.end_to_end DATA [--work FOLDER] [--paper-size]
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import torch

from dicom_node.commands.learn import read_dicom
from inference.devices import choose_device
from inference.evaluation.figures import auc_with_interval
from inference.risk.end_to_end import REGION_MM, REGION_SHAPE, VOLUME_MM, VOLUME_SHAPE
from inference.risk.inputs import cut
from inference.risk.model import RiskCard, RiskModel
from inference.risk.training import Case, Schedule, train_end_to_end
from inference.training.corpus import load_corpus
from inference.training.scenes import View, place, render
from inference.training.transplant import transplant, turn
from inference.volume import Grid, Volume

CARD = RiskCard(model="end-to-end", label="made-up", exams=0, width=0.125, coarsen=2)


def region(rng, host, donors, *, grown):
    """Now and a year ago. Each exam has its own noise and its own small shift and distortion."""
    steps, shape = np.diag(np.multiply(REGION_MM, CARD.coarsen)), tuple(n // CARD.coarsen for n in REGION_SHAPE)
    while True:
        donor = donors[rng.integers(len(donors))]
        diameter = rng.uniform(9, 20)
        center, placement = place(rng, host, diameter / 2, "lung"), turn(rng) * diameter / donor.diameter_mm
        earlier = rng.uniform(0.55, 0.78) if grown else 1  # in diameter: its volume has at least doubled
        grafts = [transplant(host.hu, host.spacing, donor, center, placement * scale) for scale in (1, earlier)]
        if all(grafts):
            views = [
                View(center + rng.normal(0, 0.7, 3), steps @ (np.eye(3) + rng.normal(0, 0.02, (3, 3))), shape)
                for _ in grafts
            ]
            return [
                (render(host, v, g)[0] + 25 * torch.randn(shape)).short() for v, g in zip(views, grafts, strict=True)
            ]


def cohort(corpus, count, seed):
    rng, cases = np.random.default_rng(seed), []
    torch.manual_seed(seed)
    donors = [c for c in corpus.crops if c.kind == "slab" and c.readers >= 3 and c.diameter_mm >= 7]
    for host in corpus.hosts:
        volume = Volume(host.hu, Grid.upright(host.spacing), host.thickness_mm)
        whole = cut(volume, np.array(host.hu.shape) * host.spacing / 2, VOLUME_MM, VOLUME_SHAPE, CARD.coarsen)
        for at in range(count // len(corpus.hosts)):
            grows = rng.permutation([bool(at % 2), False])
            current, prior = map(
                torch.stack, zip(*(region(rng, host.thinned(1.5), donors, grown=g) for g in grows), strict=True)
            )
            inputs = {"current": current, "prior": prior, "has_prior": torch.tensor(1.0), "volume": whole}
            cases.append(Case(host.name, bool(at % 2), inputs))
    return cases


def learn(options, device):
    corpus = load_corpus(options.data, options.work / "cache", read_dicom)
    train, test = cohort(corpus.of("train"), 1200, 0), cohort(corpus.of("test"), 200, 1)
    member = train_end_to_end(train, Schedule(options.steps, 8, 0, options.work / "end-to-end", device), CARD.width)
    model = RiskModel(CARD, [member], [], "", device)
    for title, has_prior in (("with the prior", 1.0), ("without", 0.0)):
        scores = [model.scores(case.inputs() | {"has_prior": torch.tensor(has_prior)})[0] for case in test]
        print(
            f"{title}: AUC {auc_with_interval([case.label for case in test], scores, [case.patient for case in test])}"
        )


def paper_size(options, device):
    inputs = {name: torch.randint(-1000, 100, (2, *REGION_SHAPE)).short() for name in ("current", "prior")}
    inputs |= {"has_prior": torch.tensor(1.0), "volume": torch.randint(-1000, 100, VOLUME_SHAPE).short()}
    for stale in options.work.glob("paper-size-*.pt"):
        stale.unlink()
    started = time.perf_counter()
    member = train_end_to_end(
        [Case("", label, inputs) for label in (True, False)],
        Schedule(1, 2, 0, options.work / "paper-size", device),
        1.0,
    )
    trained = time.perf_counter()
    RiskModel(CARD.model_copy(update={"width": 1.0}), [member], [], "", device).scores(inputs)
    print(
        f"{sum(p.numel() for p in member.parameters()):,} parameters on {device}, {torch.get_num_threads()} thread(s)"
    )
    print(
        f"a step of each stage on two exams: {trained - started:.1f} s; one exam: {time.perf_counter() - trained:.1f} s"
    )
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, default=Path("ldct-work"))
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--paper-size", action="store_true")
    chosen = parser.parse_args()
    chosen.work.mkdir(exist_ok=True)
    (paper_size if chosen.paper_size else learn)(chosen, choose_device())
