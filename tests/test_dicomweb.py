"""DICOMweb against Orthanc, behind a gateway that has other servers' habits, and rejection notes."""

import json
import re
from datetime import date

import pytest
from pydicom import uid

from dicom_node.admin import doctor, exams
from dicom_node.admin.backfill import backfill
from dicom_node.dicomweb.qido import querying
from dicom_node.dimse.syntaxes import RESULT_CLASSES
from dicom_node.errors import PeerError
from dicom_node.peers import sources
from dicom_node.priors.patient import KnownPatient
from dicom_node.priors.search import Search
from storage.old_results import delete_old_results
from storage.patients import PatientId
from storage.tables.exams import Retrieval
from tests.support import needs
from tests.support.interfaces import Gateway, web_orthanc
from tests.support.pacs import WaywardPacs
from tests.support.servers import run
from tests.support.stepped import SteppedNode
from tests.support.studies import as_study, changed, reports, save

JSON = "application/dicom+json"


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with web_orthanc(tmp_path_factory.mktemp("orthanc"), 1) as server:
        yield server.start()


@pytest.fixture
def gateway(orthanc):
    with Gateway(orthanc.http_port) as server:
        yield server


@pytest.fixture
def configure(node, stepped, pacs, gateway):
    def configured(*sections, more=""):
        peer = f'url = "{gateway.base}/dicom-web"\nlabel = "VNA"\n'
        text = "".join(f"[[dicomweb.{section}]]\n{peer}" for section in sections)
        return SteppedNode(node.configure(pacs.port, text + more).site, stepped.pipeline)

    return configured


def state(node, images, name):
    return [(one["state"], one["reason"]) for one in node.shown(images)["deliveries"] if one["destination"] == name][-1]


def test_priors_come_from_orthanc_and_results_go_there(configure, orthanc, gateway, pacs, chest, prior_chest):
    node = configure("archives", "destinations")
    assert [one.ok for one in doctor.interfaces(node.site.settings)] == [True, True]
    orthanc.upload(prior_chest)
    orthanc.upload(as_study(prior_chest[:12], PatientID=f"{chest[0].PatientID}0", StudyDate="20250601"))
    pacs.route(chest)
    findings = node.run().findings(chest)
    assert (findings["lung_rads"], findings["prior_dates"]) == ("4B", ["2025-03-04"])
    assert {one.SOPInstanceUID for one in orthanc.results(chest[0].StudyInstanceUID)} == {
        one.SOPInstanceUID for one in pacs.received
    }
    assert {one.headers["Host"] for one in gateway.asked} == {f"127.0.0.1:{gateway.port}"}
    syntaxes = {one.file_meta.TransferSyntaxUID for one in orthanc.results(chest[0].StudyInstanceUID)}
    assert syntaxes == {uid.ExplicitVRLittleEndian}
    assert not any("Transfer-Encoding" in one.headers for one in gateway.asked)


@pytest.mark.parametrize("fields", [{"PatientBirthDate": "19300101"}, {"IssuerOfPatientID": "OTHER"}])
def test_another_persons_exam_is_no_prior(fields, configure, orthanc, pacs, chest, prior_chest):
    patient = uid.generate_uid()[-12:]
    orthanc.upload(as_study(prior_chest[:12], PatientID=patient, **fields))
    pacs.route(images := as_study(chest, PatientID=patient))
    assert configure("archives").run().findings(images)["prior"] == "rejected"


def test_a_patient_id_that_must_be_escaped_is_found(configure, orthanc, prior_chest):
    site, ids = configure("archives").site, ("E 1", "E/1", "E,1", "E&1", "Eä1")
    for patient_id in ids:
        orthanc.upload(as_study(prior_chest[:10], PatientID=patient_id, SpecificCharacterSet="ISO_IR 192"))
    for patient_id in ids:
        search = Search(KnownPatient.named([PatientId(patient_id, "")], None, None), "", date.max)
        assert len(sources(site)[-1].find(search, 30)) == 1


def test_a_backfill_from_dicomweb(configure, orthanc, prior_chest):
    node, day = configure("archives"), date(2019, 1, 1)
    orthanc.upload(images := as_study(prior_chest[:10], PatientID="PAST", StudyDate="20190101"))
    assert list(backfill(node.site, node.site.settings.dicomweb.archives[0], day, day, 1, deliver=False)) == [
        (day, None)
    ]
    assert node.study(images).state == "queued"


def test_paging_and_a_retrieval_that_falls_short(configure, orthanc, gateway, prior_chest):
    site, images = configure("archives").site, as_study(prior_chest[:12], PatientID="PAGED")
    orthanc.upload(images)
    uids = images[0].StudyInstanceUID, images[0].SeriesInstanceUID
    for change in (lambda path: f"{path}&limit=5", lambda path: re.sub(r"&offset=\d+", "", path)):
        gateway.answer = lambda request, forward, change=change: (
            setattr(request, "path", change(request.path)) or forward(request)
        )
        with querying(site.settings, site.settings.dicomweb.archives[0], 30) as queries:
            assert queries.instances(*uids) == {image.SOPInstanceUID for image in images}
    series = Retrieval(study_uid=uids[0], series_uid=uids[1], instances=12)
    for answer in (
        lambda status, kind, body: (status, kind, body[: len(body) // 2]),
        lambda status, kind, body: (status, kind, body.replace(uids[0].encode(), uids[0][:-1].encode() + b"x")),
        lambda *_: (200, "text/html", b"<p>Log in"),
        lambda *_: (503, "", b""),
    ):
        gateway.answer = lambda request, forward, answer=answer: answer(*forward(request))
        with pytest.raises(PeerError, match="VNA"):
            sources(site)[-1].retrieve(series)
    assert len(site.spool.keys("priors")) == 1


def failure(status, reason):
    return (
        status,
        JSON,
        json.dumps({"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [reason]}}]}}).encode(),
    )


def test_an_object_is_stored_only_if_the_answer_or_a_query_says_so(configure, orthanc, gateway, pacs, chest):
    node, images = configure("destinations"), as_study(chest[::3])
    pacs.route(images)
    for post, expected in (
        (lambda forward: failure(202, 0xC000), "pending"),
        (lambda forward: failure(409, 0x0110), "pending"),
        (lambda forward: (200, JSON, b"{}"), "pending"),
        (lambda forward: (503, "", b""), "pending"),
        (lambda forward: failure(409, 45070), "sent"),
        (lambda forward: forward() and (200, "application/dicom+xml", b"<NativeDicomModel/>"), "sent"),
        (lambda forward: (200, f"{JSON}; charset=utf-8", forward()[2]), "sent"),
    ):
        gateway.answer = lambda request, forward, post=post: (
            post(lambda: forward(request)) if request.body else forward(request)
        )
        assert state(node.run().act("resend", images), images, "VNA")[0] == expected
    assert min(len(one.body) for one in gateway.asked if one.method == "POST") > 1000  # a repeat has its body too
    assert len(orthanc.results(images[0].StudyInstanceUID, "SR")) == 1


def test_orthanc_ignores_a_rejection_note_and_the_admin_is_told(configure, orthanc, pacs, chest):
    node, images = configure("destinations", more="rejection_notes = true"), as_study(chest[::3], PatientID="IOCM")
    pacs.route(images)
    delete_old_results(node.run().database, node.site.spool, 0)
    assert node.shown(images)["results_deleted"]
    node.act("dismiss", images)
    for _ in range(5):
        node.wait(60)
    study_uid, (outcome, reason) = images[0].StudyInstanceUID, state(node, images, "VNA, as a rejection note")
    assert (outcome, "still lists" in reason, len(exams.search(node.site, state="attention"))) == ("failed", True, 1)
    (note,) = orthanc.results(study_uid, "KO")
    assert (note.ConceptNameCodeSequence[0].CodeValue, note.PatientID) == ("113037", "IOCM")
    assert targets(note) == {one.SOPInstanceUID for one in orthanc.results(study_uid)}
    assert "KO" not in {one.Modality for one in pacs.received}
    orthanc.request(
        "/tools/bulk-delete",
        {"Resources": orthanc.request("/tools/find", {"Level": "Study", "Query": {"PatientID": "IOCM"}})},
    )
    assert state(node.act("retry", images), images, "VNA, as a rejection note")[0] == "sent"


def targets(note):
    (study,) = note.CurrentRequestedProcedureEvidenceSequence
    found = {one.value for one in study.iterall() if one.keyword == "ReferencedSOPInstanceUID"}
    assert found == {
        item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for item in note.ContentSequence
        if "ReferencedSOPSequence" in item
    }
    return found


class HidingPacs(WaywardPacs):
    """It hides what a note rejects, also if that comes again."""

    lists_results, hidden = True, frozenset()

    def storage_classes(self):
        return [*RESULT_CLASSES.values(), uid.KeyObjectSelectionDocumentStorage]

    def store(self, event):
        super().store(event)
        if self.received[-1].Modality == "KO":
            self.hidden |= targets(self.received[-1])
        self.objects = [one for one in self.objects if one.SOPInstanceUID not in self.hidden]
        return 0


def test_a_pacs_that_acts_on_notes_shows_only_the_current_result(node, stepped, chest, tmp_path, request):
    pacs, images = HidingPacs("LDCT", node.port), chest
    request.addfinalizer(pacs.close)
    stepped = SteppedNode(node.configure(pacs.port, pacs="rejection_notes = true").site, stepped.pipeline)

    def shown():
        return [(str(one.PatientName), one.SOPInstanceUID) for one in pacs.objects if one.Modality == "SR"]

    for copy in (images, changed(images, PatientName="Right^Name")):
        pacs.route(copy)
        stepped.run()
    (current,), note = shown(), pacs.received[-1]
    assert (current[0], note.ConceptNameCodeSequence[0].CodeValue) == ("Right^Name", "113001")
    assert note.ContentSequence[0].ConceptCodeSequence[0].CodeValue == "111220"
    checked = run(needs.program("dciodvfy"), save([note], tmp_path / "note") / "0000.dcm")
    assert [line for line in checked.stderr.splitlines() if line.startswith("Error")] == []
    pacs.route([note])
    assert not any("note names" in one["text"] for one in stepped.run().shown(images)["timeline"])
    for _ in range(2):
        assert stepped.act("dismiss", images) and shown() == []
        stepped.act("reinstate", images)
        assert [name for name, _ in shown()] == ["Right^Name"]
    assert len({one.SOPInstanceUID for one in reports(pacs)}) == len(reports(pacs)) == 4
    assert {one["state"] for one in stepped.shown(images)["deliveries"]} == {"sent"}
