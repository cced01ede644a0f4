"""Reading and signing, through the API, from routing to the signed objects and on to next year."""

import json
import re
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import highdicom as hd
import pytest
from PIL import Image
from pypdf import PdfReader

from dicom_node.admin import actions, exams
from dicom_node.errors import UserError
from dicom_node.settings import Review
from storage import leases, signatures
from storage.errors import NotAllowed
from storage.tables.people import Role
from tests.support import needs
from tests.support.console import console, quick_hashes, staff
from tests.support.servers import run
from tests.support.stepped import SteppedNode
from tests.support.studies import as_study, changed, coded, impression, items, rejection_note, reports

EVERYTHING = ("summary", "sr", "seg", "gsps", "pdf")


class Radiologist:
    def __init__(self, stepped):
        self.node, self.headers = stepped, staff(stepped.site)[Role.RADIOLOGIST]
        self.configure()

    def configure(self, **sections):
        """As after a restart with those settings."""
        site = self.node.site
        self.node = SteppedNode(replace(site, settings=site.settings.model_copy(update=sections)), self.node.pipeline)
        self.client = console(self.node.site, self.node.pipeline).test_client()
        return self.node

    def get(self, path):
        return self.client.get(path, headers=self.headers)

    def read(self, images):
        return self.get(f"/api/exams/{self.node.study(images).id}").json

    def post(self, images, **body):
        return self.client.post(f"/api/exams/{self.node.study(images).id}/sign", json=body, headers=self.headers)

    def sign(self, images, **body):
        answer = self.post(images, revision=self.read(images)["revision"], **body)
        assert answer.status_code == 200, answer.json
        return answer.json["findings"]

    def worklist(self):
        return [int(number) for number in re.findall(r'href="/exams/(\d+)/read"', self.get("/worklist").text)]


@pytest.fixture
def anna(stepped, monkeypatch):
    quick_hashes(monkeypatch)
    return Radiologist(stepped)


def largest(findings, side, *tiers):
    """The phantom has one lesion on each side."""
    found = [one for tier in tiers or ("nodules", "doubtful") for one in findings[tier] if one["side"] == side]
    return max(found, key=lambda one: one["volume_mm3"])


def uid(findings, side, *tiers):
    return largest(findings, side, *tiers)["tracking_uid"]


def flags(pacs, images):
    return [report.VerificationFlag for report in reports(pacs, images)]


def assert_valid(results, tmp_path):
    for result in results:
        result.save_as(tmp_path / "one.dcm", enforce_file_format=True)
        verdict = run(needs.program("dciodvfy"), tmp_path / "one.dcm").stderr
        assert not [line for line in verdict.splitlines() if line.startswith("Error")], result.Modality
        assert "(signed)" in result.SeriesDescription
        assert b"unverified" not in (content := (tmp_path / "one.dcm").read_bytes()) and b"not verified" not in content


def test_a_signature_survives_a_crash_and_files_objects_that_agree(anna, pacs, chest, tmp_path):
    node = anna.configure(pacs=anna.node.site.settings.pacs.model_copy(update={"results": EVERYTHING}))
    pacs.route(chest)
    stored = Path(node.run().shown(chest)["results"], "findings.json").read_text()
    seen, before = anna.read(chest), len(pacs.received)
    assert seen == {"revision": 1, "findings": json.loads(stored)}
    right, left = (uid(seen["findings"], side) for side in ("right", "left"))
    for mistake in ({"reject": ["1.2"]}, {"reject": right}, {"rejected": [right]}, {"category": "2"}, {"reason": "x"}):
        assert anna.post(chest, revision=1, **mistake).status_code == 400
    assert [anna.post(chest, revision=one).status_code for one in (0, 2, True, None)] == [409, 409, 400, 400]
    assert anna.get("/api/exams/99").status_code == 404

    signed = anna.sign(chest, reject=[right], accept=[left])
    assert anna.post(chest, revision=1, reject=[]).status_code == 409
    assert anna.read(chest) == {"revision": 2, "findings": signed}
    shown = node.shown(chest)
    assert (shown["state"], shown["lung_rads"]) == ("reported", largest(signed, "left")["lung_rads"])
    assert shown["lung_rads"] != seen["findings"]["lung_rads"]
    assert leases.waiting(node.database, 1)
    signatures.claim(node.database)  # by a worker that then dies
    node.delete_images()
    assert (node.send(), node.study(chest).has_images) == (False, True)
    leases.resume(node.database, alone=True)
    node.run()

    first, report = reports(pacs)
    assert (report.VerificationFlag, report.PreliminaryFlag, report.CompletionFlag) == ("VERIFIED", "FINAL", "COMPLETE")
    assert report.VerifyingObserverSequence[0].VerifyingObserverName == "Müller^Anna"
    (predecessor,) = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert predecessor.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert coded(report, "Lung-RADS assessment") == f"Lung-RADS {shown['lung_rads']}"
    results = {result.Modality: result for result in pacs.received[before:]}
    kept = [one["tracking_uid"] for one in signed["nodules"]]
    assert right not in kept
    assert [segment.TrackingUID for segment in results["SEG"].SegmentSequence] == kept
    groups = hd.sr.ComprehensiveSR.from_dataset(report).content.get_volumetric_roi_measurement_groups()
    assert [group.tracking_uid for group in groups] == kept
    assert results["OT"].InstanceNumber == 1 + len(kept) + len(signed["doubtful"])
    assert "Signed by Müller, Anna" in PdfReader(BytesIO(results["DOC"].EncapsulatedDocument)).pages[0].extract_text()
    assert_valid(pacs.received[before:], tmp_path)

    node.act("reanalyse", chest)
    assert (len(reports(pacs)), anna.read(chest)["revision"], node.shown(chest)["review"]) == (2, 2, "signed")
    assert anna.sign(chest, accept=[right])["lung_rads"] == seen["findings"]["lung_rads"]


def test_next_year_a_rejected_finding_is_back_only_if_it_has_grown(anna, pacs, chest, prior_chest):
    pacs.route(prior_chest)
    node = anna.node.run()
    found = anna.read(prior_chest)["findings"]
    grows, stable = (uid(found, side) for side in ("right", "left"))
    anna.sign(prior_chest, reject=[grows, stable])
    pacs.route(chest)
    today = node.run().findings(chest)
    assert (uid(today, "right", "nodules"), largest(today, "right")["change"]) == (grows, "growing")
    assert ([one["tracking_uid"] for one in today["rejected"]], today["resolved"]) == ([stable], [])

    anna.sign(prior_chest, accept=[stable], category="4X", reason="It looks spiculated.")
    today = node.run().findings(chest)
    assert largest(today, "left", "nodules")["history"][0]["verdict"] == "confirmed"
    assert (today["lung_rads"], today["rejected"]) == ("4X", [])


def test_confirmed_emphysema_counts_for_brock_next_year_until_it_is_taken_back(anna, pacs, chest, prior_chest):
    def sign_prior(confirmed):
        path = f"/api/viewer/{node.study(prior_chest).id}"
        for step, fields in (("change", {"change": {"do": "emphysema", "confirmed": confirmed}}), ("sign", {})):
            body = {"version": anna.get(path).json["version"], **fields}
            assert anna.client.post(f"{path}/{step}", json=body, headers=anna.headers).status_code == 200

    pacs.route(prior_chest)
    node = anna.node.run()
    sign_prior(True)
    pacs.route(chest)
    confirmed = node.run().findings(chest)
    sign_prior(False)
    denied = node.run().findings(chest)
    assert (confirmed["emphysema_confirmed"], denied["emphysema_confirmed"]) == (True, False)
    assert confirmed["nodules"][0]["brock"] > denied["nodules"][0]["brock"]


def test_a_late_prior_asks_for_an_amendment_and_replaces_nothing(anna, pacs, chest, prior_chest):
    pacs.route(chest)
    node = anna.node.run()
    left = uid(anna.read(chest)["findings"], "left")
    anna.sign(chest, reject=[left], category="3", reason="Probably a scar.")
    exam = node.run().study(chest).id
    assert anna.worklist() == []
    pacs.objects = list(prior_chest)
    node.wait().delete_images()
    shown, proposed = node.shown(chest), anna.read(chest)
    assert (shown["state"], shown["lung_rads"], shown["review"], shown["has_images"]) == (
        "reported",
        "3",
        "amendment",
        True,
    )
    assert [one["id"] for one in exams.search(node.site, state="attention")] == anna.worklist() == [exam]
    assert (proposed["findings"]["lung_rads"], proposed["findings"]["signature"]) == ("4B", None)
    assert [one["side"] for one in proposed["findings"]["rejected"]] == ["left"]
    assert all(words in anna.get(f"/api/viewer/{exam}").text for words in ("Lung-RADS 3", "Lung-RADS 4B", "proposed"))
    assert anna.post(chest, revision=2).status_code == 409
    node.act("resend", chest)
    assert len({report.SOPInstanceUID for report in reports(pacs)}) == 2

    node.act("exclude-prior", chest, prior_chest[0].StudyInstanceUID)
    assert (anna.read(chest)["revision"], anna.worklist(), anna.post(chest, revision=3).status_code) == (2, [], 409)
    node.act("auto-prior", chest, prior_chest[0].StudyInstanceUID)
    anna.sign(chest)
    assert (node.run().shown(chest)["lung_rads"], anna.worklist()) == ("4B", [])
    amended = reports(pacs)[-1]
    assert (amended.VerificationFlag, "amends the signed report" in impression(amended)) == ("VERIFIED", True)
    assert len(amended.PredecessorDocumentsSequence[0].ReferencedSeriesSequence) == 2


def test_corrections_of_a_signed_exam(anna, pacs, clear_chest):
    pacs.route(clear_chest)
    node = anna.node.run()
    anna.sign(clear_chest, category="3", reason="A nodule in the trachea.")
    node.run()
    anna.configure(analysis=(rules := node.site.settings.analysis).model_copy(update={"never": ".*"}))
    shown = anna.node.act("reanalyse", clear_chest).shown(clear_chest)
    assert (shown["state"], shown["lung_rads"], shown["reason"][:24]) == ("reported", "3", "The signed report stands")

    pacs.route(renumbered := as_study(clear_chest))
    shown = anna.configure(analysis=rules).run().shown(renumbered)
    assert (shown["lung_rads"], shown["review"], flags(pacs, renumbered)) == ("3", "amendment", [])
    assert anna.sign(renumbered)["lung_rads"] == "3"

    pacs.route(theirs := changed(renumbered, PatientID="OTHER"))
    node.run()
    assert [node.shown(one)["state"] for one in (clear_chest, renumbered)] == ["withdrawn"] * 2
    assert (anna.read(renumbered).keys(), anna.post(renumbered, revision=2).status_code) == ({"error"}, 409)
    assert (node.shown(theirs)["review"], reports(pacs)[-1].VerificationFlag) == ("unsigned", "UNVERIFIED")

    anna.sign(theirs)
    pacs.route([rejection_note(theirs[:1], "113001")])
    assert node.run().study(theirs).is_signed
    pacs.route([rejection_note(theirs[1:-1], "113038")])
    shown = node.run().shown(theirs)
    assert (shown["lung_rads"], shown["review"], shown["signed"]) == (None, "unsigned", None)


def test_only_signed_results_leave_and_a_shadow_exam_waits_for_its_release(anna, pacs, chest, clear_chest, tmp_path):
    live, others = anna.node.site.settings.node, changed(as_study(clear_chest), PatientID="OTHER")
    pacs.route(others)
    node = anna.configure(node=live.model_copy(update={"shadow": True}), review=Review(send_preliminary=False)).run()
    anna.sign(others)
    with pytest.raises(UserError, match="shadow"):
        node.act("resend", others)
    pacs.route(chest)
    node = anna.configure(node=live).run()
    node.delete_images()
    assert (pacs.received, node.shown(chest)["delivery"], node.shown(chest)["has_images"]) == (
        [],
        "not until signed",
        True,
    )
    with pytest.raises(NotAllowed, match="only signed"):
        node.act("resend", chest)
    assert "Release" in anna.get(f"/exams/{node.study(others).id}").text
    node.act("resend", others)
    assert flags(pacs, others) == ["VERIFIED"]

    anna.sign(chest)
    node.site.spool.delete_images("routed", key := node.study(chest).key, float("inf"))
    node.site.spool.history(key).unlink()
    before = len(pacs.received)
    node.run()
    (report,) = reports(pacs, chest)
    assert (report.VerificationFlag, report.PatientID) == ("VERIFIED", chest[0].PatientID)
    assert "Nodule 1" in impression(report)
    assert_valid(pacs.received[before:], tmp_path)


def test_the_worklist_and_the_link(anna, pacs, chest, clear_chest):
    negative = changed(as_study(clear_chest), PatientID="OTHER", AccessionNumber="A/1 ü")
    refused = changed(as_study(chest[::3]), PatientID="THIRD", AccessionNumber="A/1 ü")
    for images in (negative, refused, chest):
        pacs.route(images)
        node = anna.node.run()
    assert anna.worklist() == [3, 2, 1]
    assert anna.post(refused, revision=1).status_code == 409
    assert anna.get("/open?accession=A/1 ü&patient=OTHER").location == "/exams/1/read"
    assert "Several exams" in anna.get("/open?accession=A/1 ü").text
    assert [anna.get(f"/open?{query}").status_code for query in ("accession=A", "accession=", "patient=OTHER")] == [
        404,
        400,
        400,
    ]

    browser = anna.client
    browser.get(link := f"/open?study={chest[0].StudyInstanceUID}")
    assert browser.log_in(Role.RADIOLOGIST).location == link
    assert browser.get(link).location == "/exams/3/read"
    assert browser.get("/exams/2/read").location == "/exams/2"  # it was refused, so there is nothing to read
    assert browser.post("/api/exams/3/sign", json={"revision": 1}).status_code == 400  # from another site
    anna.sign(chest, category="4X", reason=(reason := '"><b>Mrs Marked'))
    node.run()
    assert "<b>" not in browser.get("/exams/3").text
    assert Image.open(BytesIO(browser.get("/exams/3/summary.png").data)).size == (1440, 1080)
    assert (node.run().shown(chest)["lung_rads"], anna.worklist(), flags(pacs, chest)[1:]) == (
        "4X",
        [2, 1],
        ["VERIFIED"],
    )
    assert next(items(reports(pacs)[-1], "Radiologist's reason for overriding the category")).TextValue == reason
    assert "Marked" not in str(exams.audit_trail(node.site, 999))
    actions.purge(node.site, chest[0].PatientID, None, "tester")
    assert anna.get("/api/exams/3").status_code == 404
