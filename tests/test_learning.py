"""`train`, `calibrate` and `evaluate`, at a toy size."""

import csv
import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from pydicom import dcmread
from sklearn.metrics import roc_auc_score

from dicom_node.cli import main
from dicom_node.cohort.table import read_cohort
from dicom_node.demo import phantom
from dicom_node.demo.series import ct_series
from dicom_node.errors import UserError
from inference.evaluation.figures import auc
from inference.models import SHIPPED, load_models
from inference.refusal import Refusal
from inference.risk import statistics
from inference.risk.end_to_end import noisy_or
from inference.risk.inception import Inception, inflate
from inference.risk.model import RiskModel, region_logits
from inference.risk.training import Case, Schedule, train_nodule_net
from inference.training import loop
from inference.training.corpus import load_corpus
from inference.training.fissures import MODEL_LABELLED
from tests.conftest import LAST_YEAR, TODAY
from tests.support import needs
from tests.support.servers import run
from tests.support.studies import as_study, impression, items, save

CPU = torch.device("cpu")
COARSE = (3.0, 1.7, 1.7)


def command(*arguments):
    return main(list(map(str, arguments)))


def test_every_shipped_network_is_rebuilt_and_scored(tmp_path, capsys, monkeypatch):
    """A real scan stands in each split, which would be cheating anywhere but here."""
    data, source = tmp_path / "data", needs.data("dicom/LIDC-IDRI-0003")
    (data / "labels").mkdir(parents=True)
    (data / "scans").mkdir()
    names = {"a": "train", "b": "validation"}
    (data / "scans.csv").write_text(
        "name,split,labelled\n" + "".join(f"{n},{split},yes\n" for n, split in names.items())
    )
    for table in ("nodules", "ignore", "tumours"):
        head, *rows = needs.data(f"labels/{table}.csv").read_text().splitlines()
        own = [row.replace("LIDC-IDRI-0003", name) for name in names for row in rows if "LIDC-IDRI-0003" in row]
        own = [row.replace(",test,", ",train,") if "a" in row.split(",") else row for row in own]
        (data / f"labels/{table}.csv").write_text("\n".join([head, *own]))
    head, *rows = MODEL_LABELLED.read_text().splitlines()
    own = [row.replace("LIDC-IDRI-0003", name) for name in names for row in rows if "LIDC-IDRI-0003" in row]
    (data / "labels/fissures.csv").write_text("\n".join([head, *own]))
    for name in names:
        (data / "scans" / name).symlink_to(source)
        (data / f"labels/{name}_readers.nii.gz").symlink_to(needs.data("labels/LIDC-IDRI-0003_readers.nii.gz"))
    work = ("--work", tmp_path / "work")
    assert command("train", data, "--out", tmp_path / "weights", "--length", 0.0001, "--width", 0.125, *work) == 0
    assert all((tmp_path / "weights" / path.name).read_bytes() != path.read_bytes() for path in SHIPPED.iterdir())
    assert load_models(tmp_path / "weights").verifiers == []  # they have not shown that they help
    assert load_models(tmp_path / "weights").version != load_models().version
    monkeypatch.setattr("inference.evaluation.extent._MASSES_A_SCAN", 1)
    assert command("evaluate", data, "--split", "validation", *work) == 0
    printed = capsys.readouterr().out
    assert "consensus nodules of 6 mm or more found: 3/3" in printed
    assert "unpainted scans with a limitation: 0/1" in printed
    assert "painted masses passed over: 0/1" in printed
    # Two steps teach nothing, and the figures must show that.
    monkeypatch.setattr("dicom_node.commands.evaluate.extent_figures", lambda *_: {})
    monkeypatch.setattr(
        "dicom_node.commands.evaluate.load_corpus", lambda *where: replace(load_corpus(*where), crops=[])
    )
    assert command("evaluate", data, "--split", "validation", "--weights", tmp_path / "weights", *work) == 0
    assert "consensus nodules of 6 mm or more found: 0/3" in capsys.readouterr().out


def test_luna16s_layout_trains_a_detector(tmp_path):
    (tmp_path / "subset0").mkdir()
    volume = phantom.chest(spacing=COARSE)
    image = sitk.GetImageFromArray(volume.hu)
    image.SetSpacing(COARSE[::-1])
    image.SetOrigin(volume.grid.origin)
    sitk.WriteImage(image, tmp_path / "subset0/1.2.mhd")
    (tmp_path / "annotations.csv").write_text("seriesuid,coordX,coordY,coordZ,diameter_mm\n1.2,-72,5,62,12.5\n")
    out = tmp_path / "weights"
    assert (
        command("train", tmp_path, "--out", out, "--work", tmp_path / "work", "--length", 0.0001, "--width", 0.125) == 0
    )
    assert (out / "outliner-0.safetensors").read_bytes() == (SHIPPED / "outliner-0.safetensors").read_bytes()
    assert load_models(out).detectors[0].unet.head.in_channels == 4
    assert load_models(out).segmenters[0].unet.head.in_channels == 4


def toy_cases(count, seed):
    rng, cases = np.random.default_rng(seed), []
    for at in range(count):
        cubes, spheres = torch.tensor(rng.normal(-800, 60, (10, 32, 32, 32))).short(), torch.zeros(10, 4)
        size = 9 if at % 2 else 3
        cubes[1, 16 - size : 16 + size, 16 - size : 16 + size, 16 - size : 16 + size], spheres[:3, 3] = 0, 1
        cases.append(Case(str(at), bool(at % 2), {"cubes": cubes, "features": torch.zeros(10, 5), "spheres": spheres}))
    return cases


def test_nodule_net_learns_from_scan_labels_and_a_resumed_run_ends_the_same(tmp_path, monkeypatch):

    cases, schedule = toy_cases(12, 0), Schedule(60, 6, 0, tmp_path / "whole", CPU)
    whole = train_nodule_net(cases, schedule)
    logits = [region_logits(whole, {k: v[None] for k, v in case.inputs().items()})[0] for case in toy_cases(2, 1)]
    assert logits[1].max() > logits[0].max() + 1
    assert logits[1].argmax() == 1

    follow, calls = loop._follow, iter(range(1000))
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    monkeypatch.setattr(loop, "_follow", lambda *parts: follow(*parts) if next(calls) != 5 else sys.exit())
    with pytest.raises(SystemExit):
        train_nodule_net(cases, replace(schedule, checkpoint=tmp_path / "cut"))
    monkeypatch.undo()
    assert torch.equal(
        train_nodule_net(cases, replace(schedule, checkpoint=tmp_path / "cut")).head.weight, whole.head.weight
    )


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder, rows = (
        tmp_path_factory.mktemp("cohort"),
        [["Patient", "Exam folder", "Prior folder", "Label", "Boxes", "Split"]],
    )
    exams = [
        ct_series(phantom.chest(lesions, spacing=COARSE), TODAY) for lesions in (phantom.CURRENT[1:], phantom.CURRENT)
    ]
    save(ct_series(phantom.chest(phantom.PRIOR, exam=1, spacing=COARSE), LAST_YEAR), folder / "prior")
    for at, split in enumerate(["train"] * 2 + ["validation"] * 2 + ["test"] * 2):
        save(as_study(exams[at % 2]), folder / f"exam{at}")
        rows.append([f"P{at}", f"exam{at}", "prior" * (at == 1), at % 2, "-79 -2 55 -65 12 69" * (at % 2), split])
    with (folder / "cohort.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=";").writerows([["Our cohort"], [], *rows])
    return folder / "cohort.csv"


@pytest.mark.parametrize("model", ["nodule-net", "end-to-end"])
def test_train_calibrate_evaluate_then_serve(model, cohort, node, pacs, chest, remembering, tmp_path, capsys):
    out, work = tmp_path / "risk", ("--work", tmp_path / "work")
    size = ("--length", 0.004, "--members", 1, "--batch", 2, "--width", 0.05, "--coarsen", 4)
    train = ("train", cohort, "--model", model, "--label", "outcomes", "--out", out, *size, *work)
    if model == "nodule-net":
        launcher = (
            "-m",
            "torch.distributed.run",
            "--nproc-per-node",
            2,
            "--master-addr",
            "127.0.0.1",
            "--master-port",
            node.console_port,
        )
        done = run(sys.executable, *launcher, "-m", "dicom_node", *train, env={"GLOO_SOCKET_IFNAME": "lo"})
        assert done.returncode == 0, done.stderr
    else:
        assert command(*train) == 0
        assert (out / "detector-0.safetensors").read_bytes() != (SHIPPED / "detector-0.safetensors").read_bytes()
    with pytest.raises(Refusal, match="not calibrated"):
        RiskModel.for_patients(out, CPU)
    assert command("calibrate", cohort, "--risk", out, *work) == command("evaluate", cohort, "--risk", out, *work) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("Brock: AUC 1.000", "Paired test", "Lung-RADS 4A or higher", "Hit@2"))
    assert (tmp_path / "work/roc.png").exists()
    assert command("evaluate", cohort, "--risk", out, "--split", "validation", *work) == 2

    node.configure(pacs.port, f'[analysis]\nrisk_dir = "{out}"').start()
    pacs.route(chest)
    findings = node.findings(chest)
    assert (findings["lung_rads"], findings["risk"]["model"], len(findings["risk"]["regions"])) == ("4A", model, 2)
    assert f"LUMAS {findings['risk']['lumas']}" in impression(pacs.received[-1])
    assert len([result for result in pacs.received if result.Modality == "OT"]) == 4

    analyze = ("analyze", cohort.parent / "exam1", "--risk", out, "--attribution", "--out", tmp_path / "out")
    assert command(*analyze) == 0
    assert len(list((tmp_path / "out").glob("attribution-*.png"))) == 2
    assert len(list(items(dcmread(tmp_path / "out/sr-001.dcm"), "Region scored by the risk model"))) == 2
    card = json.loads((out / "card.json").read_text())
    (out / "card.json").write_text(json.dumps(card | {"label": "made-up"}))
    assert command(*analyze) == 2
    assert "may not score patients" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("B,b,,maybe,", "line 3: label is 'maybe'"),
        ("B,absent,,1,", "line 3: exam is not a folder"),
        ('B,b,,1,"1,234"', "decimals or thousands"),
        ("B,a,,1,", "lines 2 and 3 name the same exam"),
        (",b,,1,", "patient is empty"),
    ],
)
def test_a_mistake_in_a_cohort_names_its_line(row, words, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    (tmp_path / "cohort.csv").write_text(f"patient,exam,prior,label,weight\nA,a,,0,\n{row}\n")
    with pytest.raises(UserError, match=words):
        read_cohort(tmp_path / "cohort.csv")


def test_a_patient_stays_in_one_split_however_the_id_is_typed(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    (tmp_path / "cohort.csv").write_text("patient\texam\tlabel\tweight\n007x\ta\tTRUE\t2,5\n\n7X\tb\t0.0\n")
    one, other = read_cohort(tmp_path / "cohort.csv")
    assert (one.patient, one.split, one.label, one.weight, other.label) == (
        other.patient,
        other.split,
        True,
        2.5,
        False,
    )


def test_an_inflated_layer_gives_what_its_2d_layer_gave():
    network = Inception(1.0).eval()
    flat = {name: torch.randn_like(v[:, :, 0]) if v.dim() == 5 else v for name, v in network.state_dict().items()}
    flat["conv1.conv.weight"], picture = torch.randn(64, 3, 7, 7), torch.randn(1, 1, 16, 16)
    inflate(network, flat)
    expected = torch.conv2d(picture.expand(1, 3, 16, 16), flat["conv1.conv.weight"], stride=2, padding=3)
    assert torch.allclose(
        network.conv1.conv(picture[:, :, None].expand(1, 1, 16, 16, 16))[:, :, 4], expected, atol=1e-3
    )
    assert network.outputs == 1024
    with pytest.raises(Refusal, match="width must be 1"):
        inflate(Inception(0.5), flat)


def test_the_papers_statistics():
    assert noisy_or(torch.tensor([0.2, 0.5]).logit()).sigmoid().item() == pytest.approx(0.6)
    scores, labels = np.arange(100) / 100, np.arange(100) >= 94
    assert statistics.bucket_thresholds(labels, scores, np.ones(100)) == (0.46, 0.6, 0.76)
    assert statistics.bucket_thresholds(labels, 1 - scores, np.ones(100)) == (statistics.NEVER,) * 3
    rng = np.random.default_rng(0)
    labels, noise = rng.random(200) < 0.3, rng.standard_normal(200)
    weights = rng.random(200)
    assert auc(labels, noise.round(), weights) == pytest.approx(
        roc_auc_score(labels, noise.round(), sample_weight=weights)
    )
    assert statistics.paired_p_value(labels, noise + 2 * labels, noise) < 0.001
    assert statistics.paired_p_value(labels, noise, 100 * noise) == 1
    boxes = [np.array([(10, 10, 10), (0, 0, 0)])]
    assert [statistics.hits(np.array([[x, 5, 5, 4]]), boxes) for x in (11.9, 12.1)] == [True, False]
