"""`ldct-node analyze` and `demo`, as users run them."""

import json
import shutil
import sys

import numpy as np
import pytest
from pydicom import dcmread

from tests.support import needs
from tests.support.servers import COMMAND, run
from tests.support.studies import changed, consensus_nodules, impression, load, save, turned


def analyze(folder, out, *flags, command=COMMAND, **options):
    done = run(command, "analyze", folder, "--out", out, *flags, **options)
    assert "Traceback" not in done.stderr
    return done, json.loads((out / "findings.json").read_text())


def at(findings, center, radius):
    (nodule,) = [n for n in findings["nodules"] if np.linalg.norm(n["center_mm"] - center) < radius]
    return nodule


def test_the_three_nodules_of_a_real_scan_also_when_stored_prone(real_scan, tmp_path):
    done, findings = analyze(needs.data("dicom/LIDC-IDRI-0003"), tmp_path / "out", "--context", "screening")
    assert (done.returncode, findings["status"], findings["prior"]) == (0, "analysed", "none")
    assert findings["lung_rads"] in ("4B", "4X")
    truth = consensus_nodules("LIDC-IDRI-0003")
    assert len(truth) == 3
    for center, diameter in truth:
        nodule = at(findings, center, diameter / 2)
        assert nodule["side"] == ("left" if center[0] > 0 else "right")
        assert nodule["mean_diameter_mm"] == pytest.approx(diameter, rel=0.25)
    _, prone = analyze(save(turned(real_scan, 2), tmp_path / "prone"), tmp_path / "out")
    assert (prone["context"], prone["lung_rads"]) == ("diagnostic", None)  # it has contrast
    assert [n["volume_mm3"] for n in prone["nodules"]] == [n["volume_mm3"] for n in findings["nodules"]]
    assert [n["center_mm"] for n in prone["nodules"]] == [n["center_mm"] for n in findings["nodules"]]


def test_one_patient_scanned_head_first_and_feet_first(tmp_path):
    prior = save(changed(load(needs.data("dicom/LIDC-IDRI-0132-a")), StudyDate="19990101"), tmp_path / "prior")
    _, findings = analyze(needs.data("dicom/LIDC-IDRI-0132-b"), tmp_path / "out", "--prior", prior)
    assert findings["prior"] == "compared"
    nodule = at(findings, np.array([83.5, -101.7, -101.0]), 8)
    assert nodule["prior_center_mm"] == pytest.approx([92.2, -118.7, 381.0], abs=4)
    assert nodule["change"] == "stable"
    assert nodule["mean_diameter_mm"] == pytest.approx(nodule["prior_mean_diameter_mm"], abs=1.5)


def test_a_refusal_replaces_an_earlier_result_in_the_same_folder(chest, tmp_path):
    out = tmp_path / "out"
    assert analyze(save(chest, tmp_path / "good"), out)[0].returncode == 0
    done, findings = analyze(save(chest[::3], tmp_path / "thick"), out)
    assert (done.returncode, findings["status"], findings["lung_rads"]) == (1, "refused", None)
    assert findings["reason"] in impression(dcmread(out / "sr-001.dcm"))
    assert not list(out.glob("seg*"))


def test_nothing_is_written_for_a_spine_study_unless_asked(clear_chest, tmp_path):
    folder = save(changed(clear_chest, StudyDescription="CT thoracic spine"), tmp_path / "in")
    assert "spine" in analyze(folder, tmp_path / "out")[1]["reason"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["findings.json"]
    assert analyze(folder, tmp_path / "out", "--context", "diagnostic")[1]["fleischner"].endswith(
        "no routine follow-up."
    )


def test_bad_input_gets_a_message(tmp_path):
    (tmp_path / "notes.txt").write_text("not DICOM")
    assert "no DICOM files" in analyze(tmp_path, tmp_path / "out")[1]["reason"]
    assert "not a folder" in analyze(tmp_path / "absent", tmp_path / "out")[1]["reason"]
    for flags, words in ((["--min-confidence", "50"], "from 0 to 1"), (["--weights", tmp_path], "cannot be loaded")):
        done = run(COMMAND, "analyze", tmp_path, "--out", tmp_path / "out", *flags)
        assert done.returncode == 2
        assert words in done.stderr


def test_the_demo(tmp_path):
    done = run(COMMAND, "demo", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    findings = json.loads((tmp_path / "findings.json").read_text())
    assert [(n["side"], n["change"]) for n in findings["nodules"]] == [("right", "growing"), ("left", "stable")]
    assert "Lung-RADS 4B" in done.stdout
    assert {dcmread(path).Modality for path in tmp_path.glob("*.dcm")} == {"SR", "SEG", "OT"}


def test_the_receiver_and_the_help_import_no_torch():
    code = "import sys, dicom_node.cli, dicom_node.commands.serve; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", code).stdout.strip() == "False"


def test_installed_from_a_git_url_outside_the_checkout(chest, tmp_path):
    """pip builds a wheel from the clone and installs that."""
    source, target = tmp_path / "source", tmp_path / "target"
    tracked = run("git", "ls-files", "-co", "--exclude-standard", cwd=needs.ROOT, check=True).stdout.splitlines()
    for name in (name for name in tracked if (needs.ROOT / name).exists()):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(needs.ROOT / name, source / name)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "."],
    ):
        run("git", *step, cwd=source, check=True)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", target]
    run(*pip, f"git+{source.as_uri()}", check=True)
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(target)}}
    _, findings = analyze(
        save(chest, tmp_path / "in"), tmp_path / "out", command=target / "bin" / "ldct-node", **options
    )
    assert len(findings["nodules"]) == 2
    code = "import pathlib, storage.database as d; d.Database(pathlib.Path()); print(d.__file__)"
    assert run(sys.executable, "-c", code, check=True, **options).stdout.startswith(str(target))
    assert sum(path.stat().st_size for path in (target / "inference" / "weights").iterdir()) < 25e6
