"""`ldct-node evaluate`, for the networks that find, outline and rate nodules."""

import csv
from argparse import Namespace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from dicom_node.commands.learn import read_dicom
from inference.anatomy.chest import Chest
from inference.evaluation import detection
from inference.evaluation.cavities import cavity_figures
from inference.evaluation.cysts import cyst_figures, false_cyst_figures
from inference.evaluation.detection import CONSENSUS, LOWEST_CONFIDENCE, Scored
from inference.evaluation.emphysema import emphysema_figures
from inference.evaluation.extent import extent_figures
from inference.evaluation.lobes import lobe_figures
from inference.evaluation.outlines import outline_figures
from inference.evaluation.traits import trait_figures
from inference.models import load_models
from inference.nodules.analyse import analyse
from inference.training.corpus import fissure_table, list_scans, load_corpus


def evaluate(options: Namespace) -> int:
    models = load_models(options.weights, options.device)
    threshold = models.card.min_confidence
    corpus = load_corpus(options.data, options.work / "cache", read_dicom)
    held_out = corpus.of(options.split)
    scans = [scan for scan in list_scans(options.data) if scan.name in {host.name for host in held_out.hosts}]
    analyses = [
        analyse(detection.fair(models, scan.name, scan.split), Chest.of(scan.read(read_dicom)), LOWEST_CONFIDENCE)
        for scan in tqdm(scans, "analysing", disable=None)
    ]
    scored = [Scored(scan, analysis.nodules) for scan, analysis in zip(scans, analyses, strict=True)]
    _write_detections(scored, options.work / f"detections-{options.split}.csv")
    # Elsewhere the specks and scars are unmarked, so a finding that is not a marked nodule need not be false.
    judged = [one for one in scored if one.scan.labelled and len(one.scan.ignored)] or [
        o for o in scored if o.scan.labelled
    ]
    if judged:
        _print(detection.whole_scan_figures(judged, models.card))
    if len(labelled := [one for one in scored if one.scan.labelled]) > len(judged):
        _print(
            {
                f"with the other labelled scans, {k}": v
                for k, v in detection.whole_scan_figures(labelled, models.card).items()
            }
        )
    for one in scored:
        _print_large_nodules(one, threshold)
    if scans:
        _print(extent_figures(models, list(zip(scans, analyses, strict=True)), read_dicom))
        _print(lobe_figures(models, scans, read_dicom, fissure_table(options.data)))
    if judged and held_out.crops:
        donors = [crop for crop in held_out.crops if crop.kind == "slab" and crop.readers >= CONSENSUS]
        hosts = [(one.scan, one.scan.read(read_dicom)) for one in judged]
        _print(detection.mass_figures(models, hosts, donors))
        _print(cavity_figures(models, hosts, donors))
        guests = detection.enough_of_each_kind(models, corpus.crops, options.split)
        found = list(detection.transplanted(models, hosts, guests))
        _print(detection.transplant_figures(found, threshold, "as nodules"))
        _print(detection.transplant_figures(found, models.card.min_doubtful_confidence, "in either tier"))
        _print(cyst_figures(models, hosts) | false_cyst_figures(models, donors))
        _print(emphysema_figures([volume for _, volume in hosts]))
    if held_out.crops:
        _print(outline_figures(models.outliners, held_out.crops))
        if options.split == "test":  # the raters learn from `validation` too
            _print(trait_figures(models, held_out.crops, cross_validated=False))
        crops = corpus.of("train", "validation").crops
        _print({f"cross-validated, {k}": v for k, v in trait_figures(models, crops, cross_validated=True).items()})
    return 0


def _print(figures: dict[str, str]) -> None:
    print(*(f"{name}: {figure}" for name, figure in figures.items()), sep="\n", flush=True)


def _print_large_nodules(one: Scored, threshold: float) -> None:
    large = one.consensus[one.consensus[:, 3] >= 15]
    for sphere, near in zip(large, one.near(large).T, strict=True):
        found = [
            nodule for nodule, hit in zip(one.nodules, near, strict=True) if hit and nodule.confidence >= threshold
        ]
        sizes = [
            f"{n.mean_diameter_mm} mm, {n.volume_mm3:.0f} mm3, {n.attenuation}, confidence {n.confidence}"
            for n in found
        ]
        print(f"{one.scan.name}, {sphere[3]} mm ({np.pi / 6 * sphere[3] ** 3:.0f} mm3): {'; '.join(sizes) or 'missed'}")


def _write_detections(scored: list[Scored], path: Path) -> None:
    with path.open("w", newline="") as file:
        rows = [(one.scan.name, *nodule.center_mm, nodule.confidence) for one in scored for nodule in one.nodules]
        csv.writer(file).writerows([("scan", "x", "y", "z", "probability"), *rows])
    print(f"The detections are in {path}.")
