"""Messages that come in: as senders really write them, twice, from strangers, and too long."""

import re
import socket
import ssl
from contextlib import closing, contextmanager

import hl7
import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from dicom_node.admin import actions, exams
from dicom_node.hl7.listener import Listener
from storage import admissions, patients, registry
from storage.patients import PatientId
from storage.tables.messages import Order, OrderedAnalysis
from tests.support import needs
from tests.support.interfaces import Medplum, exchange, framed, merge, message, order, read_frame
from tests.support.ports import free_port
from tests.support.servers import until
from tests.support.studies import changed, reports
from tests.test_messages import Ward
from tests.test_receiver import certificate

UPDATE = message("ADT^A08", "EVN|A08", "PID|||A||Größe^Jörg", "PV1||O")


@pytest.fixture
def ward():
    with closing(Ward()) as made:
        yield made.configure()


@contextmanager
def listening(ward, **options):
    ward.configure(hl7={"port": free_port(), "senders": ["127.0.0.1"], "bind": "127.0.0.1"} | options)
    listener = Listener(ward.site)
    try:
        yield ward.site.settings.hl7.port
    finally:
        listener.stop()


def names(ward):
    return [one["patient_name"] for one in exams.search(ward.site)]


def ids(ward, patient_id, issuer=""):
    return {who.patient_id for who in patients.aliases_of(ward.node.database, PatientId(patient_id, issuer))}


def rows(site, table):
    with site.database.reading() as session:
        return session.scalars(select(table)).all()


@pytest.mark.parametrize(
    "content",
    [
        *(UPDATE.replace("\r", end) for end in ("\r", "\n", "\r\n", "\r\r")),
        "\ufeff" + UPDATE.rstrip(),
        UPDATE.replace("EVN|A08", "NTE|||one\nline\rmore\r\nand more"),
        UPDATE.replace("|||A||", "|||A|stray \\ and\rbreak|"),
        UPDATE.replace("^~\\&", "^~\\&#").replace("2.5.1", "2.9.7"),
        UPDATE.replace("|", "!").replace("^", "*"),
        UPDATE.replace("UNICODE UTF-8", "8859/1").encode("latin-1"),
        UPDATE.replace("UNICODE UTF-8", ""),
        UPDATE.replace("|||A||", "|||123^^^USSSA^SS~A^^^MAIN^MR||Alias^^^^^^A~").replace("Jörg", "Jörg^^^^^L"),
        UPDATE + "NTE|||" + "x" * 300_000,
    ],
    ids=range(13),
)
def test_a_message_as_senders_write_it_gives_the_same_result(content, ward):
    ward.screen()
    with listening(ward) as port:
        answer = exchange(port, content)
    assert (answer["MSA.1"], answer["MSA.2"], names(ward)) == ("AA", hl7.parse(UPDATE)["MSH.10"], ["Größe^Jörg"])


def test_a_sender_that_names_no_character_set(ward):
    ward.screen()
    content = UPDATE.replace("UNICODE UTF-8", "").encode("latin-1")
    with listening(ward) as port:
        assert "MSH-18" in exchange(port, content)["MSA.3"]
    with listening(ward, charsets={"127.0.0.0/8": "8859/1"}) as port:
        assert (exchange(port, content)["MSA.1"], names(ward)) == ("AA", ["Größe^Jörg"])


def test_every_message_is_answered_and_the_connection_goes_on(ward, caplog):
    ward.screen("SECRET")
    cases = [
        (b"", "AE"),
        (b"\xff\x00 not HL7", "AE"),
        ("MSH|^~\\&", "AE"),
        (message("ADT^A08"), "AE"),
        (message("ADT^A08", 'PID|||""'), "AE"),
        (message("ADT^A08", "PID|||SECRET^^^X~OTHER^^^Y"), "AE"),
        (message("ADT^A08", "PID|||SECRET", charset="EBCDIC"), "AE"),
        (message("ADT^A08", "PID|||SECRET^^^ELSEWHERE||Other^Person||19300101"), "AE"),
        (message("ADT^A40", "PID|||B", "MRG|SECRET", "PID|||C"), "AE"),
        (merge("SECRET", "*"), "AE"),
        (UPDATE * 2, "AE"),
        (UPDATE + "NTE|\r" * 6000, "AE"),
        (UPDATE + "NTE|||" + "x" * (3 << 20), "AE"),
        (message("ORU^R01"), "AR"),
        (message("ADT^A01", "PID|||SECRET||Other"), "AA"),
        (UPDATE.replace("2.5.1|||", "2.5.1|||AL"), "CA"),
    ]
    with listening(ward) as port, socket.create_connection(("127.0.0.1", port), 30) as connection:
        connection.sendall(b"".join(framed(content) for content, _ in cases))
        answers = [read_frame(connection) for _ in cases]
    assert [hl7.parse(one[1:-2].decode())["MSA.1"] for one in answers] == [code for _, code in cases]
    assert (ids(ward, "SECRET"), names(ward), "SECRET" in caplog.text) == ({"SECRET"}, ["Phantom^Chest"], False)


def test_a_message_is_accepted_only_once_it_is_stored(ward, monkeypatch):
    def fail(*_):
        raise OperationalError("", None, OSError())

    with listening(ward) as port:
        with monkeypatch.context() as patch:
            patch.setattr(admissions, "note_receipt", fail)
            assert (exchange(port, text := merge("B", "A"))["MSA.1"], ids(ward, "A")) == ("AR", {"A"})
        assert (exchange(port, text)["MSA.1"], ids(ward, "A")) == ("AA", {"A", "B"})


def test_a_repeated_or_late_message_undoes_nothing(ward):
    images = ward.screen()
    first, second, late = (
        message("ADT^A08", f"PID|||A||{name}", at=at)
        for name, at in (("One", "2025"), ("Two", "2025"), ("Old", "2024"))
    )
    merged = merge("B", "A")
    assert [ward.hear(one) for one in (first, second, first, late, merged)] == ["AA"] * 5
    ward.node.act("unlink", images, "B")
    assert (ward.hear(merged), ids(ward, "A"), names(ward)) == ("AA", {"A"}, ["Two"])


def test_renames_are_followed_but_not_by_a_stranger_who_gets_the_old_id(ward):
    def filed_under(images):
        with ward.node.database.reading() as session:
            return registry.person_of(session, ward.node.study(images)).patient_id

    images, seen = ward.screen(PatientBirthDate="19600101"), []
    for new, old in ("BA", "CB", "AC", "DA"):
        ward.hear(merge(f"{new}||||19600101", old, "A47"))
        seen.append(filed_under(images))
    assert (seen, filed_under(ward.screen(PatientBirthDate="19550505"))) == (list("BCAD"), "A")


@pytest.mark.parametrize(("own", "imaged"), [("MAIN", ""), ("", "MAIN")])
def test_another_issuers_patient_with_the_same_id_is_left_alone(own, imaged, ward):
    ward.configure(hl7={"issuer": own}).screen(IssuerOfPatientID=imaged)
    for text in (message("ADT^A08", "PID|||A^^^OTHER||Stranger"), merge("B^^^OTHER", "A^^^OTHER")):
        assert ward.hear(text) == "AA"
    assert (names(ward), ids(ward, "A", imaged)) == (["Phantom^Chest"], {"A"})
    assert ward.hear(merge("C", "A")) == ("AA" if own else "AE")
    ward.hear(merge("C^^^MAIN", "A^^^MAIN"))
    assert ids(ward, "C", imaged) == {"A", "C"}


def test_only_listed_senders_and_trusted_certificates(ward, tmp_path):
    ward.screen()
    with listening(ward, senders=["192.0.2.1"]) as port, socket.create_connection(("127.0.0.1", port), 30) as stranger:
        assert read_frame(stranger) == b""
    assert "add it to hl7.senders" in exams.audit_trail(ward.site, 1)[0]["text"]
    for name in ("node", "ris"):
        certificate(tmp_path, name)
    ward.configure(
        tls={"certificate": tmp_path / "node.crt", "key": tmp_path / "node.key", "trusted": tmp_path / "ris.crt"}
    )
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    client.load_verify_locations(tmp_path / "node.crt")

    def send():
        with client.wrap_socket(socket.create_connection(("127.0.0.1", port), 30), server_hostname="127.0.0.1") as line:
            line.sendall(framed(UPDATE))
            assert b"MSA|AA" in read_frame(line)

    with listening(ward, tls=True) as port:
        with pytest.raises((OSError, AssertionError)):
            send()
        assert names(ward) == ["Phantom^Chest"]
        client.load_cert_chain(tmp_path / "ris.crt", tmp_path / "ris.key")
        send()


@pytest.mark.parametrize(
    ("procedure", "is_screen"),
    [
        ("71271", True),
        ("IMG1^LDCT", True),
        ("IMG2^CT Thorax Früherkennung", True),
        ("IMG3^Lung cancer screening", True),
        ("IMG4^Screening mammogram", False),
        ("IMG5^XR chest, screening", False),
        ("IMG6^CT chest angio, PE", False),
        ("IMG7^CT head", False),
    ],
)
def test_which_orders_are_for_a_screen(procedure, is_screen, ward):
    assert (ward.hear(order("A", "1", procedure=procedure)), len(rows(ward.site, Order))) == ("AA", is_screen)


def test_the_guides_sample_messages_work(ward):
    samples = re.findall(r"```\n(MSH[^`]*?\|RIS\|[^`]*)```", (needs.ROOT / "docs/interfaces.md").read_text())
    assert [ward.hear(one) for one in samples] == ["AA", "AA"]
    assert (ids(ward, "4711"), [one.accession for one in rows(ward.site, Order)]) == ({"4711", "9042"}, ["A123"])


def test_an_order_outlasts_an_outage_and_ends_when_it_is_cancelled_or_purged(ward):
    for patient in "AB":
        ward.scan(patient, 1, routed=False, archived=True)
    ward.is_down = True
    omi = message("OMI^O23", "PID|||A", "ORC|NW", "TQ1|1||||||20260310", "OBR|1|||71271", "IPC|N1||1.2.3")
    assert [ward.hear(one) for one in (omi, omi, order("B", "2"), order("B", "2", "CA"))] == ["AA"] * 4
    ward.is_down = False
    ward.node.wait()
    assert [(one.accession, one.study_uid, len(one.requested)) for one in rows(ward.site, Order)] == [
        ("N1", "1.2.3", 1),
        ("2", "", 0),
    ]
    assert len(rows(ward.site, OrderedAnalysis)) == len(list((ward.folder / "history").iterdir())) == 1
    actions.purge(ward.site, "A", None, "tester")
    assert (
        rows(ward.site, OrderedAnalysis) == ward.site.spool.keys("priors") == list((ward.folder / "history").iterdir())
    )


def test_an_order_keeps_no_prior_of_somebody_else(ward):
    ward.scan("A", 1, routed=False, archived=True)
    for image in ward.copies[0]:
        image.StudyDescription = image.SeriesDescription = image.BodyPartExamined = ""
    ward.hear(order("A", "1", born="19300101"))
    assert (rows(ward.site, OrderedAnalysis), list((ward.folder / "history").iterdir())) == ([], [])


def test_a_running_node_has_the_prior_ready_when_the_ordered_screen_comes(node, pacs, chest, prior_chest, tmp_path):
    port, patient, pacs.objects = free_port(), chest[0].PatientID, changed(prior_chest, PatientID="FORMER")
    with Medplum(tmp_path / "medplum") as medplum:
        receiver = f'[[hl7.destinations]]\nhost = "127.0.0.1"\nport = {medplum.start().hl7_port}'
        node.configure(pacs.port, f'[hl7]\nport = {port}\nsenders = ["127.0.0.1"]\n{receiver}').start()
        for text in (merge(f"{patient}^^^MAIN", "FORMER^^^MAIN"), order(f"{patient}^^^MAIN", "N1")):
            assert medplum.send(port, text) == "AA"
        until(lambda: "a prior was analysed" in node.log(), why=node.log)
        assert (node.studies(), pacs.received, len(pacs.moves)) == ([], [], 1)
        pacs.route(chest)
        findings = node.findings(chest)
        assert (findings["prior"], len(pacs.moves), len(reports(pacs))) == ("compared", 1, 1)
        assert [(one.status, one.category) for one in medplum.messages()] == [("R", "Lung-RADS 4B")]
