"""A node between a sender and Orthanc, and the ledger of what it acknowledged."""

import itertools
import re
import shutil
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from datetime import date
from functools import cache
from pathlib import Path

from benchmarks.exams import Template
from dicom_node.demo import phantom
from dicom_node.demo.series import ct_series
from storage import listing
from storage.tables.states import SETTLED
from tests.support import needs
from tests.support.servers import Node, Orthanc, run, storescu, until
from tests.support.studies import coded

SMALL = (3.0, 1.7, 1.7)
FAULTS = ("images lost", "exams stuck", "duplicate results", "wrong results", "stale reports", "repeated reports")
_STALE_SECONDS = 30
_ANSWER = re.compile(r"Sending file: (\S+)\n(?:(?!.*Sending file).*\n)*?.*Received Store Response \(Success\)")


@cache
def small_exam():
    return Template(ct_series(phantom.chest(spacing=SMALL), date(2026, 3, 10)))


@cache
def small_prior():
    volume = phantom.chest(phantom.PRIOR, exam=1, shift_mm=(6, -4, 7), breath=0.96, spacing=SMALL)
    return Template(ct_series(volume, date(2025, 3, 4)), visit=1)


class Hospital(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.node = folder, self.enter_context(Node(folder / "node"))
        self.orthanc = self.enter_context(Orthanc(folder / "orthanc", self.node.port)).start()
        self.acknowledged = defaultdict(set)
        self.with_prior = set()
        self.refusals = 0
        self._numbers = itertools.count()

    def new_exam(self, template=None, *, prior=False):
        number = next(self._numbers)
        exam = (template or small_exam()).copy(number, self.folder / "outbox")
        if prior:
            earlier = small_prior().copy(number, self.folder / "outbox")
            storescu(self.orthanc.port, earlier.folder, called="PACS").check_returncode()
            shutil.rmtree(earlier.folder)
            self.with_prior.add(exam.study_uid)
        return exam

    def send(self, exam, seconds=600):
        """As a PACS does: it tries until each image is acknowledged, and never sends one of those again."""
        waiting, deadline = dict(exam.instances), time.monotonic() + seconds
        while waiting:
            assert time.monotonic() < deadline, f"the node takes no images\n{self.node.log()[-3000:]}"
            titles = ("-aet", "PACS", "-aec", "LDCT")
            sent = run(needs.program("storescu"), "-v", *titles, "127.0.0.1", self.node.port, *waiting)
            for path in _ANSWER.findall(sent.stderr):
                self.acknowledged[exam.study_uid].add(waiting.pop(Path(path)))
            self.refusals += "OutOfResources" in sent.stderr
            time.sleep(0.2 * bool(waiting))
        shutil.rmtree(exam.folder)

    def unfinished(self):
        """Only to know when to look: the verdict comes from Orthanc."""
        arriving = {key for key, *_ in self.node.site.spool.arrivals()}
        return len(arriving | {study.key for study in self.node.studies() if _under_way(study)})

    def settle(self, seconds=300):
        def is_idle():
            time.sleep(0.4)
            return not self.unfinished()

        try:
            until(lambda: is_idle() and is_idle(), seconds)
        except AssertionError:
            print(f"Still busy after {seconds} s.")

    def verdict(self):
        """Waits for the node, retries what it shows as failed, as an admin would, and then counts the faults."""
        self.settle()
        failed = [study.id for study in self.node.studies() if study.state == "failed"]
        for exam in failed:
            self.node.command("retry", exam).check_returncode()
        self.settle()
        counts = Counter({"exams": len(self.acknowledged), "failed in sight, then retried": len(failed)})
        counts.update(dict.fromkeys(FAULTS, 0))
        for study_uid, images in self.acknowledged.items():
            counts.update(self.faults(study_uid, images), images=len(images))
        return dict(counts)

    def stale(self, study_uid):
        """Reports that were held up, and then filed although a later revision followed within seconds."""
        filed, stale = {}, 0
        for study in self.node.studies(study_uid):
            held_up = set()
            for event in listing.timeline(self.node.site.database, study.id):
                if step := re.match(r"Revision (\d+) (is ready|to PACS: sent|to PACS: pending)", event.text):
                    number = int(step[1])
                    if step[2].endswith("pending"):
                        held_up.add(number)
                    elif step[2].endswith("sent") and number in held_up:
                        filed[number] = event.at
                    elif step[2] == "is ready":
                        stale += event.at - filed.get(number - 1, 0) < _STALE_SECONDS
        return stale

    def faults(self, study_uid, images):
        results = self.orthanc.results(study_uid)
        report = current_report(results)
        if report is None:
            return {"exams stuck": 1}
        revision = [result.Modality for result in results if result.SeriesNumber // 10 == report.SeriesNumber // 10]
        places = Counter((result.SeriesNumber, result.InstanceNumber) for result in results)
        said = [_substance(result) for result in results if result.Modality == "SR"]
        compared = coded(report, "Prior exam") == "Compared"
        expected = ("Lung-RADS 4B", True) if study_uid in self.with_prior else ("Lung-RADS 4A", False)
        return {
            "images lost": len(images - evidence(report)),
            "exams stuck": int(revision != ["OT"] * 3 + ["SR", "SEG"]),
            "duplicate results": places.total() - len(places),
            "repeated reports": sum(one == following for one, following in itertools.pairwise(said)),
            "stale reports": self.stale(study_uid),
            "wrong results": int((coded(report, "Lung-RADS assessment"), compared) != expected),
            "superseded reports": len(said) - 1,
        }


def current_report(results):
    return max((r for r in results if r.Modality == "SR"), key=lambda report: report.SeriesNumber, default=None)


def evidence(report):
    """The CT images that a report says it read."""
    return {
        element.value
        for keyword in ("CurrentRequestedProcedureEvidenceSequence", "PertinentOtherEvidenceSequence")
        for study in report.get(keyword, ())
        for element in study.iterall()
        if element.keyword == "ReferencedSOPInstanceUID" and element.value.startswith(report.StudyInstanceUID[:21])
    }


def _substance(report):
    return evidence(report), coded(report, "Lung-RADS assessment"), coded(report, "Prior exam")


def _under_way(study):
    sending = any(delivery.state == "pending" for revision in study.reports for delivery in revision.deliveries)
    return study.state not in SETTLED or sending or (study.search != "answered" and study.search_due_at is not None)
