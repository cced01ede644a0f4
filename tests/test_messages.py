"""Results as HL7 and FHIR: what they say, in which order, and what counts as delivered."""

import json
import shutil
import ssl
from base64 import b64decode, b64encode
from contextlib import closing
from dataclasses import replace
from datetime import date

import pytest
from fhir.resources.R4B.bundle import Bundle
from hypothesis import HealthCheck, settings, strategies as st
from hypothesis.stateful import rule

from dicom_node.admin import actions, doctor, exams
from dicom_node.delivery.statement import Statement
from dicom_node.fhir.bundle import transaction
from dicom_node.hl7 import inbox
from dicom_node.hl7.oru import oru
from dicom_node.peers import deliver
from dicom_node.settings import Settings
from dicom_node.workflow import signing
from inference.findings import Findings
from storage import deliveries, messages, patients
from storage.errors import NotAllowed
from storage.messages import Outgoing
from storage.patients import PatientId
from storage.studies import Subject
from storage.tables.messages import Message
from storage.tables.people import User
from tests import test_state_machine
from tests.support.interfaces import Gateway, Medplum, Oru, Ris, ack, framed, merge, message
from tests.support.ports import free_port
from tests.support.studies import changed
from tests.test_lung_rads import solid
from tests.test_receiver import certificate
from tests.test_rule_properties import exam

ANNA = User(name="anna", full_name="Müller^Anna")


class Ward(test_state_machine.Hospital):
    """The state machine's tiny exams, with real messages for every destination but the PACS."""

    def configure(self, **sections):
        site = self.node.site
        values = {name: getattr(site.settings, name) for name in Settings.model_fields}
        self.node.site = self.site = replace(site, settings=Settings(**values | sections))
        return self

    def file(self, name, claimed):
        if name == "PACS":
            return super().file(name, claimed)
        return deliver(self.node.site, name, claimed)

    def screen(self, patient="A", year=2, **fields):
        self.scan(patient, year, routed=False, archived=False)
        self.copies[-1] = images = changed(self.copies[-1], **{"AccessionNumber": f"N{len(self.copies)}"} | fields)
        self.store("routed", images)
        self.node.run()
        return images

    def sign(self, images, **decisions):
        study = self.node.study(images)
        signing.sign(self.site, study, signing.Reading(revision=study.to_read.number, **decisions), ANNA, "anna")
        self.node.run()

    def hear(self, text):
        answer = inbox.answer(self.node.site, text.encode(), "127.0.0.1", "UNICODE UTF-8")
        self.node.run()
        return answer.decode().split("MSA|")[1][:2]

    def close(self):
        self.stack.close()
        self.node.database.engine.dispose()
        shutil.rmtree(self.folder)


@pytest.fixture
def ward():
    with closing(Ward()) as made:
        yield made.configure()


@pytest.fixture
def ris(ward):
    with Ris() as receiver:
        ward.configure(hl7={"destinations": [{"host": "127.0.0.1", "port": receiver.port, "label": "RIS"}]})
        yield receiver


@pytest.fixture(scope="module")
def medplum(tmp_path_factory):
    with Medplum(tmp_path_factory.mktemp("medplum")) as server:
        yield server.start()


def told(ris):
    return [(one.patient, one.status, one.category) for one in ris.received]


def delivery(ward, images, name):
    return [one for one in ward.node.shown(images)["deliveries"] if one["destination"] == name][-1]


def test_medplum_follows_an_exam_from_its_first_result_to_its_withdrawal(ward, medplum):
    receiver = {"host": "127.0.0.1", "port": medplum.hl7_port}
    with Gateway(medplum.http_port) as gateway:
        server = {"url": f"{gateway.base}/fhir", "patient_system": "urn:oid:2.999.1"}
        ward.configure(hl7={"destinations": [receiver]}, fhir={"destinations": [server]})
        images = ward.screen("OLD", SpecificCharacterSet="ISO_IR 192", PatientName="Größe|&~^Jörg^^Dr.")
        study_uid, states = images[0].StudyInstanceUID, []

        def look():
            (report,) = medplum.reports(study_uid)
            patient = medplum.get(report["subject"]["reference"])["identifier"][0]["value"]
            results = [medplum.get(one["reference"])["status"] for one in report["result"]]
            states.append((patient, report["status"], report["conclusionCode"][0]["text"], len(results)))
            assert set(results) == {report["status"]}
            return report

        assert "9.0 mm" in b64decode(look()["presentedForm"][0]["data"]).decode()
        for step in (
            lambda: ward.sign(images),
            lambda: ward.node.act("resend", images),
            lambda: ward.hear(merge("NEW", "OLD")),
            lambda: ward.sign(images, reject=[ward.node.findings(images)["nodules"][0]["tracking_uid"]]),
            lambda: ward.node.act("dismiss", images),
        ):
            step()
            report = look()
    assert states == [
        ("OLD", "preliminary", "Lung-RADS 4A", 2),
        *[("OLD", "final", "Lung-RADS 4A", 2)] * 2,
        ("NEW", "corrected", "Lung-RADS 4A", 2),
        ("NEW", "corrected", "Lung-RADS 1", 1),
        ("NEW", "entered-in-error", "Withdrawn", 1),
    ]
    observations = medplum.search("Observation", subject=report["subject"]["reference"])
    assert [one["status"] for one in observations] == ["entered-in-error"] * 2
    for request in (one for one in gateway.asked if one.body):
        Bundle.model_validate_json(request.body)
    first, signed, *_ = heard = medplum.messages(study_uid)
    assert [(one.patient, one.status, one.category) for one in heard] == [
        (patient, status, category) for (patient, _, category, _), status in zip(states, "RFFCCC", strict=True)
    ]
    assert [first.message[at] for at in ("MSH.9.1.3", "OBR.18", "PID.5.1.1", "PID.5.1.5")] == [
        "ORU_R01",
        "N1",
        "Größe|&~",
        "Dr.",
    ]
    assert (first.value("RID50155", 1), first.value("RID50155", 1, field=6)) == ("9.0", "mm")
    assert (signed.message["OBR.32.1.1.2"], signed.value("18748-4", field=11)) == ("Müller", "F")
    assert "former ID" in heard[3].value("18748-4")


def test_a_patient_id_that_looks_like_a_query_finds_nobody_else(ward, medplum):
    ward.configure(fhir={"destinations": [{"url": medplum.url, "label": "EHR", "patient_system": "urn:oid:2.999.1"}]})
    studies = [*map(ward.screen, ("X", "X,Y", "X&Y=Z")), ward.screen("X", IssuerOfPatientID="ELSEWHERE")]
    subjects = {medplum.reports(images[0].StudyInstanceUID)[0]["subject"]["reference"] for images in studies}
    assert (len(subjects), "holds a |" in delivery(ward, ward.screen("X|Y"), "EHR")["reason"]) == (4, True)


def statement(findings, status="preliminary"):
    fields = {"patient_id": "A", "issuer": "", "patient_name": "", "accession": "", "control_id": "1"}
    sent = Message(revision=1, status=status, created_at=1e9, **fields)
    return Statement(
        Outgoing(sent, "key", Subject("1.2", day=date(2026, 1, 2)), findings.model_dump_json(), [], False, "")
    )


def in_doubt():
    gone = exam([solid(4)]).nodules[0].model_dump() | {"was_very_suspicious": True}
    return Findings(status="analysed", lung_rads="1", provisional=True, lung_rads_note="It is gone.", resolved=[gone])


@pytest.mark.parametrize(
    ("findings", "status", "category"),
    [
        (exam([]), "preliminary", "Lung-RADS 1"),
        (Findings(status="refused", reason="Too\r\nthick|≥5 mm \\"), "preliminary", "Not analysed"),
        (Findings(status="failed", reason="It failed."), "preliminary", "Not analysed"),
        (exam([], limitations=("The apices are cut off.",)), "preliminary", "Lung-RADS 0"),
        (in_doubt(), "preliminary", "Needs review"),
        (exam([]), "withdrawn", "Withdrawn"),
    ],
)
def test_only_a_negative_exam_reads_as_one(findings, status, category, tmp_path):
    peers = {"hl7": {"destinations": [{"host": "h", "port": 1}]}, "fhir": {"destinations": [{"url": "http://h"}]}}
    site = Settings(node={"data_dir": tmp_path}, senders=[{"ae_title": "A"}], **peers)
    said, is_negative = statement(findings, status), category == "Lung-RADS 1"
    result, bundle = Oru(oru(said, site, site.hl7.destinations[0])), transaction(said, site.fhir.destinations[0])
    Bundle.model_validate(bundle)
    assessment, flag = bundle["entry"][1]["resource"], "N" if is_negative else "A"
    assert (result.category, assessment["valueCodeableConcept"]["text"]) == (category, category)
    assert (result.value("18748-4", field=8), assessment["interpretation"][0]["coding"][0]["code"]) == (flag, flag)
    assert result.value("NODULE-COUNT") == ("0" if is_negative else None)
    assert findings.status != "refused" or "Too\rthick|≥5 mm \\" in result.value("18748-4")
    assert assessment["status"] in ("preliminary", "entered-in-error")  # neither validator knows the statuses


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (lambda oru: ack(oru, "CA"), "sent"),
        (lambda oru: ack(oru)[:-1], "sent"),
        (lambda oru: ack(oru).replace(b"\rMSA", b"\r\nMSA").replace(b"\r\x1c", b"\x1c"), "sent"),
        (lambda oru: ack(oru, "AE", "OTHER") + ack(oru), "sent"),
        (lambda oru: ack(oru, "AA", "OTHER"), "pending"),
        (lambda oru: ack(oru, "AR"), "pending"),
        (lambda oru: ack(oru, "OK"), "pending"),
        (lambda oru: framed(oru.text), "pending"),
        (lambda oru: b"HTTP/1.1 200 OK\r\n\r\n", "pending"),
        (lambda oru: b"", "pending"),
        (lambda oru: ack(oru, "AE"), "failed"),
    ],
)
def test_only_an_accepting_ack_for_that_message_counts_and_a_repeat_is_the_same_message(answer, state, ward, ris):
    ris.answer = answer
    images = ward.screen("SECRET")
    for _ in range(5):
        ward.node.wait(60)
    shown = delivery(ward, images, "RIS")
    assert (shown["state"], "SECRET" in str(shown["reason"])) == (state, False)
    if state != "sent":
        ris.answer = ack
        assert len(exams.search(ward.site, state="attention")) == 1
        ward.node.act("retry", images)
        assert delivery(ward, images, "RIS")["state"] == "sent"
    assert len({one.text for one in ris.received}) == 1


def test_after_an_outage_only_the_newest_is_sent_and_nothing_unheard_is_withdrawn(ward):
    port = free_port()
    ward.configure(hl7={"destinations": [{"host": "127.0.0.1", "port": port, "preliminary_status": "P"}]})
    signed, dismissed, _ = ward.screen("A"), ward.screen("B"), ward.screen("C")
    ward.sign(signed)
    ward.node.act("dismiss", dismissed)
    with Ris(port=port) as ris:
        ward.node.wait()
    assert sorted(told(ris)) == [("A", "F", "Lung-RADS 4A"), ("C", "P", "Lung-RADS 4A")]


@pytest.mark.parametrize("first_ack", [ack, lambda oru: b""])
def test_the_wrong_patients_result_is_withdrawn_before_the_right_ones_is_sent(first_ack, ward, ris):
    ris.answer = first_ack
    images = ward.screen("WRONG")
    ris.answer = lambda oru: ack(oru, "AR")
    ward.store("routed", changed(images, PatientID="RIGHT"))
    ward.node.run().wait()
    assert {one.patient for one in ris.received} == {"WRONG"}
    with pytest.raises(NotAllowed, match="still to be delivered"):
        ward.node.act("delete", images)
    ris.answer = ack
    ward.node.wait()
    assert told(ris)[-2:] == [("WRONG", "C", "Withdrawn"), ("RIGHT", "R", "Lung-RADS 4A")]


def test_a_withdrawal_that_was_refused_is_retried_and_does_not_unseat_the_correction(ward, ris):
    images = ward.screen("WRONG")
    ris.answer = lambda oru: ack(oru, "AE" if oru.patient == "WRONG" else "AA")
    ward.store("routed", changed(images, PatientID="RIGHT"))
    for _ in range(6):
        ward.node.wait(60)
    assert delivery(ward, images, "RIS, as a correction")["state"] == "failed"
    ris.answer = ack
    ward.node.act("retry", images)
    assert [one.patient for one in ris.received[-3:]] == ["RIGHT", "WRONG", "RIGHT"]


def test_an_unlinking_or_another_accession_number_takes_the_result_from_where_it_was_filed(ward, ris):
    old, new = ward.screen("OLD", 1), ward.screen("NEW", 2)
    ward.hear(merge("NEW^^^MAIN", "OLD^^^MAIN"))
    assert ward.node.findings(new)["prior"] == "compared"
    ward.node.act("unlink", new, "OLD")
    assert ward.node.findings(new)["prior"] == "none"
    ward.store("routed", changed(old, AccessionNumber="OTHER"))
    ward.node.run()
    of_old = [one for one in ris.received if one.value("113014") == old[0].StudyInstanceUID]
    assert [(one.patient, one.message["OBR.18"], one.category == "Withdrawn") for one in of_old] == [
        ("OLD", "N1", False),
        ("NEW", "N1", False),
        ("NEW", "N1", True),
        ("OLD", "N1", False),
        ("OLD", "N1", True),
        ("OLD", "OTHER", False),
    ]


def test_a_signed_report_stands_when_the_pacs_sends_the_study_again_after_a_merge(ward, ris):
    ward.sign(images := ward.screen("OLD"))
    ward.hear(merge("NEW", "OLD"))
    ward.store("routed", merged := changed(images, PatientID="NEW"))
    assert (ward.node.run().shown(merged)["review"], told(ris)[2:]) == ("amendment", [("NEW", "C", "Lung-RADS 4A")])
    ward.sign(merged)
    assert told(ris)[3:] == [("NEW", "C", "Withdrawn"), ("NEW", "F", "Lung-RADS 4A")]


def test_an_exam_that_fails_after_its_report_takes_that_back(ward, ris):
    images = ward.screen()
    for path in (ward.folder / "routed").glob("*/*"):
        path.write_bytes(b"damaged")
    assert ward.node.act("reanalyse", images).study(images).state == "failed"
    assert [one.category for one in ris.received] == ["Lung-RADS 4A", "Withdrawn"]


def test_a_merge_that_comes_while_a_message_is_on_its_way_is_not_lost(ward, ris):
    def merge_first(oru):
        ris.answer = ack
        inbox.answer(ward.site, merge("NEW", "OLD", "A47").encode(), "127.0.0.1", "ASCII")
        return ack(oru)

    ris.answer = merge_first
    ward.screen("OLD")
    assert [one.patient for one in ris.received] == ["OLD", "NEW"]


def test_shadow_mode_and_signed_only_hold_messages_back(ward, ris):
    live = ward.site.settings.node
    held = ward.configure(node=live.model_copy(update={"shadow": True})).screen("A")
    unsigned = ward.configure(node=live, review={"send_preliminary": False}).screen("B")
    assert told(ris) == []
    ward.sign(unsigned)
    ward.sign(held)
    assert told(ris) == [("B", "F", "Lung-RADS 4A")]
    ward.node.act("resend", held)
    assert told(ris)[1:] == [("A", "F", "Lung-RADS 4A")]


def test_a_new_name_shows_everywhere_unseats_no_signature_and_is_purged(ward, ris):
    images = ward.screen("MARKED", PatientName="Before^Jo")
    ward.sign(images)
    assert ward.hear(message("ADT^A08", "PID|||MARKED^^^MAIN||Renamed^Jo")) == "AA"
    assert [[one["patient_name"] for one in exams.search(ward.site, name)] for name in ("renamed", "before")] == [
        ["Renamed^Jo"]
    ] * 2
    assert (ward.node.act("reanalyse", images).shown(images)["review"], len(ris.received)) == ("signed", 2)
    ward.node.act("resend", images)
    assert ris.received[-1].message["PID.5"] == "Renamed"
    ward.hear(merge("MARKED2^^^MAIN", "MARKED^^^MAIN"))
    actions.purge(ward.site, "MARKED2", None, "tester")
    stored = b"".join(path.read_bytes() for path in ward.folder.glob("node.sqlite*"))
    assert [word for word in (b"MARKED", b"Renamed", b"Before") if word in stored] == []


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (None, "pending"),
        ((200, "text/html", b"<p>Log in"), "pending"),
        ((200, "application/fhir+json", b'{"entry": [{"response": {"status": "201"}}]}'), "pending"),
        ((302, "", b""), "pending"),
        ((401, "", b""), "pending"),
        ((422, "", b"SECRET"), "failed"),
    ],
)
def test_a_fhir_answer_that_confirms_nothing_is_no_delivery_and_a_repeat_doubles_nothing(answer, state, ward, medplum):
    with Gateway(medplum.http_port) as gateway:
        gateway.answer = lambda request, forward: forward(request) and answer if request.body else forward(request)
        images = ward.configure(fhir={"destinations": [{"url": f"{gateway.base}/fhir", "label": "EHR"}]}).screen(
            "SECRET"
        )
        for _ in range(4):
            ward.node.wait(60)
        shown = delivery(ward, images, "EHR")
    assert (shown["state"], "SECRET" in shown["reason"]) == (state, False)
    assert len(medplum.reports(images[0].StudyInstanceUID)) == len(medplum.search("Patient", identifier="SECRET")) == 1


def test_tls_and_credentials_with_a_token_that_ends_early(ward, medplum, tmp_path):
    for name in ("node", "peer"):
        certificate(tmp_path, name)
    secure, tokens = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    secure.load_cert_chain(tmp_path / "peer.crt", tmp_path / "peer.key")
    secure.load_verify_locations(tmp_path / "node.crt")
    secure.verify_mode = ssl.CERT_REQUIRED

    def guard(request, forward):
        if request.path == "/token":
            assert (request.headers["Authorization"], request.body) == ("Basic YTpi", b"grant_type=client_credentials")
            tokens.append(f"t{len(tokens)}")
            return 200, "application/json", json.dumps({"access_token": tokens[-1], "expires_in": 3600}).encode()
        return forward(request) if request.headers["Authorization"] == f"Bearer {tokens[-1]}" else (401, "", b"")

    def failures(**server):
        ward.configure(fhir={"destinations": [{"url": f"{gateway.base}/fhir", "label": "EHR"} | server]})
        return {one.name: one.detail for one in doctor.interfaces(ward.site.settings) if not one.ok}

    with Ris(secure) as ris, Gateway(medplum.http_port, secure) as gateway:
        gateway.answer = guard
        own = {"certificate": tmp_path / "node.crt", "key": tmp_path / "node.key", "trusted": tmp_path / "peer.crt"}
        ward.configure(tls=own, hl7={"destinations": [{"host": "127.0.0.1", "port": ris.port, "tls": True}]})
        assert failures(tls=True, token_url=f"{gateway.base}/token", client_id="a", client_secret="b") == {}
        tokens.append("revoked")
        images = ward.screen()
        assert (ward.node.shown(images)["delivery"], len(ris.received), len(tokens)) == ("sent", 1, 3)
        (tmp_path / "token").write_text("\ufefft2\r\n")
        assert failures(tls=True, token_file=tmp_path / "token") == failures(tls=True, token="t2") == {}
        assert "credentials" in failures(tls=True, token="wrong")["EHR results"]
        ward.configure(tls=own | {"trusted": tmp_path / "node.crt"})
        assert ["certificate" in detail for detail in failures(tls=True).values()] == [True, True]


def test_http_basic(ward, medplum):
    wanted = f"Basic {b64encode('nöde:p@ss:wörd'.encode()).decode()}"
    with Gateway(medplum.http_port) as gateway:
        gateway.answer = lambda ask, forward: forward(ask) if ask.headers["Authorization"] == wanted else (401, "", b"")
        server = {"url": f"{gateway.base}/fhir", "label": "EHR", "client_id": "nöde"}
        images = ward.configure(fhir={"destinations": [server | {"client_secret": "wrong"}]}).screen()
        assert "Check the credentials" in delivery(ward, images, "EHR")["reason"]
        ward.configure(fhir={"destinations": [server | {"client_secret": "p@ss:wörd"}]}).node.wait()
    assert (delivery(ward, images, "EHR")["state"], len(medplum.reports(images[0].StudyInstanceUID))) == ("sent", 1)


class Correspondence(Ward):
    """Whatever happens, the receiver ends up with each exam's current result under its patient, and nothing else."""

    def __init__(self):
        super().__init__()
        self.ris, self.seen = self.stack.enter_context(Ris()), []
        self.configure(hl7={"destinations": [{"host": "127.0.0.1", "port": self.ris.port, "label": "RIS"}]})
        self.ris.answer, self.mood = self.receive, "AA"

    def receive(self, oru):
        if self.mood == "AR":
            return ack(oru, "AR")
        self.seen.append(oru)
        return ack(oru) if self.mood == "AA" else b""

    @rule(mood=st.sampled_from(["AA", "AR", "the ACK is lost"]))
    def receiver_changes_mood(self, mood):
        self.node.run()
        self.mood = mood

    @rule(survivor=st.sampled_from("ABC"), retired=st.sampled_from("ABC"))
    def patients_are_merged(self, survivor, retired):
        self.floors.clear()
        assert self.hear(merge(survivor, retired)) == "AA"

    @rule()
    def killed_while_sending(self):
        if claimed := deliveries.claim(self.node.database, "RIS"):
            messages.begin(self.node.database, claimed)
        messages.resume(self.node.database)
        self.crash_and_restart()

    def everything_ends(self):
        self.mood = "AA"
        self.node.wait()
        super().everything_ends()
        for study in self.exams():
            theirs = {
                who.patient_id for who in patients.aliases_of(self.node.database, PatientId(study.patient_id, ""))
            }
            heard = [one for one in self.seen if one.value("113014") == study.study_uid]
            numbers = [int(one.value("REVISION")) for one in heard if one.category != "Withdrawn"]
            assert numbers == sorted(numbers), "out of order"
            if study.state == "reported":
                last = [one for one in heard if one.category != "Withdrawn"][-1]
                assert (int(last.value("REVISION")), last.patient in theirs) == (study.result.number, True), "lost"
                assert last is [one for one in heard if one.patient == last.patient][-1], "withdrawn by mistake"
            elif own := [one for one in heard if int(one.value("REVISION")) in {r.number for r in study.reports}]:
                assert own[-1].category == "Withdrawn", "it still stands"


TestCorrespondence = Correspondence.TestCase
TestCorrespondence.settings = settings(max_examples=5, stateful_step_count=20, suppress_health_check=list(HealthCheck))
