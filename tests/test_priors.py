"""Finding the right prior, through a running node and a PACS that misbehaves on request."""

import itertools
import threading
from datetime import timedelta

import pytest
from pydicom import Dataset

from dicom_node.assemble.identity import text
from dicom_node.demo import phantom
from dicom_node.demo.pacs import MemoryPacs
from dicom_node.demo.series import ct_series
from dicom_node.priors.choice import wanted
from storage.tables.exams import Retrieval, Study
from storage.tables.states import RetrievalState
from tests.conftest import SMALL, TODAY
from tests.support.servers import Node, until
from tests.support.studies import as_study, changed, enhanced, impression

NUMBERS = itertools.count()


class MoodyPacs(MemoryPacs):
    """`mood` is how it goes wrong. A careless one ignores the patient's ID, and adds an answer with no UID."""

    mood = None

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.queries, self.moved, self.relent = [], [], threading.Event()

    def find(self, event):
        self.queries.append(event.identifier)
        if self.mood == "failing":
            yield 0xC001, None
            return
        if self.mood == "careless":
            blank = Dataset()
            blank.PatientID, blank.StudyInstanceUID, blank.StudyDate = event.identifier.get("PatientID"), "", "20250101"
            yield 0xFF00, blank
        yield from super().find(event)

    def matching(self, query):
        return (
            self.objects if self.mood == "careless" and query.QueryRetrieveLevel == "STUDY" else super().matching(query)
        )

    def move(self, event):
        self.moved.append(event.identifier.StudyInstanceUID)
        if self.mood == "unregistered":
            yield None, None
        elif self.mood == "aborting":
            event.assoc.abort()
        else:
            for step, answer in enumerate(super().move(event)):
                if self.mood == "stalling" and step == 20:
                    self.relent.wait(120)
                    return
                yield answer


class Patient:
    """Each has a today of their own, or one test's exam would be taken for a correction of another's."""

    def __init__(self, number):
        self.patient_id, self.today = f"P{number}", TODAY + timedelta(number)

    def __call__(self, images, days_ago=0, **fields):
        day = self.day(days_ago).replace("-", "")
        return as_study(images, **{"PatientID": self.patient_id, "StudyDate": day} | fields)

    def day(self, days_ago):
        return str(self.today - timedelta(days_ago))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("node")) as node:
        pacs = MoodyPacs("LDCT", node.port)
        yield node.configure(pacs.port, "[priors]\ndeadline_seconds = 15").start(), pacs
        pacs.close()


@pytest.fixture
def site(running):
    """The shared node and an emptied PACS, and a way to make studies of a patient of this test's own."""
    node, pacs = running
    pacs.objects, pacs.received, pacs.queries, pacs.moved, pacs.mood = [], [], [], [], None
    return node, pacs, Patient(next(NUMBERS))


def test_the_choice_is_the_latest_and_the_one_nearest_a_year_ago():
    known = [
        Retrieval(
            day=TODAY - timedelta(days), rank=rank, study_uid=str(days), series_uid=f"{days}.{rank}", state="found"
        )
        for days in (90, 200, 380, 740, 1100)
        for rank in (1, 0)
    ]
    study = Study(day=TODAY, chosen_priors=[], excluded_priors=[])
    assert [one.to_fetch.series_uid for one in wanted(study, known)] == ["90.0", "380.0"]
    known[1].state, study.wants_oldest = RetrievalState.PASSED_OVER, True
    assert [one.to_fetch.series_uid for one in wanted(study, known)] == ["90.1", "380.0", "1100.0"]


def test_a_careless_archive_never_yields_another_patients_exam(site, chest, prior_chest, abdomen):
    node, pacs, study = site
    right, nearer = study(prior_chest, 420), study(abdomen, 365, SeriesDescription="Chest")
    decoys = [
        study(prior_chest, 360, PatientID="SOMEONE"),
        study(prior_chest, 361, IssuerOfPatientID="B"),
        study(chest, -5),
    ]
    pacs.mood, pacs.objects = "careless", [image for images in (right, nearer, *decoys) for image in images]
    pacs.route(current := study(chest, IssuerOfPatientID="A"))
    findings = node.findings(current)
    assert (findings["prior"], findings["prior_dates"]) == ("compared", [study.day(420)])
    assert pacs.moved == [nearer[0].StudyInstanceUID, right[0].StudyInstanceUID]
    assert [nodule["change"] for nodule in findings["nodules"]] == ["growing", "stable"]
    assert {result.StudyInstanceUID for result in pacs.received} == {current[0].StudyInstanceUID}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"PatientBirthDate": "19710101"}, "birth date"),
        ({"PatientSex": "M"}, "sex"),
        ({"IssuerOfPatientID": "B"}, "issuer"),
    ],
)
def test_a_conflict_rejects_the_prior_unseen(fields, words, site, clear_chest):
    node, pacs, study = site
    pacs.objects = study(clear_chest, 365, **fields)
    pacs.route(current := study(clear_chest))
    findings = node.findings(current)
    assert (findings["prior"], findings["lung_rads"], pacs.moved) == ("rejected", "0", [])
    assert words in findings["prior_reason"]


def test_another_persons_chest_under_the_same_id_is_rejected(site, chest, stranger):
    node, pacs, study = site
    pacs.objects = study(stranger, 365)
    pacs.route(current := study(chest))
    findings = node.findings(current)
    assert (findings["prior"], findings["lung_rads"], findings["provisional"]) == ("rejected", "4A", True)
    assert {nodule["change"] for nodule in findings["nodules"]} == {"unknown"}
    assert "PertinentOtherEvidenceSequence" not in pacs.received[-1]


@pytest.mark.parametrize("patient_id", ["", "P*", "P?1", "P\\1"])
def test_an_unsearchable_id_is_never_asked_for(patient_id, site, clear_chest):
    node, pacs, study = site
    pacs.route(current := study(clear_chest, PatientID=patient_id))
    findings = node.findings(current)
    assert (findings["prior"], findings["lung_rads"]) == ("unavailable", "0")
    asked_for = [text(query, "PatientID") for query in pacs.queries if query.QueryRetrieveLevel == "STUDY"]
    assert patient_id not in asked_for  # other tests' exams are still looking out for a late prior


@pytest.mark.parametrize(
    ("mood", "words"),
    [
        ("failing", "0xC001"),
        ("unregistered", "register AE title LDCT"),
        ("aborting", "register AE title LDCT"),
        ("stalling", "stalled"),
    ],
)
def test_an_unavailable_prior_is_reported_on_time_and_superseded_later(mood, words, site, clear_chest):
    node, pacs, study = site
    pacs.mood, pacs.objects = mood, study(clear_chest, 365)
    pacs.route(current := study(clear_chest))
    findings = node.findings(current)
    assert (findings["prior"], findings["lung_rads"]) == ("unavailable", "0")
    assert words in findings["prior_reason"]
    pacs.mood = None
    pacs.relent.set()
    pacs.relent.clear()
    findings = node.findings(current, revision=2)
    assert (findings["prior"], findings["lung_rads"]) == ("compared", "1")
    first, second = [result for result in pacs.received if result.Modality == "SR"]
    series = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert "Revision 2" in impression(second)
    assert node.studies(pacs.objects[0].StudyInstanceUID) == []


def test_an_enhanced_ct_prior_is_not_taken_for_a_scout(site, clear_chest):
    node, pacs, study = site
    pacs.objects = enhanced(study(clear_chest, 365))
    pacs.route(current := study(clear_chest))
    assert node.findings(current)["prior"] == "compared"


def screen(exam, *lesions):
    return ct_series(phantom.chest(lesions, exam=exam, shift_mm=(exam, -exam, 2 * exam), spacing=SMALL), TODAY)


def test_nodules_keep_their_uids_over_the_years_and_own_exams_are_not_retrieved(site):
    node, pacs, study = site
    stays, goes, comes = phantom.CURRENT[0], phantom.Lesion((70, 10, 50), 8), phantom.Lesion((-80, 40, -20), 9)
    reports = []
    for exam, lesions in enumerate(([stays, goes], [stays, goes], [stays, comes])):
        images = study(screen(exam, *lesions), 365 * (2 - exam))
        pacs.objects = pacs.objects + images
        pacs.route(images)
        reports.append(node.findings(images))
    new, old = reports[-1]["nodules"]
    assert (new["change"], new["lung_rads"], old["change"], old["lung_rads"]) == ("new", "4B", "stable", "2")
    assert old["tracking_uid"] == reports[0]["nodules"][0]["tracking_uid"] == reports[1]["nodules"][0]["tracking_uid"]
    assert len(old["history"]) == 2
    assert [gone["tracking_uid"] for gone in reports[-1]["resolved"]] == [reports[0]["nodules"][1]["tracking_uid"]]
    assert pacs.moved == []


def test_the_oldest_screen_is_fetched_only_when_there_is_a_nodule(site, chest, prior_chest, clear_chest):
    node, pacs, study = site
    pacs.objects = study(prior_chest, 365) + study(prior_chest, 730) + study(prior_chest, 1095)
    pacs.route(current := study(clear_chest))
    assert node.findings(current)["prior_dates"] == [study.day(365)]
    pacs.route(current := study(chest))
    assert node.findings(current)["prior_dates"] == [study.day(days) for days in (1095, 365)]


def test_a_second_archive_is_searched(node, pacs, chest, prior_chest):
    archive = MemoryPacs("LDCT", node.port, title="VNA")
    archive.objects = prior_chest
    try:
        node.configure(pacs.port, f'[[archives]]\nae_title = "VNA"\nhost = "127.0.0.1"\nport = {archive.port}').start()
        pacs.route(changed(chest))
        assert node.findings(chest)["prior"] == "compared"
        assert until(lambda: pacs.received)
        assert archive.received == []
    finally:
        archive.close()
