"""The programme on real images: Brock's family history, the running node's alerts, and an export that trains."""

import re
from datetime import date

import numpy as np
import pytest
from pydicom import dcmread

from dicom_node.admin import actions
from dicom_node.assemble.study import StudyImages
from dicom_node.cohort import export as exporting
from dicom_node.cohort.export import export
from dicom_node.cohort.prepare import prepare
from dicom_node.cohort.table import read_cohort
from dicom_node.commands.learn import read_dicom
from dicom_node.errors import UserError
from dicom_node.programme import entries, recall
from dicom_node.programme.figures import figures
from inference.findings import Findings
from inference.models import SHIPPED, load_models
from inference.risk.model import RiskCard, RiskModel
from inference.training.corpus import list_scans
from inference.training.folds import fold_of
from storage import studies as stored
from tests.conftest import LAST_YEAR, TODAY
from tests.support.console import quick_hashes
from tests.support.programme import Coordinator, Webhook, ago, file_exam, read_table, settle, sign, train_small
from tests.support.servers import until
from tests.support.studies import changed, exam_of
from tests.test_storage import open_site, postgres, site  # noqa: F401 - fixtures

# ruff: noqa: F811 - a fixture is named again by each test that takes it


@pytest.fixture
def carla(stepped, monkeypatch):
    quick_hashes(monkeypatch)
    return Coordinator(stepped.site)


def test_brock_takes_the_family_history_and_a_signed_report_stands(stepped, pacs, chest, carla):
    def odds():
        findings = stepped.run().findings(chest)
        return (brock := findings["nodules"][0]["brock"]) / (1 - brock), findings["brock_assumptions"]

    pacs.route(changed(chest, Manufacturer="Acme", ManufacturerModelName="Go", StationName="CT2"))
    assumed, words = odds()
    assert "assumed no family history" in words
    exam = stepped.study(chest).id
    stepped.delete_images()
    assert "Imported 1 of 1" in carla.upload("MRN;Family history\nPHANTOM;yes").text
    known, words = odds()
    assert known / assumed == pytest.approx(np.exp(0.2961), rel=1e-3)
    assert "; a family history of lung cancer; assumed no emphysema." in words
    carla.record(exam, "smoking", "current")
    assert stepped.study(chest).state == "reported"

    signed = sign(stepped.site, exam)
    carla.record(exam, "family-history", "no")
    assert stepped.study(chest).state == "reported"
    study = stepped.act("reanalyse", chest).study(chest)
    assert (study.review, len(study.reports), study.signed.findings) == ("signed", 3, signed.model_dump_json())
    assert [one.group for one in figures(stepped.site).by_scanner] == ["Acme Go CT2"]


def test_a_screen_that_adds_an_issuer_closes_the_entry_of_the_prior_that_it_matched(stepped, pacs, prior_chest, chest):
    def due():
        return [one["date"] for one in recall.listed(stepped.site, "open")]

    pacs.route(prior_chest)
    stepped.run()
    assert due() == [str(LAST_YEAR)]
    pacs.route(changed(chest, IssuerOfPatientID="HOSPITAL"))
    assert (stepped.run().findings(chest)["prior"], due()) == ("compared", [str(TODAY)])
    stepped.act("dismiss", chest)
    assert due() == [str(LAST_YEAR)]


def test_a_running_node_tells_the_webhook(node):
    with Webhook() as hook:
        file_exam(node.configure(1, f'[programme]\nwebhook = "{hook.url}"').site, "A", ago(40), "4B")
        node.start()
        until(lambda: len(hook.told) == 2, 30)
    assert [one["event"] for one in hook.told] == ["very-suspicious", "overdue"]
    assert hook.told[0]["link"] == f"http://127.0.0.1:{node.console_port}/programme/exams/1"


def test_an_export_has_no_identifier_and_trains(stepped, pacs, prior_chest, chest, carla, models, tmp_path):
    site, folder = stepped.site, tmp_path / "export"
    secrets = {"InstitutionName": "St Secret", "StationName": "SECRET", "PatientName": "Secret^Sue"}
    pacs.route(changed(prior_chest, **secrets))
    first = stepped.run().study(prior_chest).id
    sign(site, first, category="4A", reason="Secret's brother had it.")
    stepped.run().delete_images()
    pacs.route(changed(chest, **secrets))
    (small,) = [one for one in stepped.run().findings(chest)["nodules"] if one["side"] == "left"]
    signed = sign(site, second := stepped.study(chest).id, reject=[small["tracking_uid"]])
    carla.record(second, "biopsy", "malignant", "2026-04-01", note="Secret")
    carla.record(second, "call", "reached")
    stepped.run()
    assert [stepped.study(images).has_images for images in (prior_chest, chest)] == [False, True]
    assert export(site, folder).left_out == {}

    told = [chest[0].get(name) for name in ("PatientID", "PatientBirthDate", "AccessionNumber", "FrameOfReferenceUID")]
    told += [one.get(f"{name}InstanceUID") for one in (*chest, *prior_chest) for name in ("Study", "Series", "SOP")]
    told += [f"{day:{form}}" for day in (TODAY, LAST_YEAR, date(2026, 4, 1)) for form in ("%Y%m%d", "%Y-%m-%d")]
    identifier = re.compile(
        "|".join(map(re.escape, {*told, "Secret", "SECRET", "carla", "anna", small["tracking_uid"]}))
    )
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content = str(dcmread(path)) if path.suffix == ".dcm" else path.read_text()
        assert not identifier.search(f"{path.relative_to(folder)} {content}"), path

    kept, whole = list_scans(folder)
    assert fold_of(kept.name) == fold_of(whole.name) == fold_of(kept.name.partition("+")[0])
    assert (len(kept.nodules), whole.nodules[:, :3].tolist()) == (2, [list(signed.nodules[0].center_mm)])
    (rejected,) = read_table(folder / "labels/rejected.csv")
    assert [float(rejected[axis]) for axis in "xyz"] == small["center_mm"]
    assert (np.linalg.norm(whole.ignored[:, :3] - small["center_mm"], axis=1) > 10).all(), "so it is a negative"
    assert StudyImages.in_folder(whole.path).exam.chest.fingerprint == stepped.study(chest).fingerprint
    volume, original = kept.read(read_dicom), exam_of(prior_chest, tmp_path / "original").chest.volume
    places = tuple(np.rint(volume.grid.to_index(kept.nodules[:, :3])).astype(int).T)
    assert np.abs(volume.hu[places] - original.hu[places]).max() <= 8 and volume.hu[places].min() > -200
    assert [(row["day"], row["kind"]) for row in read_table(folder / "outcomes.csv")] == [("393", "biopsy")]
    rows = read_cohort(folder / "cohort.csv")
    assert [(row.label, row.prior, row.split) for row in rows] == [(False, None, "train"), (True, kept.path, "train")]

    detector = train_small(folder, "detector")
    assert load_models(detector).detectors[0].unet.head.in_channels == 4
    assert (detector / "detector-0.safetensors").read_bytes() != (SHIPPED / "detector-0.safetensors").read_bytes()
    risk = RiskModel.load(train_small(folder, "end-to-end"), models.device)  # test_journey.py trains nodule-net
    assert (risk.card.model, risk.card.exams, len(risk.members)) == ("end-to-end", 2, 1)
    card = RiskCard(model="nodule-net", label="outcomes", exams=0)
    again = prepare(rows, models, card, [], tmp_path / "work/cohort")[1].findings
    assert (again.prior, again.nodules[0].change) == ("compared", "growing")
    assert again.circumstances.patient == signed.circumstances.patient
    with pytest.raises(UserError, match="not empty"):
        export(site, folder)


def test_a_patient_keeps_one_split_through_every_export(site, tmp_path, monkeypatch):
    def exported():
        """By patient ID: the name, the split and the label of each exam."""
        made = export(site, folder := tmp_path / str(len(list(tmp_path.iterdir()))))
        labels = {row["exam"]: row["label"] for row in read_table(folder / "cohort.csv")}
        rows = {written[row["name"]]: row for row in read_table(folder / "scans.csv")}
        found = {who: (row["patient"], row["split"], labels.get(f"scans/{row['name']}")) for who, row in rows.items()}
        return found, made.left_out

    def signed(who, days=400, category="2"):
        sign(site, exam := file_exam(site, who, ago(days), category))
        return exam

    def write_scan(_site, exam, _scans, patient, _days):
        study = stored.get(site.database, exam)
        written[name := f"{patient}+{exam}"] = study.patient_id
        return name, Findings.model_validate_json(study.signed.findings)

    numbers = {f"P{at}": signed(f"P{at}") for at in range(20)}
    assert set(export(site, tmp_path / "no images").left_out) == set(numbers.values())
    written = {}
    monkeypatch.setattr(exporting, "_write_scan", write_scan)
    first, _ = exported()
    by_split = {name: [who for who in first if first[who][1] == name] for name in ("train", "validation", "test")}
    assert [len(some) for some in by_split.values()] == [14, 3, 3]

    (trained, *_), _, (tested, joined, _) = by_split.values()
    (
        signed("recent", 100),
        signed("lost", 400, "4A"),
        signed("other ID", 800),
        file_exam(site, "unsigned", ago(400), "2"),
    )
    entries.record(site, signed("ill", 100, "4B"), "diagnosis", "lung cancer", ago(1), "", "", "carla", "carla")
    actions.act(site, "dismiss", signed("dismissed"), "tester")
    actions.act(site, "link", numbers[trained], "tester", tested)
    actions.act(site, "link", numbers[joined], "tester", "other ID")
    second, left_out = exported()
    assert set(left_out) == {numbers[trained], numbers[tested]}
    assert second["other ID"] == first[joined]
    assert {who: second[who][2] for who in second.keys() - first} == {
        "recent": None,
        "lost": None,
        "ill": "1",
        "other ID": "0",
    }
    actions.act(site, "unlink", numbers[trained], "tester", tested)
    actions.act(site, "unlink", numbers[joined], "tester", "other ID")
    settle(site)
    third, left_out = exported()
    assert (first.items() <= third.items(), left_out) == (True, {})
    assert third["other ID"][1] == "test" and third["other ID"][0] != first[joined][0]
