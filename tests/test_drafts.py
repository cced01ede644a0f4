"""Drafts and the images behind the reading page, through the routes that its script uses."""

import multiprocessing

import numpy as np
import pytest

from dicom_node.admin import actions, exams, users
from dicom_node.workflow.measurer_process import in_own_process
from storage import backup, drafts, studies, users as stored_users, views
from storage.errors import NotAllowed
from tests.support.console import PASSWORD, a_vessel
from tests.support.servers import until
from tests.support.studies import as_study, changed, impression, items, reports
from tests.test_signing import EVERYTHING, anna, assert_valid, largest  # noqa: F401
from tests.test_storage import arrive, open_site, postgres, site  # noqa: F401


class Page:
    def __init__(self, radiologist, images, headers=None):
        self.radiologist, self.headers = radiologist, headers or radiologist.headers
        self.path = f"/api/viewer/{radiologist.node.study(images).id}"
        self.open()

    def get(self, path):
        return self.radiologist.client.get(self.path + path, headers=self.headers)

    def open(self):
        self.sheet = self.get("").json
        return self.sheet

    def post(self, path, **fields):
        body = {"version": self.sheet["version"], **fields}
        answer = self.radiologist.client.post(self.path + path, json=body, headers=self.headers)
        self.sheet = answer.json if "version" in answer.json else self.sheet
        return answer

    def do(self, deed, **fields):
        answer = self.post("/change", change={"do": deed, **fields})
        assert answer.status_code == 200, answer.json
        return self.sheet

    def refusal(self, deed, **fields):
        answer = self.post("/change", change={"do": deed, **fields})
        assert answer.status_code == 400
        return answer.json["error"]

    def key(self, side):
        return largest(self.sheet, side, "findings")["key"]

    def finding(self, key):
        return next(one for one in self.sheet["findings"] if one["key"] == key)


@pytest.fixture
def doctor(anna):  # noqa: F811
    return anna


def colleague(site):  # noqa: F811
    users.add(site, "ben", ["radiologist"], PASSWORD, "", "tester")
    return {"Authorization": f"Bearer {users.new_token(site, 'ben', 'tester')}"}


def test_two_readers_and_a_late_prior_lose_no_work(doctor, pacs, chest, prior_chest, tmp_path):
    node = doctor.configure(pacs=doctor.node.site.settings.pacs.model_copy(update={"results": EVERYTHING}))
    pacs.route(chest)
    node.run()
    hers, other_tab, his = Page(doctor, chest), Page(doctor, chest), Page(doctor, chest, colleague(node.site))
    right, left = hers.key("right"), hers.key("left")
    assert "middle" in hers.refusal("describe", key=left, site=["left", "middle"])
    assert "no larger" in hers.refusal("measure", key=left, what="solid_core_mm", size=40.0)
    assert "listed already" in hers.refusal("add", at=hers.finding(right)["center_mm"])
    assert "outside" in hers.refusal("add", at=[0.0, 0.0, 999.0])
    assert "nothing to outline" in hers.refusal("add", at=[-165.0, -165.0, 0.0])
    assert "outside the lungs" in hers.refusal("add", at=[-165.0, -165.0, 0.0], diameter_mm=8.0)
    assert "finds it in the right" in hers.do("describe", key=right, site=["left", "upper"])["notices"][0]
    assert hers.do("restore", key=right)["notices"] == []
    other_tab.open()
    assert hers.do("describe", key=right, spiculated=True)["category"] == "4X"
    assert other_tab.post("/sign").status_code == 409
    his.do("describe", key=right, site=["right", "middle"])
    his.do("add", at=a_vessel(chest), diameter_mm=7.0)
    for at in range(7):
        his.do("add S", kind="other", description=f"{at} " + "Wide words " * 8)
    assert "radiologist" in his.do("emphysema", confirmed=True)["notices"][0]
    assert "Your reason" in str(his.do("override", category="3", reason="Your reason")["impression"])

    assert hers.post("/sign").json == {"next": "/worklist"}
    assert (his.post("/sign").status_code, his.open()["category"], his.sheet["override"]) == (409, "4X", None)
    assert all(words in str(his.sheet["notices"]) for words in ("carried over", "Müller", "Your reason"))
    assert "your draft" in doctor.client.get("/worklist", headers=his.headers).text
    assert doctor.worklist() == []
    node.run().delete_images()
    assert node.study(chest).has_images
    backup.back_up(node.database, node.site.spool, tmp_path / "backup")
    restored = open_site(tmp_path / "restored")
    backup.restore(restored.database, restored.spool, tmp_path / "backup")
    assert list(drafts.of_exam(restored.database, studies.get(restored.database, 1))) == ["ben"]

    pacs.objects = list(prior_chest)
    node.wait()
    before = len(pacs.received)
    assert "pair or unpair it" in str(his.open()["notices"])
    for at in ([-160.0, -160.0, 0.0], a_vessel(prior_chest)):
        pair = {"key": his.key("right"), "day": his.sheet["prior_days"][0], "at": at, "diameter_mm": 6.0}
        assert "not in the right lung" in his.refusal("pair", **pair)
    his.post("/sign").close()
    until(lambda: node.study(chest).reports[-1].files_due_at is None, 60)  # with no worker
    signed = node.run().findings(chest)
    first = signed["nodules"][0]
    assert (first["spiculated"], first["lobe"], first["change"]) == (True, "middle", "growing")
    assert (sum(one["added"] for one in signed["nodules"]), len(signed["s_findings"])) == (1, 7)
    assert signed["emphysema_confirmed"] and "confirmed by a radiologist" in signed["brock_assumptions"]
    report = reports(pacs)[-1]
    assert len(impression(report).split()) <= 120 and len(list(items(report, "Added by a radiologist"))) == 1
    assert_valid(pacs.received[before:], tmp_path)
    assert (his.open()["is_changed"], his.post("/sign").status_code) == (False, 400)
    assert node.act("reanalyse", chest).shown(chest)["review"] == "signed"


def test_an_amendment_is_declined_once_unless_the_study_itself_has_changed(doctor, pacs, chest, prior_chest):
    pacs.route(chest)
    node = doctor.node.run()
    page = Page(doctor, chest)
    assert (page.post("/decline").status_code, page.post("/sign", only_if_negative=True).status_code) == (409, 409)
    page.do("add", at=a_vessel(chest), diameter_mm=5.0)
    page.post("/sign")
    pacs.objects = list(prior_chest)
    node.run().wait()
    assert [len(one["history"]) for one in page.open()["findings"] if one["added"]] == [1]
    assert (page.finding(page.key("right"))["lung_rads"], page.post("/decline").status_code) == ("4B", 200)
    shown = node.act("reanalyse", chest).shown(chest)
    assert (shown["review"], shown["lung_rads"], len(reports(pacs))) == ("signed", "4A", 2)

    page.open(), page.do("describe", key=page.key("right"), proven_benign=True)
    pacs.route(copy := as_study(chest))
    node.run()
    page = Page(doctor, copy)
    assert page.finding(page.key("right"))["proven_benign"] and any(one["added"] for one in page.sheet["findings"])
    assert "signed anew" in page.post("/decline").json["error"]
    assert page.post("/discard").json["is_changed"] is False


def test_slices_are_the_voxels_and_go_with_the_images(doctor, pacs, chest, clear_chest, monkeypatch):
    pacs.route(chest)
    node = doctor.node.run()
    page, folder = Page(doctor, chest), node.site.spool.views
    assert len(list(folder.glob("*.hu"))) == 1  # before anybody has asked
    scan, hu = page.get("/scan").json, np.stack([image.pixel_array for image in chest]).astype(int) - 1024
    assert scan["images"] == [image.InstanceNumber for image in chest]

    def slices(where, name=scan["name"]):
        return doctor.get(f"/api/viewer/slices/{name}/{where}")

    for where, expected in (("0/7-8,6-7", hu[[7, 6]]), ("1/90-95", hu[:, 90:95].max(1)), ("2/0-1", hu[:, :, 0])):
        assert np.array_equal(np.frombuffer(slices(where).data, "<i2"), expected.ravel())
    assert {slices(where).status_code for where in ("0/112-113", "0/5-5", "3/0-1", "0/1-2,x", "1/0-250")} == {404}
    assert slices("0/0-1", "node.sqlite").status_code == 404

    node.delete_images()
    assert (list(folder.iterdir()), slices("0/7-8").status_code) == ([], 404)
    kept = page.get("/scan").json
    assert kept["is_kept"] and slices("0/7-8", kept["name"]).status_code == 200
    monkeypatch.setattr(views, "MOST_BYTES", 1.5 * hu.size * 2)
    pacs.route(others := changed(as_study(clear_chest), PatientID="OTHER"))
    node.run()
    assert [path.name.partition(".")[0] for path in folder.glob("*.hu")] == [node.study(others).key]
    Page(doctor, others).do("emphysema", confirmed=False)
    actions.purge(node.site, "OTHER", None, "tester")
    assert list(folder.iterdir()) == []

    node.site.spool.history(node.study(chest).key).unlink()
    assert "have been deleted" in page.get("/scan").json["error"]
    assert page.post("/sign").status_code == 200


def test_the_measuring_process_is_started_again_when_it_has_died(node):
    measurer, others = in_own_process(node.configure(1).settings), set(multiprocessing.active_children())
    for _ in range(2):
        with pytest.raises(NotAllowed, match="Exam 1 has no result"):
            measurer.scan(1)
        (process,) = set(multiprocessing.active_children()) - others
        process.kill()
        process.join()


def test_a_draft_replaces_only_the_one_that_was_read_and_goes_with_its_exam(site):  # noqa: F811
    users.add(site, "ben", ["radiologist"], PASSWORD, "", "tester")
    arrive(site)
    study, ben = studies.get(site.database, 1), stored_users.named(site.database, "ben")
    drafts.save(site.database, 1, ben, "first", replaces=None, actor="ben")
    with pytest.raises(NotAllowed, match="another window"):
        drafts.save(site.database, 1, ben, "second", replaces=None, actor="ben")
    assert drafts.of_exam(site.database, study) == {"ben": "first"}
    assert [one["draft"] for one in exams.worklist(site, 9, ben.id)] == ["your"]
    actions.act(site, "delete", 1, "tester")
    assert drafts.of_exam(site.database, study) == {}
