"""What needs attention, how it ends, and what the pages make of an exam's state."""

import re
from types import SimpleNamespace

import pytest
from sqlalchemy import update

from dicom_node.admin import actions, doctor, exams, notices
from storage import attention, deliveries, history, studies
from storage.errors import NotAllowed
from storage.lifecycle import DeliveryEvent
from storage.tables.exams import Study
from tests.support.console import console, quick_hashes, staff
from tests.test_storage import arrive, deliver_all, postgres, report, site  # noqa: F401


def listed(site):  # noqa: F811
    found = [exam["id"] for exam in exams.search(site, state="attention")]
    assert attention.count(site.database) == len(found)
    return found


def close(site, exam):  # noqa: F811
    return actions.act(site, "close", exam, "tester")


def test_a_withdrawn_result_stays_until_it_is_closed(site):  # noqa: F811
    wrong = arrive(site, patient="WRONG")
    report(site)
    deliver_all(site)
    with pytest.raises(NotAllowed, match="nothing to close"):
        close(site, wrong)
    right = arrive(site, patient="RIGHT")
    report(site)
    deliver_all(site)
    arrive(site, patient="WRONG")
    assert listed(site) == [wrong]
    assert "no longer needs" in close(site, wrong)
    assert (listed(site), exams.details(site, wrong)["state"]) == ([], "withdrawn")
    actions.act(site, "reinstate", wrong, "tester")
    assert listed(site) == [right]


def test_what_goes_wrong_after_a_closing_opens_the_exam_again(site):  # noqa: F811
    exam = arrive(site)
    report(site)
    deliveries.try_later(site.database, away := deliveries.claim(site.database, "PACS"), "It is away.")
    with pytest.raises(NotAllowed, match="being tried"):
        close(site, exam)
    deliveries.finish(site.database, deliveries.claim(site.database, "OTHER"), DeliveryEvent.GIVEN_UP, "It refuses.")
    assert ("stays under" in close(site, exam), listed(site)) == (True, [exam])
    deliveries.finish(site.database, away, DeliveryEvent.GIVEN_UP, "It is away.")
    assert listed(site) == [exam]
    close(site, exam)
    assert listed(site) == []
    with site.database.writing() as session:
        (study := session.get(Study, exam)).pruned = True
        history.assess_again(session, [study])
    assert (listed(site), "history has changed" in studies.get(site.database, exam).reason) == ([exam], True)


@pytest.fixture
def page(node, monkeypatch):
    def opened(path):
        return client.get(path, headers=admin).text

    quick_hashes(monkeypatch)
    admin = staff(node.configure(1, node="min_free_mb = 100\nwarn_free_mb = 200").site)["admin"]
    client = console(node.site).test_client()
    return opened


@pytest.mark.parametrize(
    ("changes", "worn"),
    [
        ({}, ("good", "reported")),
        ({"category": "0"}, ("incomplete", "incomplete")),
        ({"category": None, "series_uid": None}, ("refused", "refused")),
        ({"provisional": True}, ("reported", "reported")),
        (None, ("held back", "held back")),
    ],
)
def test_only_a_whole_and_delivered_result_is_green(changes, worn, node, page):
    arrive(node.site, backfill=changes is None)
    report(node.site)
    deliver_all(node.site)
    with node.site.database.writing() as session:
        session.execute(update(Study).values(sender="PACS", **changes or {}))
    for path in ("/", "/exams/1"):
        assert re.search(r'class="badge (.+?)">(.+?)<', page(path)).groups() == worn
    assert not re.search(r"\.reported\b", page("/static/console.css"))


def test_every_page_counts_and_a_low_disk_is_announced_before_images_are_refused(node, page, monkeypatch):
    def counts():
        paths = (
            "/ /worklist /exams/1 /system /audit /password /programme/ /programme/figures /programme/exams/1 /exams/9"
        )
        return {re.search(r'Needs attention <span class="count.*?">(\d+)', page(path))[1] for path in paths.split()}

    arrive(node.site)
    report(node.site)
    watch, free = notices.DiskWatch(node.site), SimpleNamespace(free=201 << 20)
    monkeypatch.setattr("shutil.disk_usage", lambda _: free)
    assert (counts(), "ldct_disk_low 0" in page("/metrics")) == ({"0"}, True)
    deliver_all(node.site, DeliveryEvent.GIVEN_UP)
    free.free = 199 << 20
    assert (counts(), "ldct_disk_low 1" in page("/metrics")) == ({"2"}, True)
    assert "Disk space is low: 199 MB" in page("/worklist")
    check = next(check for check in doctor.examine(node.settings) if check.name == "disk")
    assert (check.ok, check.warning) == (True, True)
    for megabytes in (199, 150, 99, 101, 99, 300):
        free.free = megabytes << 20
        watch.look()
    told = [line["text"].split(":")[0] for line in exams.audit_trail(node.site, 99) if "isk" in line["text"]]
    assert told == ["The disk has room again.", "The disk is full", "Disk space is low"]
