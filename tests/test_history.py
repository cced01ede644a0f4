"""A patient's history: what it outlives, and what follows when it changes."""

import numpy as np
import pytest
from sqlalchemy import delete

from dicom_node.admin import actions
from dicom_node.priors.kept import pack, unpack
from inference.anatomy.chest import Chest
from inference.nodules.analyse import analyse
from storage.errors import NotAllowed
from storage.tables.exams import KeptExam, Study
from tests.support.studies import as_series, as_study, beside, changed, exam_of, read, rejection_note, reports, solid

PRIOR_DAY = "2025-03-04"


def said(node, images):
    findings = node.findings(images)
    return findings["prior"], findings["lung_rads"]


def test_own_history_outlives_the_images_and_the_archive(stepped, pacs, chest, prior_chest):
    pacs.route(prior_chest)
    stepped.run().site.spool.history(stepped.study(prior_chest).key).unlink()  # as if its worker had died just then
    stepped.delete_images()
    stepped.run().delete_images()
    assert stepped.site.spool.keys("routed") == []
    pacs.route(chest)
    assert said(stepped.run(), chest) == ("compared", "4B")
    earlier, now = (stepped.findings(images)["nodules"][0] for images in (prior_chest, chest))
    assert (now["tracking_uid"], now["history"][0]["lung_rads"]) == (earlier["tracking_uid"], earlier["lung_rads"])


def test_the_kept_copy_of_a_real_scan_serves_as_its_images_do(pipeline, real_scan, tmp_path):
    exam = exam_of(real_scan, tmp_path / "in")
    (tmp_path / "kept").write_bytes(content := pack(exam, pipeline.analyse(exam).analysis))
    kept = unpack(tmp_path / "kept")
    assert len(content) < 0.06 * exam.chest.volume.hu.nbytes
    assert [frame.label for frame in kept.stack.frames] == [frame.label for frame in exam.stack.frames]
    assert np.mean(kept.chest.lungs.sides != exam.chest.lungs.sides) < 0.002
    nodules = read(pipeline, exam, kept).nodules
    assert {nodule.change for nodule in nodules} == {"stable"}
    assert all(nodule.prior_volume_mm3 == pytest.approx(nodule.volume_mm3, rel=0.05) for nodule in nodules[:3])


@pytest.mark.parametrize("how", ["routed", "imported into the PACS"])
def test_a_late_prior_revises_the_report_even_after_the_images_are_gone(how, stepped, pacs, chest, prior_chest):
    pacs.route(chest)
    assert said(stepped.run(), chest) == ("none", "4A")
    stepped.delete_images()
    if how == "routed":
        pacs.route(prior_chest)
    else:
        pacs.objects = prior_chest
    assert said(stepped.wait(), chest) == ("compared", "4B")
    first, second = reports(pacs, chest)
    assert "rev 2: Lung-RADS 4B" in second.SeriesDescription
    assert (
        first.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence[0].SeriesInstanceUID
        == chest[0].SeriesInstanceUID
    )
    assert len(stepped.wait(86400).study(chest).reports) == 2


def test_cardiac_cts_do_not_displace_the_screen(stepped, pacs, chest, prior_chest):
    cardiac = [as_study(chest[25:72], StudyDate=day, StudyDescription="Cardiac") for day in ("20250320", "20251101")]
    pacs.objects = [*changed(prior_chest, StudyDate="20250101"), *cardiac[0], *cardiac[1]]
    pacs.route(chest)
    findings = stepped.run().findings(chest)
    assert (findings["prior_dates"][0], findings["nodules"][0]["change"], findings["lung_rads"]) == (
        "2025-01-01",
        "growing",
        "4B",
    )


def test_a_prior_in_two_series_is_compared_whole(stepped, pacs, chest, prior_chest):
    pacs.objects = prior_chest[:66] + as_series(prior_chest[62:])
    pacs.route(chest)
    assert [nodule["change"] for nodule in stepped.run().findings(chest)["nodules"]] == ["growing", "stable"]


@pytest.mark.parametrize(("description", "heads", "moves"), [("CT HEAD W/O", 6, 0), ("", 1, 1)])
def test_a_study_that_is_no_chest_has_no_say(description, heads, moves, stepped, pacs, clear_chest):
    head = changed(solid(clear_chest[:20], 65), StudyDescription=description, PatientBirthDate="19700101")
    for year in range(heads):
        study = as_study(head, StudyDate=f"{2025 - year}0101")
        pacs.objects += [*study, *(as_series(study) + as_series(study) if heads > 1 else ())]
    pacs.route(clear_chest)
    assert (said(stepped.run(), clear_chest), len(pacs.moves)) == (("none", "1"), moves)


def test_reanalysis_while_the_pacs_is_down_keeps_what_is_known(stepped, pacs, chest, prior_chest):
    pacs.objects = prior_chest
    pacs.route(chest)
    stepped.run().delete_images()
    pacs.is_down = True
    assert said(stepped.act("reanalyse", chest), chest) == ("compared", "4B")
    assert stepped.shown(chest)["prior_search"] == "answered"


def forget_the_lungs(node, images):
    """Leaves the exam and its prior as release 0.1.0 did, once the prior's images were deleted."""
    spool, number = node.site.spool, node.study(images).id
    spool.erase(spool.keys("priors"))
    spool.history(node.study(images).key).unlink()
    with node.database.writing() as session:
        session.execute(delete(KeptExam))
        session.get(Study, number).fingerprint = None


def test_a_prior_that_is_lost_altogether_lowers_nothing(stepped, pacs, chest, prior_chest, subtests, monkeypatch):
    def route(images):
        pacs.route(images)
        stepped.run()

    def reanalyse_more_strictly():
        with monkeypatch.context() as patch:
            patch.setattr(Chest, "limitations", ("A later analyser finds fault with it.",))
            patch.setattr("dicom_node.workflow.pipeline.analyse", analyse)  # or other tests would be given this one
            stepped.act("reanalyse", chest)

    events = {
        "reanalysis": lambda: stepped.act("reanalyse", chest),
        "a reanalysis that limits the exam": reanalyse_more_strictly,
        "the same images again": lambda: (route(chest[:2]), stepped.act("reanalyse", chest)),
        "another ID": lambda: [stepped.act(action, chest, "OUTSIDE") for action in ("link", "unlink")],
        "the prior's scout is rejected": lambda: route([rejection_note(as_series(prior_chest[:1]), "113001")]),
        "a few of the prior's images": lambda: route(as_series(prior_chest[30:90:4])),
        "an added issuer": lambda: route(changed(chest, IssuerOfPatientID="MAIN")),
    }
    pacs.objects = prior_chest
    route(chest)
    forget_the_lungs(stepped, chest)
    pacs.objects = []
    for name, event in events.items():
        with subtests.test(name):
            event()
            assert said(stepped, chest) == ("compared", "4B")
            assert "last revision stands" in stepped.shown(chest)["reason"]
    assert stepped.site.spool.history(stepped.study(chest).key).exists()
    assert said(stepped.act("exclude-prior", chest, PRIOR_DAY), chest) == ("none", "4A")


def test_a_lost_prior_hides_nothing_that_new_images_show(stepped, pacs, chest, clear_chest):
    pacs.objects = as_study(clear_chest, StudyDate="20250304")
    pacs.route(clear_chest)
    assert said(stepped.run(), clear_chest) == ("compared", "1")
    forget_the_lungs(stepped, clear_chest)
    pacs.objects = []
    pacs.route(beside(clear_chest, chest[45:]))
    assert "Another acquisition" in stepped.run().findings(clear_chest)["limitations"][0]


@pytest.mark.parametrize("prior", ["rejected", "unavailable"])
def test_reanalysis_while_the_pacs_is_down_turns_no_doubt_into_a_negative(prior, stepped, pacs, clear_chest):
    pacs.route(clear_chest)
    assert said(stepped.run(), clear_chest) == ("none", "1")
    pacs.objects = as_study(clear_chest, StudyDate="20250304", PatientSex="M" if prior == "rejected" else "F")
    pacs.unmovable = {pacs.objects[0].SeriesInstanceUID}
    assert said(stepped.act("reanalyse", clear_chest), clear_chest) == (prior, "0")
    pacs.is_down = True
    assert said(stepped.act("reanalyse", clear_chest), clear_chest) == ("unavailable", "0")


def test_images_are_deleted_in_the_end_even_if_the_lungs_cannot_be_kept(stepped, pacs, clear_chest, monkeypatch):
    monkeypatch.setattr("dicom_node.workflow.job.keep", lambda *_: None)
    pacs.route(clear_chest)
    for _ in range(4):
        stepped.run().delete_images()
    assert (stepped.site.spool.keys("routed"), stepped.study(clear_chest).state, len(reports(pacs))) == (
        [],
        "reported",
        1,
    )
    assert "could not be kept" in str(stepped.shown(clear_chest)["timeline"])


def test_the_kept_lungs_of_a_part_do_not_pass_for_the_whole_exams(stepped, pacs, clear_chest, monkeypatch):
    pacs.route(clear_chest[:84])
    stepped.run()
    pacs.route(clear_chest[84:])
    with monkeypatch.context() as patch:
        patch.setattr("dicom_node.workflow.job.keep", lambda *_: None)
        stepped.run()
    for _ in range(2):
        stepped.run().delete_images()
    assert stepped.site.spool.keys("routed") == []
    assert stepped.act("reanalyse", clear_chest).findings(clear_chest)["lung_rads"] == "1"


def test_a_person_chooses_and_excludes_priors(stepped, pacs, chest, prior_chest, stranger):
    pacs.objects = changed(prior_chest, PatientBirthDate="19610101") + as_study(stranger, StudyDate="20240101")
    pacs.route(chest)
    assert said(stepped.run(), chest) == ("rejected", "4A")
    assert said(stepped.act("use-prior", chest, "2024-01-01"), chest) == ("rejected", "4A")  # the anatomy decides
    assert said(stepped.act("use-prior", chest, PRIOR_DAY), chest) == ("compared", "4B")
    stepped.act("exclude-prior", chest, "2024-01-01")
    assert said(stepped.act("exclude-prior", chest, prior_chest[0].StudyInstanceUID), chest) == ("none", "4A")
    assert [prior["choice"] for prior in stepped.shown(chest)["priors"]] == ["excluded"] * 2
    assert said(stepped.act("auto-prior", chest, PRIOR_DAY), chest) == ("rejected", "4A")
    with pytest.raises(NotAllowed, match="names 0 priors"):
        stepped.act("use-prior", chest, "2020-01-01")


def test_a_person_links_and_unlinks_another_id(stepped, pacs, chest, prior_chest):
    pacs.objects = changed(prior_chest, PatientID="OUTSIDE", IssuerOfPatientID="B")
    pacs.route(chest)
    assert said(stepped.run(), chest) == ("none", "4A")
    assert said(stepped.act("link", chest, "OUTSIDE", "B"), chest) == ("compared", "4B")
    assert stepped.shown(chest)["linked"] == [{"patient_id": "OUTSIDE", "issuer": "B"}]
    assert said(stepped.act("unlink", chest, "OUTSIDE", "B"), chest) == ("none", "4A")
    assert {result.PatientID for result in pacs.received} == {"PHANTOM"}
    timeline = stepped.shown(chest)["timeline"]
    assert [event["text"].split()[0] for event in timeline if event["actor"] == "tester"] == ["Linked", "Unlinked"]
    assert "OUTSIDE" not in str(timeline)


def test_a_person_chooses_a_series_dismisses_and_deletes(stepped, pacs, chest):
    pacs.route(chest + as_series(chest[::2], SliceThickness=5, SeriesNumber=7))
    assert stepped.run().findings(chest)["limitations"] == []
    assert "5.0 mm" in stepped.act("use-series", chest, "7").findings(chest)["limitations"][0]
    assert [series["number"] for series in stepped.shown(chest)["series"] if series["read"]] == ["7"]
    pacs.is_down = True
    assert stepped.act("use-series", chest, "auto").shown(chest)["delivery"] == "pending"
    stepped.act("dismiss", chest)
    pacs.is_down = False
    assert (stepped.wait().shown(chest)["state"], len(reports(pacs, chest))) == ("dismissed", 2)
    assert (stepped.act("reinstate", chest).shown(chest)["delivery"], len(reports(pacs, chest))) == ("sent", 3)
    stepped.act("delete", chest)
    root = stepped.site.spool.root
    assert [path for area in ("routed", "results", "history") for path in (root / area).iterdir()] == []


def test_a_purge_takes_the_priors_too(stepped, pacs, chest, prior_chest):
    pacs.objects = prior_chest
    pacs.route(chest)
    stepped.run()
    pacs.objects, pacs.is_down = [], True
    pacs.route(changed(chest, PatientSex="O"))  # the correction makes the node forget which priors it had
    stepped.run()
    actions.purge(stepped.site, "PHANTOM", None, "tester")
    holding = [
        path for path in stepped.site.spool.root.rglob("*") if path.is_file() and b"PHANTOM" in path.read_bytes()
    ]
    assert (holding, list((stepped.site.spool.root / "history").iterdir())) == ([], [])
