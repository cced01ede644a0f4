"""The short form of `benchmarks/faults`."""

import random

import pytest

from benchmarks.faults.damage import damage
from benchmarks.faults.hospital import FAULTS, Hospital
from benchmarks.faults.interfaces import MESSAGE_FAULTS, Heard, interfaces, judge
from benchmarks.faults.kills import kills
from benchmarks.faults.load import crowd
from benchmarks.faults.outages import pacs_outages
from tests.support.studies import changed


@pytest.mark.parametrize(("trial", "size"), [(kills, 5), (pacs_outages, 1), (crowd, 20), (damage, 92)])
def test_the_promise_holds(trial, size, tmp_path, monkeypatch):
    if trial is kills:  # they are to hit the networks at work, too
        monkeypatch.delenv("TEST_MEMO")
    figures = trial(tmp_path, random.Random(0), size)
    assert {fault: figures[fault] for fault in FAULTS} == dict.fromkeys(FAULTS, 0)
    assert figures["exams"] > 0


def test_no_message_is_lost_doubled_or_out_of_order(tmp_path):
    figures, faults = interfaces(tmp_path, random.Random(0), 3), (*FAULTS, *MESSAGE_FAULTS)
    assert ({fault: figures[fault] for fault in faults}, figures["exams"]) == (dict.fromkeys(faults, 0), 3)


def test_the_campaign_sees_a_message_that_is_lost_doubled_or_out_of_order():
    old, new = Heard(1, "OLD", 1, "2"), Heard(2, "NEW", 1, "2")
    cases = [old, old, new], [old], [new, new._replace(identity=3)], [new, old, new]
    assert [list(+judge(heard, ("NEW", "2"))) for heard in cases] == [[], *([fault] for fault in MESSAGE_FAULTS)]


def test_the_campaign_sees_a_broken_promise(tmp_path):
    with Hospital(tmp_path) as hospital:
        hospital.node.configure(hospital.orthanc.port, quiet=0.5).start()
        hospital.send(exam := hospital.new_exam())
        hospital.settle()
        results = hospital.orthanc.results(exam.study_uid)
        hospital.orthanc.upload(
            changed([result for result in results if result.Modality == "SR"], SOPInstanceUID="2.25.2")
        )
        hospital.acknowledged[exam.study_uid].add("2.25.3")
        hospital.acknowledged["2.25.4"].add("2.25.5")
        hospital.with_prior.add(exam.study_uid)
        for step in ("1 to PACS: pending", "1 to PACS: sent", "2 is ready"):
            hospital.node.site.database.note(1, f"Revision {step}.")
        figures = hospital.verdict()
    assert all(figures[fault] for fault in FAULTS)
