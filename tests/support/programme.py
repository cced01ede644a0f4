"""The screening programme as its coordinator uses it, and exams that are filed without any images."""

import csv
import json
import threading
import time
from contextlib import AbstractContextManager
from datetime import date, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from io import BytesIO, StringIO
from itertools import count
from unittest.mock import patch

from dicom_node.admin import users
from dicom_node.cli import main
from dicom_node.programme import recall
from dicom_node.programme.figures import figures
from dicom_node.workflow import signing
from inference.findings import Analysis, Circumstances, Findings, Mask, Nodule
from inference.rules.assessment import Comparison, assess_exam
from storage import leases, revisions, studies
from storage.lifecycle import ExamEvent, advance_exam
from storage.programme.entries import note_scanner
from storage.spool import study_key
from storage.tables.exams import Revision
from storage.tables.people import Role, User
from tests.support.console import PASSWORD, console

# The solid nodules, by their diameters in mm, that give each category on a first screen.
_DIAMETERS = {"0": (), "1": (), "2": (4,), "3": (7, 4), "4A": (10,), "4B": (20,), "4X": (20,)}
_TINY = {
    "detector": ("--only", "detector", "--length", 0.0001, "--width", 0.125),
    "nodule-net": ("--length", 0.004, "--members", 1, "--batch", 2),
    "end-to-end": ("--length", 0.004, "--members", 1, "--batch", 2, "--width", 0.05, "--coarsen", 4),
}
_NUMBERS = count(1)


def ago(days):
    return date.today() - timedelta(days)


class Coordinator:
    """Works through the console. A patient is named by the number of any of their exams."""

    def __init__(self, site):
        users.add(site, "carla", [Role.COORDINATOR], PASSWORD, "", "tester")
        self.site, self.client = site, console(site).test_client()
        self.headers = {"Authorization": f"Bearer {users.new_token(site, 'carla', 'tester')}"}

    def get(self, path):
        return self.client.get(path, headers=self.headers)

    def post(self, path, **fields):
        return self.client.post(path, data=fields, headers=self.headers)

    def record(self, exam, kind, value="", day="", **fields):
        answer = self.post(f"/programme/exams/{exam}/entries", kind=kind, value=value, date=str(day), **fields)
        assert answer.status_code == 302, answer.text

    def upload(self, content):
        content = content.encode() if isinstance(content, str) else content
        return self.post("/programme/import", file=(BytesIO(content), "sheet.csv"))

    def listed(self, view="open"):
        """The recall list's download, by patient ID."""
        text = self.post(f"/programme/?view={view}", csv="1").text.removeprefix("\ufeff")
        return {row["patient_id"]: row for row in csv.DictReader(StringIO(text))}

    def patient(self, exam):
        return recall.patient(self.site, exam)

    def figures(self):
        """Each measure's count and total, by its name."""
        found = figures(self.site)
        return {one.name: (one.rate.count, one.rate.of) for one in (*found.measures, *found.adherence)}


def sign(site, exam, **decisions):
    """As a radiologist. The decisions are those of the API."""
    study = studies.get(site.database, exam)
    reading = signing.Reading(revision=study.to_read.number, **decisions)
    return signing.sign(site, study, reading, User(name="anna"), "anna")[1]


def read_table(path):
    return list(csv.DictReader(StringIO(path.read_text())))


def train_small(export, model):
    """`model` is `detector`, `nodule-net` or `end-to-end`. Gives the folder of its weights.

    A risk model needs both labels in the train split, where the first patient with cancer always goes.
    """
    out, work = export.with_name(model), export.with_name("work")
    data = (export,) if model == "detector" else (export / "cohort.csv", "--model", model, "--label", "outcomes")
    with (  # a detector searches each scan once for hard negatives, not six times, and is calibrated on one
        patch("inference.training.detection.DetectionTask.reviews", ()),
        patch("dicom_node.commands.learn._MOST_CALIBRATION_SCANS", 1),
    ):
        assert main(list(map(str, ("train", *data, *_TINY[model], "--out", out, "--work", work)))) == 0
    return out


class Webhook(AbstractContextManager):
    """It keeps what it is sent, and answers with `status`."""

    def __init__(self):
        self.tried, self.told, self.status = [], [], 200
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                hook.tried.append(message)
                hook.told += [message] * (hook.status == 200)
                self.send_response(hook.status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}/secret-path"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()


@cache
def findings_of(category, context="screening"):
    """By the real rules, from made-up nodules. The category `refused` gives a refusal."""
    if category == "refused":
        return Findings(status="refused", reason="The slices are too thick.")
    nodules = tuple(_nodule(at, mm, spiculated=category == "4X") for at, mm in enumerate(_DIAMETERS[category]))
    limitations = ("The lung bases are cut off.",) * (category == "0")
    analysis = Analysis(model_version="", nodules=nodules, candidates=(), limitations=limitations)
    return assess_exam(analysis, Comparison("none", nodules), Circumstances(date(2026, 1, 1), 1, context=context))


def file_exam(site, patient_id, day, category, context="screening", *, scanner="", backfill=False, **subject):
    """Stores a reported exam as the workflow would, but for its images. Gives its number."""
    uid, findings = f"2.25.{next(_NUMBERS)}.{time.time_ns()}", findings_of(category, context)
    key = study_key(uid, patient_id.encode())
    exam = studies.note_arrival(site.database, key, studies.Subject(uid, patient_id, day=day, **subject), "PACS")
    with site.database.writing() as session:
        study = leases.locked(session, exam)
        advance_exam(study, ExamEvent.IMAGES_CHANGED)
        _report(session, study, findings)
        study.backfill = backfill
        uids = {"sr_series_uid": uid, "sr_instance_uid": uid}
        study.reports.append(
            Revision(number=1, created_at=0, basis="", findings=findings.model_dump_json(), folder=key, **uids)
        )
        note_scanner(session, exam, scanner)
    return exam


def settle(site):
    """Ends the reassessment of each exam that was filed without images, with the findings that it had."""
    for study in studies.under_way(site.database, 1000):
        with site.database.writing() as session:
            study = leases.locked(session, study.id)
            _report(session, study, Findings.model_validate_json(study.reports[0].findings))


def _report(session, study, findings):
    advance_exam(study, ExamEvent.CLAIMED)
    revisions.settle(session, study, ExamEvent.REPORTED, findings.reason)
    study.series_uid = "1" if findings.status == "analysed" else None
    study.search_due_at = None
    if not study.is_signed:
        study.category, study.provisional = findings.lung_rads, findings.provisional


def _nodule(at, mm, spiculated):
    ends = (0, 0, 0), (mm, 0, 0)
    return Nodule(
        tracking_uid=f"2.25.{at}",
        center_mm=(30 * at, 0, 0),
        mask=Mask(
            start=(0, 0, 0), shape=(1, 1, 1), bits=b"\x80", origin=(0, 0, 0), steps=((0, 0, 1), (0, 1, 0), (1, 0, 0))
        ),
        volume_mm3=0.52 * mm**3,
        spiculated=spiculated,
        side="right",
        lobe="upper",
        **dict.fromkeys(("mean_diameter_mm", "long_axis_mm", "short_axis_mm"), mm),
        **dict.fromkeys(("long_axis_ends", "short_axis_ends"), ends),
        **dict.fromkeys(("confidence", "suspicion", "mean_hu"), 0.9),
        **dict.fromkeys(("pleural_contact", "near_fissure"), False),
    )
