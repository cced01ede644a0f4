"""Senders as they are, and parts that die. The promise: one current set of results, or a failure in sight."""

import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest
from sqlalchemy import func, select

from dicom_node.demo import phantom
from dicom_node.demo.pacs import MemoryPacs
from dicom_node.demo.series import ct_series
from dicom_node.dimse.syntaxes import RESULT_CLASSES
from storage.tables.exams import StoredAnalysis
from tests.conftest import TODAY
from tests.support import needs
from tests.support.ports import free_port
from tests.support.servers import Dcmqrscp, Orthanc, Postgres, Process, Redis, storescu, until
from tests.support.studies import as_study, changed, coded, impression, rejection_note, reports, save


def test_a_pause_a_repeat_a_thinner_series_and_a_corrected_patient(node, pacs, clear_chest, chest):
    node.configure(pacs.port).start()
    thick, thin = clear_chest, phantom.chest((), spacing=(1.5, 1.25, 1.25))
    pacs.route(thick[:84])
    assert node.findings(thick)["lung_rads"] == "0"
    assert "cut off" in impression(reports(pacs)[0])
    pacs.route(ct_series(thin, TODAY, StudyInstanceUID=thick[0].StudyInstanceUID))
    assert node.findings(thick, revision=2)["lung_rads"] == "1"
    for image in thick[80:]:  # an association each, and nothing that changes the chosen series
        pacs.route([image])
    node.end_quiet_time()
    until(lambda: node.log().count("queued") >= 3 and not list(node.site.spool.arrivals()))
    assert len(node.finished(thick).reports) == len(reports(pacs)) == 2

    pacs.objects = as_study(chest, PatientID="WRONG", StudyDate="20250101")
    pacs.route(pacs.objects)
    first = node.findings(pacs.objects)
    pacs.objects = changed(pacs.objects, PatientID="RIGHT")
    pacs.route(pacs.objects)
    assert node.findings(pacs.objects, revision=2)["nodules"] == first["nodules"]
    assert reports(pacs)[-1].PatientID == "RIGHT"
    pacs.route(later := as_study(chest, PatientID="WRONG"))
    assert node.findings(later)["prior"] == "none"


def test_the_quiet_time_is_used_but_nothing_is_filed_in_it(node, pacs, chest, prior_chest):
    def analyses():
        with node.site.database.reading() as session:
            return session.scalar(select(func.count(StoredAnalysis.id)))

    pacs.objects = prior_chest
    node.configure(pacs.port, quiet=600).start()
    pacs.route(chest[:60] + chest[61:])
    until(lambda: analyses() == 1, why=node.log)  # the prior's; an exam with a gap may still be arriving
    pacs.route(chest[60:61])
    until(lambda: analyses() == 2, why=node.log)
    assert ([study.state for study in node.studies()], pacs.received) == (["receiving"], [])
    node.end_quiet_time()
    assert (node.findings(chest)["lung_rads"], analyses(), len(reports(pacs))) == ("4B", 2, 1)


def test_images_that_come_during_the_analysis_hold_the_partial_report_back(node, stepped, pacs, chest):
    pacs.route(chest[:84])
    assert stepped.queue() and stepped.search()
    pacs.route(chest[84:90])
    stepped.work()
    assert [(study.state, study.reports) for study in node.studies()] == [("receiving", [])]
    pacs.route(chest[90:])
    stepped.run()
    assert [(study.category, len(study.reports)) for study in node.studies()] == [("4A", 1)]


@pytest.mark.parametrize("step", ["-3d", "+400d"])
def test_a_step_of_the_clock_neither_stalls_nor_hurries_the_node(step, node, pacs, clear_chest, tmp_path):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None) or needs.lacking("libfaketime")
    (offset := tmp_path / "offset").write_text("+0")
    faked = {"LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(offset), "FAKETIME_CACHE_DURATION": "1"}
    # libfaketime breaks the system call behind time.sleep.
    (tmp_path / "sitecustomize.py").write_text(
        "import select, time\ntime.sleep = lambda s: select.select([], [], [], s)"
    )
    faked["PYTHONPATH"] = str(tmp_path)
    node.configure(pacs.port, quiet=5).start(env=faked | {"FAKETIME_DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1"})
    pacs.route(clear_chest[:70])
    offset.write_text(step)
    time.sleep(2)
    pacs.route(clear_chest[70:])
    assert node.findings(clear_chest)["lung_rads"] == "1"
    days = {json.loads(line)["time"][:10] for line in node.log().splitlines()}
    assert (len(days), len(reports(pacs)), node.studies()[0].has_images) == (2, 1, True)


def test_a_stray_image_under_another_patient_unseats_nothing(node, stepped, pacs, clear_chest):
    pacs.route(clear_chest)
    stepped.run()
    pacs.route(stray := changed(clear_chest[:1], PatientID="OTHER"))
    assert "another patient" in stepped.run().study(stray).reason
    assert [(study.state, len(study.reports)) for study in node.studies()] == [("reported", 1), ("failed", 0)]


def test_a_restart_resumes_each_state_and_repeats_the_same_objects(node, chest, prior_chest):
    class Stalling(MemoryPacs):
        stall = threading.Event()

        def store(self, event):
            super().store(event)
            if len(self.received) == 2:
                self.stall.wait(120)
            return 0

    pacs = Stalling("LDCT", node.port)
    pacs.objects = prior_chest
    node.configure(pacs.port, quiet=600).start()
    pacs.route(chest)
    node.kill()
    for marker in (node.data / "arrivals").iterdir():  # as after a power cut
        marker.unlink()
    (next((node.data / "routed").iterdir()) / "torn.00000000.ct").write_bytes(b"half")
    with node.holding_reports():
        node.configure(pacs.port, quiet=0.5).start()
        until(lambda: [study for study in node.studies() if study.state == "analysing"], why=node.log)
        os.kill(node.process.pid, signal.SIGKILL)
        until(lambda: node.studies()[0].state != "analysing")
        node.kill()
    node.start()
    until(lambda: len(pacs.received) == 2, why=node.log)
    node.kill()
    pacs.stall.set()
    assert node.start().findings(chest)["prior"] == "compared"
    pacs.close()
    assert (len(pacs.received), len({result.SOPInstanceUID for result in pacs.received})) == (7, 5)
    assert len(list((node.data / "set-aside").iterdir())) == 1
    assert len(node.studies()) == 1


def test_an_exam_that_kills_its_worker_is_reported_as_failed_and_can_be_retried(node, pacs, clear_chest):
    node.configure(pacs.port).start()
    with node.holding_reports():
        pacs.route(clear_chest)
        node.end_quiet_time()
        for strikes in (0, 4, 8):
            until(lambda: [s for s in node.studies() if (s.state, s.strikes) == ("analysing", strikes)], why=node.log)  # noqa: B023
            os.kill(node.children()[0], signal.SIGKILL)
    assert node.finished(clear_chest).state == "failed"
    assert coded(reports(pacs)[0], "Lung-RADS assessment") is None
    assert "NOT ANALYSED" in impression(reports(pacs)[0])
    assert node.command("retry", 1).returncode == 0
    assert node.findings(clear_chest, revision=2)["lung_rads"] == "1"


def test_the_time_limit_stops_an_analysis(node, pacs, chest):
    node.configure(pacs.port, "[analysis]\ntime_limit_seconds = 0.05").start()
    with node.holding_reports():
        pacs.route(chest)
        node.end_quiet_time()
        assert until(lambda: "ran past its time limit" in node.log())


def test_each_destination_goes_by_itself(node, chest):
    class Picky(MemoryPacs):
        def storage_classes(self):
            return [RESULT_CLASSES["sr"], RESULT_CLASSES["summary"]]

    class Full(MemoryPacs):
        full = True

        def store(self, event):
            return 0xA700 if self.full else super().store(event)

    picky, other = Picky("LDCT", node.port), Full("LDCT", node.port, title="OTHER")
    second = f'[[destinations]]\nae_title = "OTHER"\nhost = "127.0.0.1"\nport = {other.port}\nresults = ["pdf", "gsps"]'
    node.configure(picky.port, second).start()
    picky.route(chest)
    node.end_quiet_time()
    until(lambda: "0xA700" in node.log() and reports(picky))
    other.full = False
    deliveries = node.finished(chest).reports[0].deliveries
    for peer in (picky, other):
        peer.close()
    assert {delivery.destination: delivery.state for delivery in deliveries} == {"PACS": "partial", "OTHER": "sent"}
    assert [[result.Modality for result in peer.received] for peer in (picky, other)] == [
        ["OT"] * 3 + ["SR"],
        ["PR", "DOC"],
    ]


def test_history_survives_backup_and_restore_and_a_folder_in_use_is_refused(node, pacs, chest, prior_chest, tmp_path):
    pacs.objects = prior_chest
    node.configure(pacs.port).start()
    pacs.route(prior_chest)
    before = node.findings(prior_chest)
    assert node.command("backup", tmp_path / "backup").returncode == 0
    node.config.write_text(node.config.read_text().replace(f"port = {node.port}", f"port = {free_port()}"))
    for command in (["serve"], ["restore", tmp_path / "backup"]):
        assert "in use" in node.command(*command).stderr
    node.kill()
    node.data.rename(tmp_path / "lost")
    assert node.configure(pacs.port).command("restore", tmp_path / "backup").returncode == 0
    node.start()
    pacs.route(prior_chest[40:60])  # too few to unseat the result
    node.end_quiet_time()
    until(lambda: node.studies()[0].has_images)
    assert len(node.finished(prior_chest).reports) == 1
    pacs.route(chest)
    assert [n["tracking_uid"] for n in node.findings(chest)["nodules"]] == [
        n["tracking_uid"] for n in before["nodules"]
    ]
    assert pacs.moves == []


def test_backfill_builds_history_and_files_nothing(node, chest, prior_chest, abdomen, tmp_path):
    with Dcmqrscp(tmp_path / "archive", node.port) as archive:
        held = save(
            changed(chest, StudyDate="20250309") + prior_chest + changed(abdomen, StudyDate="20250305"), tmp_path / "in"
        )
        assert storescu(archive.start().port, held, called="PACS").returncode == 0
        node.configure(archive.port, quiet=1.5).start()
        arguments = ("backfill", "--from", "2025-03-01", "--to", "2025-03-10", "--per-hour", 36000)
        assert "2 exam(s) queued" in node.command(*arguments).stdout
        assert node.findings(chest)["prior"] == "compared"
        assert [(str(s.day), s.reports[0].deliveries) for s in node.studies()] == [
            ("2025-03-04", []),
            ("2025-03-09", []),
        ]
        assert "0 exam(s) queued" in node.command(*arguments).stdout


def test_a_cluster_outlives_its_broker_and_its_database(node, pacs, clear_chest, tmp_path):
    with Postgres() as postgres, Redis(tmp_path / "redis") as redis, Process(tmp_path / "worker") as worker:
        cluster = f'[cluster]\nbroker_url = "{redis.start().url}"'
        node.configure(pacs.port, cluster, node=f'workers = 0\ndatabase_url = "{postgres.start().url}"').start()
        node.launch_as("worker", worker)
        pacs.route(clear_chest)
        assert node.findings(clear_chest)["lung_rads"] == "1"
        redis.kill()
        postgres.kill()
        pacs.route(second := as_study(clear_chest, PatientID="SECOND", StudyDate="20260311"))
        node.end_quiet_time()
        postgres.start()
        until(lambda: "broker cannot be reached" in node.log(), why=node.log)
        redis.start()
        assert node.findings(second)["lung_rads"] == "1"
        assert len(reports(pacs)) == 2
        worker.process.terminate()
        assert worker.process.wait(30) == 0


def test_the_admin_guides_routing_rule(node, clear_chest, tmp_path):
    rule = (needs.ROOT / "config/route.lua").read_text()
    with Orthanc(tmp_path / "orthanc", node.port, rule, StableAge=2) as orthanc:
        node.configure(orthanc.start().port, quiet=3).start()
        assert node.command("doctor").returncode == 0
        for name, fields in (("head", {"StudyDescription": "CT head"}), ("mr", {"Modality": "MR"})):
            orthanc.upload(as_study(clear_chest[:12], PatientID=name, **fields))
        assert storescu(orthanc.port, save(clear_chest, tmp_path / "in"), calling="CT", called="PACS").returncode == 0
        node.finished(clear_chest)
        time.sleep(4)  # the results make the study stable once more
        assert [result.Modality for result in orthanc.results(clear_chest[0].StudyInstanceUID)] == ["OT", "SR"]
        assert [study.state for study in node.studies()] == ["reported"]
        assert not list((node.data / "routed").glob("*/*.other"))
        orthanc.upload([rejection_note(clear_chest, "113037")])
        until(lambda: node.studies()[0].state == "withdrawn", why=orthanc.log)
