"""The reading page in Chromium: from Orthanc's routing to the signed SR, and on to next year's exam."""

import re
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from dicom_node.admin import users
from tests.support.console import PASSWORD, a_vessel
from tests.support.provider import Provider
from tests.support.reading import ReadingPage
from tests.support.servers import Node, Orthanc, chromium, until
from tests.support.studies import as_study, changed, coded, impression, items, turned
from tests.test_signing import assert_valid, largest

MARKUP = "<img src=x onerror=alert(1)>"
MARKS = {"PatientName": f"{MARKUP}^<b>Mä", "StudyDescription": "<i>Chest", "AccessionNumber": "<u>1"}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    with Node(folder / "node") as node, Orthanc(folder / "orthanc", node.port) as orthanc:
        url = f"http://127.0.0.1:{node.console_port}"
        with Provider(folder / "oidc", url) as provider, sync_playwright() as playwright:
            node.configure(orthanc.start().port, provider.start().section()).start(env={"no_proxy": "127.0.0.1"})
            users.add(node.site, "anna", ["radiologist"], PASSWORD, "Müller^Anna", "tester")
            yield node, orthanc, provider, chromium(playwright), url


@pytest.fixture
def reader(clinic):
    """Any script error, breach of the policy, or request to another host fails the test."""
    *_, browser, _ = clinic
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
    yield ReadingPage(page)
    page.close()
    assert faults == []


def test_from_routing_to_the_signed_report_and_on_to_next_year(clinic, reader, chest, prior_chest, tmp_path):
    node, orthanc, provider, _, url = clinic
    page, first, second = reader.page, changed(prior_chest, **MARKS), changed(chest, **MARKS)
    orthanc.route(orthanc.upload(first))
    node.finished(first)
    provider.knows("7", ["chest"], preferred_username="ben", family_name="<s>Okafor", given_name="Ben")
    page.goto(f"{url}/open?accession=<u>1")
    page.get_by_role("link", name="Use single sign-on").click()
    page.get_by_label("Account").fill("7")
    page.get_by_role("button", name="Go on").click()
    reader.opened()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP} <b>Mä")
    page.keyboard.press("n")
    expect(reader.message).to_contain_text("Nothing was signed")

    page.get_by_label("Long axis in mm").fill("5,9")
    reader.saved(lambda: page.keyboard.press("Enter"))
    page.get_by_label("Short axis in mm").fill("5.5")
    reader.saved(lambda: page.keyboard.press("Enter"))
    expect(page.locator("#impression")).to_contain_text("5.7 mm solid, right upper lobe")
    expect(page.locator("#headline")).to_have_text("Lung-RADS 2: Benign")
    page.get_by_role("button", name=re.compile("LLL")).click()
    reader.saved(lambda: page.keyboard.press("x"))
    expect(page.locator("#impression")).not_to_contain_text("left lower")
    reader.saved(lambda: page.keyboard.press("Control+z"))
    expect(page.locator("#finding-name")).not_to_contain_text("Rejected")
    reader.saved(lambda: page.keyboard.press("x"))

    reader.scroll_to(vessel := np.array(a_vessel(first)), 2.5)
    page.keyboard.press("a")
    draft = reader.saved(lambda: reader.drag(*np.add(vessel, [(-3, 0, 0), (3, 0, 0)])))
    (added,) = [one for one in draft["findings"] if one["added"]]
    assert np.linalg.norm(added["center_mm"] - vessel) < 4
    until(lambda: abs(reader.shown() - added["long_axis_ends"][0][2]) < 0.1, 30)
    page.keyboard.press("d")
    loop = np.add(added["center_mm"], [(-5, -5, 0), (5, -5, 0), (5, 5, 0), (-5, 5, 0)])
    (added,) = [one for one in reader.saved(lambda: reader.drag(*loop))["findings"] if one["added"]]
    assert added["long_axis_mm"] > 11
    page.get_by_label("Kind of S finding").select_option("other")
    page.get_by_label("S finding", exact=True).fill(MARKUP)
    reader.saved(lambda: page.keyboard.press("Enter"))
    page.get_by_label("Category").select_option("3")
    page.get_by_label("Reason").fill("</p><b>A scar")
    reader.saved(lambda: page.keyboard.press("Enter"))

    node.kill()
    node.start(env={"no_proxy": "127.0.0.1"})
    page.reload()
    page.get_by_role("link", name="Use single sign-on").click()  # the provider still knows the browser
    reader.opened()
    expect(page.locator("#headline")).to_have_text("Lung-RADS 3S: Probably benign")
    expect(page.locator("#impression")).to_contain_text(MARKUP)
    assert page.locator("img, b, i, u, s").count() == 0
    page.screenshot(path=tmp_path / "draft.png")
    reader.sign()
    expect(reader.message).to_contain_text("signed as revision 2")
    node.finished(first, revision=2)
    signed = [one for one in orthanc.results(first[0].StudyInstanceUID) if "(signed)" in one.SeriesDescription]
    assert_valid(signed, tmp_path)
    report, outlines = (next(one for one in signed if one.Modality == kind) for kind in ("SR", "SEG"))
    assert (report.VerificationFlag, coded(report, "Lung-RADS assessment")) == ("VERIFIED", "Lung-RADS 3")
    assert MARKUP in impression(report) and "5.7 mm" in impression(report)
    assert [one.SegmentAlgorithmType for one in outlines.SegmentSequence] == ["SEMIAUTOMATIC", "AUTOMATIC"]
    assert outlines.SegmentSequence[0].TrackingUID == added["tracking_uid"]
    assert float(next(items(report, "Volume")).MeasuredValueSequence[0].NumericValue) == added["volume_mm3"]

    orthanc.route(orthanc.upload(second))
    today = node.findings(second)
    then = {one["tracking_uid"]: one["prior_mean_diameter_mm"] for one in today["nodules"]}
    assert (then.pop(added["tracking_uid"]), list(then.values())) == (added["mean_diameter_mm"], [5.7])
    assert [one["lobe"] for one in today["rejected"]] == ["lower"]
    page.goto(f"{url}/worklist")
    assert page.locator("img, b, i, u, s").count() == 0
    page.get_by_role("link", name="Read exam 2").click()
    reader.opened()
    page.get_by_role("button", name=re.compile("RUL")).click()
    expect(page.get_by_role("img", name=re.compile("Size in mm. 2025-03-04: 5.7, 2026-03-10: 1"))).to_be_visible()
    reader.scroll_to((0, 0, -10), 2.5)
    until(lambda: abs(reader.shown("prior") - (0.96 * reader.shown() + 7)) < 3, 30)  # as the phantom's prior lies
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowLeft")
    reader.saved(page.get_by_role("button", name="Unpair").click)
    expect(page.locator("#resolved")).to_contain_text("Resolved since the prior: 5.7 mm")
    page.get_by_role("button", name="Pair", exact=True).click()
    was = (grown := largest(today, "right"))["prior_center_mm"]
    until(lambda: abs(reader.shown("prior") - was[2]) < 3, 30)
    draft = reader.saved(lambda: reader.drag(was, kind="prior"))
    assert (draft["resolved"], largest(draft, "right", "findings")["tracking_uid"]) == ("", grown["tracking_uid"])
    page.screenshot(path=tmp_path / "next-year.png")
    assert "torch" not in Path(f"/proc/{node.process.pid}/maps").read_text()


def test_one_key_signs_a_negative_screen_that_was_seen_and_opens_the_next(clinic, reader, clear_chest):
    node, orthanc, _, _, url = clinic
    prone = changed(as_study(turned(clear_chest, 2)), PatientID="PRONE", StudyDate="20260311")
    limited = changed(as_study(clear_chest[:75]), PatientID="CUT")
    for images in (limited, prone):
        orthanc.route(orthanc.upload(images))
        exam = node.finished(images).id
    page = reader.page
    page.goto(f"{url}/exams/{exam}/read")
    reader.log_in("anna")
    reader.opened()
    for place, sides in enumerate(("A, L, P, R", "H, L, F, R", "H, P, F, A")):
        expect(reader.pane(place=place)).to_have_attribute("aria-label", re.compile(f"top: {sides}"))
    spine, front = (reader.pane().evaluate("(one, at) => one.viewport.huAt(at)", [0, y, 0]) for y in (62, -105))
    assert spine > 200 > front and reader.spot((0, 62, 0))[1] > reader.spot((0, -105, 0))[1]
    tilted = {"shape": [9, 9, 9], "origin": [0, 0, 0], "steps": [[0, 0, 2], [0, 0.94, -0.34], [1, 0, 0]]}
    sides = """async (lattice) => {
      const { Grid, letters } = await import("/static/geometry.js");
      return [0, 1, 2].map((axis) => Object.values(new Grid(lattice).screen(axis)).map(letters));
    }"""
    assert page.evaluate(sides, tilted) == [["PF", "L"], ["F", "L"], ["F", "P"]]

    page.keyboard.press("n")
    expect(reader.message).to_contain_text("Nothing was signed. You have seen")
    page.keyboard.down("Shift")
    reader.drag((0, 0, 0), (-170, 0, 0))
    page.keyboard.up("Shift")
    until(lambda: not reader.pane().evaluate("(one) => one.viewport.showsWholeLungs"), 30)  # so no slice counts as seen
    page.keyboard.press("0")
    page.keyboard.press("Space")
    expect(page.locator("#negative")).to_be_visible()
    until(lambda: page.keyboard.press("n") or not page.url.endswith(f"/{exam}/read"), 60)
    reader.opened()
    assert node.findings(prone, revision=2)["signature"]["user"] == "anna"
    page.goto(f"{url}/exams/{exam - 1}/read")
    reader.opened().page.keyboard.press("n")
    expect(reader.message).to_have_text("Nothing was signed. It is limited.")

    page.context.clear_cookies()
    page.get_by_label("Emphysema").select_option("true")
    reader.log_in("anna")
    expect(reader.message).to_contain_text("your last step was not carried out")
