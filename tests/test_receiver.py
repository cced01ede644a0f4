"""The listening side, against DCMTK."""

import inspect
import re
import socket
import stat
import struct
import threading
import time
from datetime import UTC, datetime, timedelta
from io import BytesIO
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from hypothesis import given, strategies as st
from pydicom import Dataset, dcmread, uid
from pydicom.filewriter import write_file_meta_info
from pynetdicom import AE, Association, build_context, dul, evt, fsm, timer, transport
from pynetdicom.dsutils import create_file_meta, encode
from pynetdicom.sop_class import Verification

from dicom_node import network
from dicom_node.admin import notices, senders
from dicom_node.admin.doctor import examine
from dicom_node.admin.exams import audit_trail
from dicom_node.demo.pacs import MemoryPacs, contexts_for
from dicom_node.dimse.find_scu import querying
from dicom_node.dimse.framing import file_header
from dicom_node.dimse.internals import hang_up, tune
from dicom_node.dimse.scp import listen, stop_listening
from dicom_node.dimse.scu import echo
from dicom_node.dimse.syntaxes import DECODABLE
from dicom_node.errors import PeerError
from storage import senders as stored_senders
from tests.support import needs
from tests.support.ports import free_port
from tests.support.servers import Process, in_background, listening, run, storescu, until
from tests.support.studies import as_series, changed, dose_report, save


@pytest.fixture
def receiver(node):
    entities = []

    def start(*arguments, **sections):
        entities.append(listen(node.configure(*arguments or [1], **sections).site))
        return node

    yield start
    for entity in entities:
        in_background(stop_listening, entity)


def spooled(node):
    return list((node.data / "routed").glob("*/*"))


def send(node, *images):
    association = AE("PACS").associate("127.0.0.1", node.port, contexts_for(images), "LDCT")
    tune(association)
    answers = [association.send_c_store(image) for image in images]
    association.release()
    return answers


@pytest.mark.parametrize(
    ("tool", "flag"),
    [
        *[(["dcmconv", "+ti"], "-xi"), (["dcmconv", "+tb"], "-xb"), (["dcmconv", "+td"], "-xd")],
        *[(["dcmcrle"], "-xr"), (["dcmcjpeg"], "-xs"), (["dcmcjpls"], "-xt"), (None, "-xv")],
    ],
)
def test_each_syntax_is_stored_whole_and_privately(tool, flag, receiver, chest, tmp_path):
    node, images = receiver(), changed(chest[50:51])
    if not tool:
        images[0].compress(uid.JPEG2000Lossless, generate_instance_uid=False)
    path = save(images, tmp_path / "in") / "0000.dcm"
    if tool:
        run(needs.program(tool[0]), *tool[1:], path, path, check=True)
    assert storescu(node.port, path, flag, "-R").returncode == 0
    (stored,) = spooled(node)
    assert (dcmread(stored).pixel_array == chest[50].pixel_array).all()
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    assert stat.S_IMODE(node.data.stat().st_mode) == 0o700


def test_whatever_else_a_study_holds_is_taken(receiver, chest):
    (private,) = as_series(chest[:1], SOPClassUID="1.3.12.2.1107.5.9.1", SpecificCharacterSet="ISO IR 100")
    node = receiver()
    assert [answer.Status for answer in send(node, dose_report(chest), private)] == [0, 0]
    assert len(spooled(node)) == 2


@pytest.mark.parametrize("value", ["../../etc/passwd", "", "1.2/3", "1." * 40 + "1"])
def test_a_uid_that_is_none_is_refused_by_name(value, receiver, chest):
    node = receiver()
    (answer,) = send(node, *changed(chest[:1], StudyInstanceUID=value))
    assert (answer.Status, answer.ErrorComment, spooled(node)) == (
        0xC000,
        "StudyInstanceUID is missing or is not a UID",
        [],
    )


def test_a_full_disk_is_out_of_resources(receiver, chest):
    node = receiver(node="min_free_mb = 999999999")
    assert (send(node, chest[0])[0].Status, spooled(node)) == (0xA700, [])


@pytest.mark.parametrize(
    ("calling", "called", "logged"),
    [
        ("STRANGER", "LDCT", "'STRANGER'"),
        ("PACS", "ELSE", "'ELSE'"),
        ("FAR", "LDCT", "another address"),
        ("NEAR", "LDCT", None),
    ],
)
def test_only_known_titles_from_their_addresses_may_call(calling, called, logged, receiver, caplog):
    node = receiver(
        1,
        '[[senders]]\nae_title = "FAR"\naddress = "127.9.0.0/16"\n'
        '[[senders]]\nae_title = "NEAR"\naddress = "localhost"',
    )
    done = run(needs.program("echoscu"), "-aet", calling, "-aec", called, "127.0.0.1", node.port)
    assert (done.returncode == 0) == (logged is None)
    assert logged is None or logged in caplog.text


def is_admitted(node, calling, source, called="LDCT"):
    entity = AE(calling)
    entity.add_requested_context(Verification)
    association = entity.associate("127.0.0.1", node.port, ae_title=called, bind_address=(source, 0))
    admitted = association.is_established
    association.release()
    return admitted


def test_a_title_is_tied_to_its_host_unless_the_site_says_any(receiver):
    node = receiver(1, '[[senders]]\nae_title = "BARE"\n[[senders]]\nae_title = "ROAMING"\naddress = "Any"')
    admitted = {
        title: [is_admitted(node, title, source) for source in ("127.0.0.1", "127.0.0.2")]
        for title in ("PACS", "BARE", "ROAMING")
    }
    assert admitted == {"PACS": [True, False], "BARE": [True, False], "ROAMING": [True, True]}
    assert "BARE has no address" in notices.configuration(node.settings)[0]


def test_a_hosts_last_address_holds_while_the_name_server_is_away(monkeypatch):
    def look_up(*_):
        if (answer := answers.pop(0)) is None:
            raise socket.gaierror
        return [(0, 0, 0, "", (answer, 0))]

    answers = ["192.0.2.1", None, "192.0.2.2", "192.0.2.2"]
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(network, "_TRUSTED_SECONDS", -1)
    callers = ("192.0.2.1", "::ffff:192.0.2.1", "192.0.2.1", "192.0.2.2")
    assert [network.is_from("pacs.example.org", caller) for caller in callers] == [True, True, False, True]


def test_a_rejected_sender_is_listed_until_the_setting_that_it_names_admits_it(receiver):
    node, callers = receiver(), [("PACS", "127.0.0.2"), ('NEW "CT"', "127.0.0.3")]
    assert not any(is_admitted(node, *caller) for caller in callers * 2)
    assert not is_admitted(node, "PACS", "127.0.0.1", "LDTC")
    mistyped, *listed = senders.rejected(node.configure(1).site)
    assert [(one["ae_title"], one["address"]) for one in reversed(listed)] == callers
    assert "It called LDTC. Have it call LDCT" in mistyped["why"]
    node.port = free_port()
    receiver(1, "\n".join(one["setting"] for one in listed))
    assert all(is_admitted(node, *caller) for caller in [*callers, ("PACS", "127.0.0.1")])
    senders.forget_admitted(node.site)
    assert stored_senders.count(node.site.database) == 1
    for number in range(stored_senders.MOST + 5):
        stored_senders.note(node.site.database, f"CT{number}", "LDCT", "192.0.2.1")
    assert stored_senders.count(node.site.database) == stored_senders.MOST


def test_a_refused_transfer_syntax_is_in_the_audit_trail_once(receiver):
    node, contexts = receiver(), [build_context(uid.CTImageStorage, uid.JPEGBaseline8Bit)]
    for _ in range(2):
        assert not AE("PACS").associate("127.0.0.1", node.port, contexts, "LDCT").is_established
    (event,) = until(lambda: audit_trail(node.site, 9), 10)
    assert "'PACS' offered CT images in JPEG Baseline" in event["text"]


def test_probes_and_oversized_pdus_leave_nothing_behind(receiver, chest):
    node = receiver()
    threads = threading.active_count()
    for at in range(300):
        with socket.create_connection(("127.0.0.1", node.port)) as probe:
            probe.sendall(b"GET / HTTP/1.0\r\n\r\n" * (at % 3 == 0))
    with socket.create_connection(("127.0.0.1", node.port), 10) as connection:
        connection.sendall(struct.pack(">BBL", 1, 0, 2**31))
        assert connection.recv(100) == b""
    until(lambda: threading.active_count() <= threads, 10)
    assert send(node, chest[0])[0].Status == 0


def p_data(*values):
    body = b"".join(struct.pack(">LBB", len(value) + 2, 1, flags) + value for flags, value in values)
    return struct.pack(">BxL", 4, len(body)) + body


LAYOUTS = {
    "one PDU": lambda command, data: p_data((3, command), (2, data)),
    "small PDUs": lambda command, data: (
        p_data((3, command))
        + b"".join(p_data((0, data[at : at + 500])) for at in range(0, len(data), 500))
        + p_data((2, b""))
    ),
    "a split command": lambda command, data: (
        p_data((1, command[:20])) + p_data((3, command[20:]), (0, data[:64]), (2, data[64:]))
    ),
    "aborted": lambda command, data: p_data((3, command), (0, data[:9000])) + struct.pack(">BxLL", 7, 4, 0),
    "a value past its PDU": lambda command, data: (
        p_data((3, command)) + struct.pack(">BxLLBB", 4, 9006, 99999, 1, 2) + data[:9000]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_image_is_stored_whole_or_not_at_all_however_its_pdus_are_cut(layout, receiver, chest):
    node, image, command = receiver(), chest[50], Dataset()
    command.CommandGroupLength, command.AffectedSOPClassUID, command.CommandField = 0, image.SOPClassUID, 1
    command.MessageID, command.Priority, command.CommandDataSetType = 77, 0, 1
    command.AffectedSOPInstanceUID = image.SOPInstanceUID
    association = AE("PACS").associate(
        "127.0.0.1",
        node.port,
        contexts_for([image]),
        "LDCT",
        evt_handlers=[(evt.EVT_DIMSE_RECV, lambda event: answers.append(event.message.command_set))],
    )
    answers = []
    association.dul.socket.send(LAYOUTS[layout](encode(command, True, True), encode(image, False, True)))
    until(lambda: answers or association.is_aborted, 20)
    association.release()
    if layout in ("aborted", "a value past its PDU"):
        assert (answers, spooled(node)) == ([], [])
        return
    (answer,), (stored,) = answers, map(dcmread, spooled(node))
    assert (answer.Status, answer.MessageIDBeingRespondedTo, answer.AffectedSOPInstanceUID) == (
        0,
        77,
        image.SOPInstanceUID,
    )
    assert (stored.PixelData, stored.file_meta.MediaStorageSOPInstanceUID) == (image.PixelData, image.SOPInstanceUID)


@given(st.from_regex(r"[12](\.[1-9][0-9]{0,8}){1,6}", fullmatch=True), st.sampled_from(DECODABLE))
def test_a_stored_files_header_is_what_pydicom_would_write(instance, syntax):
    meta = create_file_meta(sop_class_uid=uid.CTImageStorage, sop_instance_uid=instance, transfer_syntax=syntax)
    del meta.ImplementationVersionName
    write_file_meta_info(expected := BytesIO(), meta, enforce_standard=False)
    assert file_header(uid.CTImageStorage, instance, syntax) == bytes(128) + b"DICM" + expected.getvalue()


def test_an_association_that_the_peer_aborts_ends_at_once(node):
    class Aborting(MemoryPacs):
        def find(self, event):
            event.assoc.abort()
            yield from ()

    archive = Aborting("LDCT", node.port)
    archive.entity.maximum_associations = 100
    settings = node.configure(archive.port).settings
    for _ in range(20):  # it is a race
        began = time.monotonic()
        with pytest.raises(PeerError, match="broke off"), querying(settings, settings.pacs, 60) as queries:
            queries.instances("1.2", "1.2.3")
        assert time.monotonic() - began < 9
        until(lambda: not queries.association.is_alive(), 9)
        hang_up(queries.association)
    in_background(archive.close)


def test_pynetdicoms_internals_are_as_they_are_relied_on():
    assert "self.socket.recv(pdu_length)" in inspect.getsource(dul.DULServiceProvider._read_pdu_data)
    assert "gc.collect" in inspect.getsource(transport.AssociationServer.service_actions)
    assert "self.dimse.get_msg(block=False)" in inspect.getsource(Association._run_reactor)
    assert "self._reactor_checkpoint.clear()" in inspect.getsource(Association.send_c_get)
    loop = inspect.getsource(dul.DULServiceProvider.run_reactor)
    assert all(part in loop for part in ("self._is_transport_event()", "self._run_loop_delay", "self._idle_timer"))
    assert "self.to_provider_queue.put(" in inspect.getsource(dul.DULServiceProvider.send_pdu)
    assert "if primitive is None:" in inspect.getsource(Association.run_reactor)
    assert "self._accepted_cx[context_id]" in inspect.getsource(Association._serve_request)
    assert [fsm.TRANSITION_TABLE[event, "Sta6"] for event in ("Evt10", "Evt17")] == ["DT-2", "AA-4"]
    assert set(re.findall(r"\btime\.(\w+)\(", inspect.getsource(timer))) == {"time"}
    assert "self._servers" in inspect.getsource(AE.shutdown)


def certificate(folder, name, days_left=30):
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    made = x509.CertificateBuilder(
        subject, subject, key.public_key(), 1, now - timedelta(90), now + timedelta(days_left)
    )
    made = made.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(made.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return ["+tls", folder / f"{name}.key", folder / f"{name}.crt", "+cf", folder / "node.crt"]


TLS = '[tls]\ncertificate = "node.crt"\nkey = "node.key"\ntrusted = "pacs.crt"'


def test_tls_with_client_certificates_both_ways(receiver, node, chest, tmp_path):
    _, trusted, unknown = (certificate(node.folder, name) for name in ("node", "pacs", "unknown"))
    port, folder = free_port(), save(chest[:2], tmp_path / "in")
    receiver(port, TLS, pacs="tls = true")
    with socket.create_connection(("127.0.0.1", node.port)):  # a silent caller holds nobody up
        for flags in ([], unknown, ["+tla", "+cf", node.folder / "node.crt"]):
            assert storescu(node.port, folder, *flags).returncode != 0
        assert spooled(node) == []
        assert storescu(node.port, folder, *trusted).returncode == 0
    assert len(spooled(node)) == 2
    for flags, accepted in ((trusted, True), (unknown, False)):
        with Process(tmp_path / "scp") as scp:
            scp.launch(needs.program("storescp"), *flags, "-aet", "PACS", "--ignore", port)
            until(lambda: listening(port), 20)
            if accepted:
                echo(node.settings, node.settings.pacs)
            else:
                with pytest.raises(PeerError, match="certificate"):
                    echo(node.settings, node.settings.pacs)


def test_the_doctor_names_expired_certificates_on_each_side(node, tmp_path):
    certificate(node.folder, "node", days_left=-1)
    flags, port = certificate(node.folder, "pacs", days_left=-1), free_port()
    with Process(tmp_path / "scp") as scp:
        scp.launch(needs.program("storescp"), *flags, "--ignore", port)
        until(lambda: listening(port), 20)
        failed = {c.name: c.detail for c in examine(node.configure(port, TLS, pacs="tls = true").settings) if not c.ok}
    assert "expired" in failed["certificate"]
    assert "expired. Renew it there" in failed["PACS C-ECHO"]
