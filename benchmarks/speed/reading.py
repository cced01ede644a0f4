"""The reading page in Chromium, on a running node with Orthanc. The browser shares the machine's cores."""

import time

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.exams import Template
from benchmarks.speed.scans import USUAL, year_before
from benchmarks.speed.table import heading, row
from dicom_node.admin import users
from tests.support.console import PASSWORD
from tests.support.reading import ReadingPage
from tests.support.servers import Node, Orthanc, chromium, storescu, until
from tests.support.studies import load

_FIRST_LOOK_SECONDS = 3  # from the prior's appearing to the first scroll
_START_SECONDS = 3  # the reading page's process starts beside the worker
# A key for each animation frame, as a quick wheel gives. Only frames that show another slice count.
_SCROLL = """async (slices) => {
  const canvas = document.querySelector("canvas.current"), press = (key) =>
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  const shown = new Set(), start = performance.now();
  for (let at = 0; at < slices; at++) {
    press("ArrowDown");
    await new Promise(requestAnimationFrame);
    shown.add(canvas.viewport.slice.level);
  }
  return (1000 * (shown.size - 1)) / (performance.now() - start);
}"""


def reading(scans, folder, rounds):
    usual, prior, figures = Template(load(scans / USUAL)), year_before(scans / USUAL), {}
    with (
        Node(folder / "node") as node,
        Orthanc(folder / "orthanc", node.port) as orthanc,
        sync_playwright() as browsers,
    ):
        node.configure(orthanc.start().port, quiet=1)
        users.add(node.site, "anna", ["radiologist"], PASSWORD, "", "benchmark")
        node.start()
        reader = ReadingPage(chromium(browsers).new_page(viewport={"width": 1920, "height": 1080}))
        storescu(orthanc.port, prior.copy(0, folder / "outbox").folder, called="PACS").check_returncode()
        exam = usual.copy(0, folder / "outbox")
        storescu(node.port, exam.folder).check_returncode()
        until(lambda: orthanc.holds_report(exam.study_uid), 600)
        until(lambda: len(list(node.site.spool.root.glob("history/*"))) == 2)  # the worker has done
        for number in range(rounds):  # each after the first amends the report
            _log_in(node, reader, restart=number > 0)
            for name, value in _read(node, orthanc, reader, exam.study_uid, number):
                figures.setdefault(name, []).append(value)
        for path in node.site.spool.views.iterdir():
            path.unlink()
        _log_in(node, reader, restart=True)
        figures["first image, when it must be decoded again"] = [_launch(node, reader.page, exam.study_uid)]
    heading(f"Reading {len(usual.objects)} slices beside a prior, at 1920 x 1080")
    for name, values in figures.items():
        row(name, values, "frames/s" if name.startswith("scrolling") else "s")


def _log_in(node, reader, *, restart):
    """After a restart, the node holds nothing of the exam in memory."""
    if restart:
        node.kill()
        node.start()
        time.sleep(_START_SECONDS)
    reader.page.goto(f"http://127.0.0.1:{node.console_port}/worklist")
    reader.log_in("anna")


def _launch(node, page, study_uid):
    page.goto(f"http://127.0.0.1:{node.console_port}/open?study={study_uid}")
    page.wait_for_selector("canvas.current[aria-label]")
    return page.evaluate("performance.getEntriesByName('first image')[0].startTime") / 1000


def _read(node, orthanc, reader, study_uid, number):
    page = reader.page
    yield "first image, from the launch link", _launch(node, page, study_uid)
    reader.opened()
    yield "the prior beside it", page.evaluate("performance.now()") / 1000
    time.sleep(_FIRST_LOOK_SECONDS)
    scan = reader.pane().evaluate("(canvas) => canvas.viewport.view.scan.facts")
    first, stop = np.array(scan["lungs"])
    for name in ("scrolling, with the prior in step", "scrolling, with a 5 mm MIP too"):
        for _ in range(scan["shape"][0] // 10 + 1):
            page.keyboard.press("PageUp")
        yield name, page.evaluate(_SCROLL, scan["shape"][0] // 2)
        page.keyboard.press("m")
    page.get_by_label("MIP slab").select_option("0")

    place = (first + (stop - first) * (0.5 + 0.05 * (number % 5), 0.6 - 0.05 * (number // 5), 0.25)) @ scan[
        "steps"
    ] + scan["origin"]
    reader.scroll_to(place, scan["steps"][0][2])
    time.sleep(1)
    page.keyboard.press("a")
    start = time.perf_counter()
    draft = reader.saved(lambda: reader.drag(*np.add(place, [(-3, 0, 0), (3, 0, 0)])))
    yield "an added nodule, outlined and compared", time.perf_counter() - start
    assert sum(one["added"] and bool(one["history"]) for one in draft["findings"]) == number + 1

    before, start = node.log().count("PACS: sent"), time.perf_counter()
    reader.sign()
    until(lambda: node.log().count("PACS: sent") > before)
    yield "signing to the SR in Orthanc", time.perf_counter() - start
    assert [one.VerificationFlag for one in orthanc.results(study_uid, "SR")].count("VERIFIED") == number + 1
