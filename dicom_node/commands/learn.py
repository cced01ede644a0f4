"""`ldct-node train`, for the networks that find, outline and rate nodules."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from dicom_node.assemble.study import StudyImages
from dicom_node.errors import UserError
from inference.devices import choose_device
from inference.evaluation.calibration import calibrate
from inference.models import NAMES, SHIPPED, Card, files, load_models
from inference.networks import Verifier
from inference.training.corpus import list_scans, load_corpus
from inference.training.examples import Corpus
from inference.training.recipe import Plan, train_networks
from inference.volume import Volume

_MOST_CALIBRATION_SCANS = 100


def read_dicom(folder: Path) -> Volume:
    return StudyImages.in_folder(folder).exam.chest.volume


def train(options: Namespace) -> int:
    corpus = load_corpus(options.data, options.work / "cache", read_dicom)
    if not any(host.labelled for host in corpus.of("train").hosts):
        raise UserError(f"{options.data} holds no labelled whole scan in the train split.")
    plan = Plan(options.out, options.work, choose_device(options.device), options.seed, options.length, options.width)
    only, others = options.only or tuple(NAMES.values()), options.weights or SHIPPED
    card = load_models(others, "cpu").card
    train_networks(corpus, plan, only, others)
    if "detector" in only:
        card = Card(data=f"{len(corpus.of('train').hosts)} whole scans and {len(corpus.of('train').crops)} crops")
    (options.out / "card.json").write_text(card.model_dump_json(indent=2))
    if "detector" in only:
        _calibrate(options, corpus.of("train", "validation"))
    print(f"The weights are in {options.out}. Name that folder with --weights, or as analysis.weights_dir.")
    return 0


def _calibrate(options: Namespace, tuning: Corpus) -> None:
    """The verifiers are kept only if they do better on scans that they never saw."""
    usable = {host.name for host in tuning.hosts if host.labelled}
    scans = [scan for scan in list_scans(options.data) if scan.name in usable]
    scans = sorted(scans, key=lambda scan: scan.split == "train")[:_MOST_CALIBRATION_SCANS]
    models = load_models(options.out, options.device)
    chosen, verified = (
        calibrate(one, ((scan, scan.read(read_dicom)) for scan in scans), tuning.crops)
        for one in (replace(models, verifiers=[]), models)
    )
    print(f"CPM out of fold: {chosen.cpm:.3f} by the detectors alone, and {verified.cpm:.3f} with the verifiers.")
    if verified.cpm > chosen.cpm:
        chosen = verified
    else:
        for path in files(Verifier, options.out):
            path.unlink()
    (options.out / "card.json").write_text(chosen.card.model_dump_json(indent=2))
