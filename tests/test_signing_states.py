"""Signatures among the state machine's arrivals, corrections, merges, outages and restarts."""

from contextlib import suppress
from dataclasses import replace

from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import initialize, invariant, precondition, rule

from dicom_node.settings import Review
from dicom_node.workflow import signing
from storage import signatures, studies
from storage.errors import NotAllowed
from storage.tables.people import User
from tests.test_state_machine import ANY, Hospital

DECISIONS = st.sampled_from(["agree", "reject", "accept", "override"])


class Clinic(Hospital):
    def __init__(self):
        super().__init__()
        self.deaths = 0
        self.seen = []  # what a radiologist has had on the screen
        self.signed = {}  # by exam: the revision's number and findings
        self.signed_for = {}  # by findings: the patient and the day

    @initialize(send_preliminary=st.booleans(), decision=DECISIONS)
    def begin(self, send_preliminary, decision):
        site, review = self.node.site, Review(required=True, send_preliminary=send_preliminary)
        self.node.site = replace(site, settings=site.settings.model_copy(update={"review": review}))
        super().begin()
        self.read_and_sign(1, decision)

    @rule(which=ANY)
    def look(self, which):
        if (exams := self.exams()) and (current := signing.current(study := exams[which % len(exams)])):
            self.seen.append((study.id, *current))

    @rule(which=ANY, decision=DECISIONS)
    def read_and_sign(self, which, decision):
        self.node.run()
        self.look(which)
        self.sign(-1, decision)

    @rule(which=ANY, decision=DECISIONS)
    def sign(self, which, decision):
        if not self.seen:
            return
        exam, revision, seen = self.seen[which % len(self.seen)]
        (finding,) = seen.all_tiers
        choices = {"agree": {}, "override": {"category": "3", "reason": "A scar."}}
        reading = signing.Reading(revision=revision.number, **choices.get(decision, {decision: [finding.tracking_uid]}))
        with suppress(NotAllowed):
            if study := studies.get(self.node.database, exam):
                _, findings = self.signed[exam] = signing.sign(
                    self.node.site, study, reading, User(name=f"{exam}"), "a"
                )
                assert study.to_read.findings == revision.findings, "signed unseen"
                assert decision != "agree" or findings.lung_rads == seen.lung_rads
                self.signed_for[findings.model_dump_json()] = study.patient_id, study.day
                self.floors.clear()

    @precondition(lambda self: self.deaths < 3)  # after more it would need a real SR, to file without the images
    @rule()
    def worker_dies_while_filing(self):
        self.deaths += signatures.claim(self.node.database) is not None

    def file(self, name, claimed):
        (study, revision), *_ = [(one, r) for one in self.exams() for r in one.reports if r.folder == claimed.folder]
        must_be_signed = study.is_signed or not self.node.site.settings.review.send_preliminary
        assert revision.kind == ("signed" if must_be_signed else "preliminary")
        super().file(name, claimed)

    @invariant()
    def only_a_radiologist_replaces_a_signed_report(self):
        exams = self.exams()
        for study in exams:
            if study.id in self.signed:
                assert study.is_signed and study.state not in ("failed", "skipped")
            if study.signed:
                if study.signed.revision_id:
                    number, findings = self.signed[study.id]
                    assert (study.result.number, study.signed.findings) == (number, findings.model_dump_json())
                    assert study.state != "reported" or study.category == findings.lung_rads
                assert (study.patient_id, study.day) == self.signed_for[study.signed.findings], "on the wrong patient"
            elif study.state == "reported":
                assert study.has_images, "its images went before it was signed"

    def everything_ends(self):
        self.node.wait(700)
        super().everything_ends()
        for study in self.exams():
            if study.state == "reported" and study.is_signed and study.result:
                assert [one.state for one in study.result.deliveries] == ["sent"], "a signature was lost"


TestClinic = Clinic.TestCase
TestClinic.settings = settings(max_examples=6, stateful_step_count=20, suppress_health_check=list(HealthCheck))
