"""Arrivals, corrections, merges, outages, restarts and manual actions, in any order.

The spool, the database and the workflow are real. Images are tiny, and stand-ins read a nodule's size off them. Any
two chests match, so that only the node's records keep patients apart.
"""

import json
import pickle
import shutil
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from datetime import date
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from dicom_node.admin import actions
from dicom_node.demo.series import ct_series
from dicom_node.errors import PeerError
from dicom_node.priors.search import earlier_series
from dicom_node.results.report import Predecessor
from dicom_node.workflow.arrivals import Arrivals
from dicom_node.workflow.pipeline import Pipeline
from inference.anatomy.chest import Chest
from inference.findings import CATEGORIES, Analysis, Findings, Timepoint
from inference.rules.assessment import Comparison
from inference.volume import Grid, Volume
from storage import clock, deliveries, leases, patients, studies
from storage.errors import NotAllowed
from storage.lifecycle import DeliveryEvent
from storage.patients import PatientId
from storage.spool import study_key
from storage.tables.states import SETTLED
from tests.support.stepped import SteppedNode
from tests.support.studies import as_study, changed
from tests.test_lung_rads import solid
from tests.test_rule_properties import nodule
from tests.test_storage import open_site

PATIENTS = st.sampled_from("ABC")
ANY = st.integers(0, 99)


@dataclass(frozen=True)
class TinyChest(Chest):
    is_kept: bool = False
    limitations = ()


def analyse(_models, chest, _threshold):
    return Analysis(
        model_version="", nodules=(nodule(solid(chest.volume.hu[0, 1, 1] / 10)),), candidates=(), limitations=()
    )


def compare(_models, analysis, priors):
    known = {}
    for prior in sorted(priors, key=lambda prior: prior.day):
        issued = prior.reported[0] if prior.reported else None
        known |= {one.day: one for one in (issued.history if issued else ())}
        known[prior.day] = Timepoint(
            day=prior.day, size=prior.analysis.nodules[0], lung_rads=issued and issued.lung_rads
        )
    history = {analysis.nodules[0].tracking_uid: tuple(known[day] for day in sorted(known))}
    return Comparison("compared", analysis.nodules, days=tuple(sorted(prior.day for prior in priors)), history=history)


def encode(report, _kinds):
    said = {"patient": report.header.PatientID, "study": report.header.StudyInstanceUID, "revision": report.revision}
    return {"said": json.dumps(said).encode()}, Predecessor("1", "1")


STAND_INS = {
    "assemble.exam.Chest": SimpleNamespace(of=lambda volume: TinyChest(volume, SimpleNamespace(cut_off=()))),
    "workflow.pipeline.analyse": analyse,
    "workflow.pipeline.compare": compare,
    "workflow.comparison.match_anatomy": lambda exam, prior: None,
    "workflow.publish.encode": encode,
    "workflow.keeping.pack": lambda exam, _: pickle.dumps(replace(exam, chest=replace(exam.chest, is_kept=True))),
    "workflow.keeping.is_kept_copy": lambda exam: exam.chest.is_kept,
    "workflow.cache.unpack": lambda path: pickle.loads(path.read_bytes()),
}


class Hospital(RuleBasedStateMachine):
    """It is the archive and the destination too. Each scan has a day of its own, which names it."""

    name = "PACS"

    def __init__(self):
        super().__init__()
        self.stack, self.folder = ExitStack(), Path(tempfile.mkdtemp())
        for name, stand_in in STAND_INS.items():
            self.stack.enter_context(patch(f"dicom_node.{name}", stand_in))
        self.stack.enter_context(patch("os.fsync"))
        self.node = SteppedNode(open_site(self.folder), Pipeline(SimpleNamespace(version=""), min_confidence=0.5))
        self.node.archives, self.node.deliver = [self], self.file
        self.copies, self.archived, self.is_down = [], {}, False
        self.floors = {}  # each exam's category, since the last event that may rightly lower it
        self.stack.callback(clock.follow, clock.offset())
        self.in_doubt = False  # a prior that comes at last may step a category down

    def teardown(self):
        try:
            self.everything_ends()
        finally:
            self.stack.close()
            self.node.database.engine.dispose()
            shutil.rmtree(self.folder)

    def find(self, search, _seconds):
        return earlier_series(SimpleNamespace(find=self.answer), self.node.site.settings.pacs, search)

    def answer(self, _level, _wanted, **keys):
        if self.is_down:
            raise PeerError("It is down.")
        held = [images[0] for images in self.archived.values()]
        return [one for one in held if all(one.get(key) == value for key, value in keys.items())]

    def retrieve(self, series):
        for images in self.archived.values():
            if images[0].SeriesInstanceUID == series.series_uid:
                self.store("priors", images)

    def store(self, area, images):
        key = study_key(images[0].StudyInstanceUID, f"{images[0].PatientID}\\".encode())
        for image in images:
            image.save_as(content := BytesIO(), enforce_file_format=True)
            self.node.site.spool.store(area, key, image.SOPInstanceUID, [content.getvalue()], ct=True)
        if area == "routed":
            self.node.site.spool.announce(key, "PACS")

    def file(self, _name, claimed):
        database = self.node.database
        if self.is_down:
            deliveries.try_later(database, claimed, "It is down.")
        elif not deliveries.defer_to_search(database, claimed):
            said = json.loads((self.node.site.spool.results(claimed.folder) / "said").read_text())
            (study,) = [one for one in self.exams() if any(r.folder == claimed.folder for r in one.reports)]
            assert (said["patient"], said["study"]) == (study.patient_id, study.study_uid), "on the wrong patient"
            assert (study.state, study.result.folder) == ("reported", claimed.folder), "a stale result"
            deliveries.finish(database, claimed, DeliveryEvent.STORED)

    def exams(self):
        uids = {images[0].StudyInstanceUID for images in self.copies}
        found = [study.id for one in uids for study in studies.with_uid(self.node.database, one)]
        return [studies.get(self.node.database, number) for number in sorted(found)]

    @initialize()
    def begin(self):
        for year in (0, 2):
            self.scan("A", year, routed=True, archived=bool(year))

    @rule(patient=PATIENTS, year=st.integers(0, 3), routed=st.booleans(), archived=st.booleans())
    def scan(self, patient, year, routed, archived):
        hu = np.full((10, 3, 3), -1000, np.int16)
        hu[:, 1, 1] = 50 + 20 * year
        volume = Volume(hu, Grid.upright((2, 1, 1)), 2)
        day = date.fromordinal(date(2020 + year, 1, 1).toordinal() + len(self.copies))
        images = ct_series(volume, day, PatientID=patient, NumberOfSeriesRelatedInstances=10)
        self.copies.append(images)
        self.floors.clear()
        if archived:
            self.archived[day] = images
        if routed:
            self.store("routed", images)

    @rule(which=ANY, patient=PATIENTS, new_uids=st.booleans())
    def correct(self, which, patient, new_uids):
        if exams := self.exams():
            study = exams[which % len(exams)]
            (old, *_) = [one for one in self.copies if one[0].StudyInstanceUID == study.study_uid]
            images = (as_study if new_uids else changed)(old, PatientID=patient)
            self.copies.append(images)
            self.floors.clear()
            self.store("routed", images)
            if study.day in self.archived:
                self.archived[study.day] = images

    @rule(which=ANY)
    def send_a_known_copy_again(self, which):
        known = [images for images in self.copies if self.node.study(images)]
        if known:
            self.node.run()
            before = [(one.id, one.state, len(one.reports)) for one in self.exams()]
            self.store("routed", known[which % len(known)])
            self.node.run()
            assert [(one.id, one.state, len(one.reports)) for one in self.exams()] == before

    @rule(which=ANY, action=st.sampled_from(["link", "unlink"]), other=PATIENTS)
    def merge(self, which, action, other):
        self.act(which, action, other)

    @rule(which=ANY, action=st.sampled_from(["dismiss", "reinstate", "delete", "reanalyse", "resend", "retry"]))
    def step_in(self, which, action):
        self.act(which, action)

    @rule(which=ANY, prior=ANY, action=st.sampled_from(["use-prior", "exclude-prior", "auto-prior"]))
    def choose(self, which, prior, action):
        self.act(which, action, self.copies[prior % len(self.copies)][0].StudyInstanceUID)

    def act(self, which, action, *values):
        if exams := self.exams():
            with suppress(NotAllowed):
                actions.act(self.node.site, action, exams[which % len(exams)].id, "tester", *values)
                if action not in ("reanalyse", "resend", "retry"):
                    self.floors.clear()

    @rule()
    def outage_begins_or_ends(self):
        self.is_down = not self.is_down

    @precondition(lambda self: self.archived)
    @rule(which=ANY)
    def archive_forgets(self, which):
        del self.archived[sorted(self.archived)[which % len(self.archived)]]

    @rule()
    def retention(self):
        self.node.delete_images()

    @rule()
    def crash_and_restart(self):
        leases.claim(self.node.database, "doomed")
        deliveries.claim(self.node.database, "PACS")
        for key, *_ in list(self.node.site.spool.arrivals()):
            self.node.site.spool.dismiss(key)
        leases.resume(self.node.database, alone=True)
        Arrivals(self.node.site).rescan()

    @rule(steps=st.lists(st.sampled_from(["queue", "search", "work", "send"]), min_size=1, max_size=6))
    def work_a_little(self, steps):
        for step in steps:
            getattr(self.node, step)()

    @rule()
    def settle(self):
        self.node.wait(30)
        for study in self.exams():
            assert study.state in SETTLED
            if study.state == "reported" and study.category in CATEGORIES:
                rank = CATEGORIES.index(study.category)
                assert rank >= self.floors.get(study.id, 0) or self.in_doubt, "a category fell"
                self.floors[study.id] = rank
        self.in_doubt = any(one.state == "reported" and one.search != "answered" for one in self.exams())
        self.no_prior_is_another_patients()
        current = [study.day for study in self.exams() if study.state == "reported"]
        assert len(set(current)) == len(current), "two current results"

    def no_prior_is_another_patients(self):
        exams = self.exams()
        for study in (one for one in exams if one.state == "reported"):
            theirs = {
                who.patient_id for who in patients.aliases_of(self.node.database, PatientId(study.patient_id, ""))
            }
            (finding,) = Findings.model_validate_json(study.to_read.findings).all_tiers
            for day in (one.day for one in finding.history):
                filed_under = {c[0].PatientID for c in self.copies if c[0].StudyDate == f"{day:%Y%m%d}"}
                current = {one.patient_id for one in exams if one.day == day and one.state == "reported"}
                withdrawn = {one.patient_id for one in exams if one.day == day and one.state == "withdrawn"}
                assert theirs & (current | (filed_under - withdrawn)), "another patient's prior"

    def everything_ends(self):
        self.is_down = False
        self.floors.clear()
        self.settle()
        for _ in range(2):
            self.node.wait(31 * 86400)
        for study in self.exams():
            assert study.search_due_at is None
            assert all(d.state != "pending" for revision in study.reports for d in revision.deliveries)
            earlier = [
                one.day
                for one in self.exams()
                if one.state == "reported"
                and one.patient_id == study.patient_id
                and one.day < study.day
                and one.study_uid not in study.excluded_priors
            ]
            if study.state == "reported" and earlier:
                assert json.loads(study.to_read.findings)["prior"] == "compared"

    @invariant()
    def only_a_leased_exam_is_analysing(self):
        assert all((study.state == "analysing") == bool(study.lease) for study in self.exams())


TestHospital = Hospital.TestCase
TestHospital.settings = settings(max_examples=15, stateful_step_count=25, suppress_health_check=list(HealthCheck))
