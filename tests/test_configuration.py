"""The file, `init`, `doctor`, and the documents that are held to the code."""

import json
import re
import socket

import pytest
from pydicom import uid

from dicom_node.admin import reach
from dicom_node.admin.doctor import examine
from dicom_node.admin.template import reference
from dicom_node.assemble.frames import CT_CLASSES
from dicom_node.cli import main
from dicom_node.demo.pacs import MemoryPacs
from dicom_node.dimse.find_scu import Find
from dicom_node.dimse.retrieve_scu import RETRIEVE_CLASSES
from dicom_node.dimse.syntaxes import DECODABLE, RESULT_CLASSES
from dicom_node.errors import PeerError, UserError
from dicom_node.settings import load_settings
from tests.support import needs
from tests.support.ports import free_port
from tests.support.servers import Dcmqrscp, Orthanc
from tests.test_devices import broken_gpu  # noqa: F401

SHORT = (needs.ROOT / "config/minimal.toml").read_text()


@pytest.fixture
def load(tmp_path):
    def loaded(text, encoding="utf-8"):
        (tmp_path / "node.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "node.toml")

    return loaded


@pytest.mark.parametrize("path", sorted((needs.ROOT / "config").glob("*.toml")), ids=lambda path: path.name)
def test_the_examples_load(path):
    assert "PACS" in load_settings(path).all_archives


def test_a_file_from_notepad_and_the_environment(load, monkeypatch):
    assert load(SHORT.replace("\n", "\r\n"), "utf-8-sig") == load(SHORT)
    monkeypatch.setenv("LDCT_PACS__PORT", "104")
    monkeypatch.setenv("LDCT_CONSOLE__PASSWORD", "12345678")
    settings = load(SHORT)
    assert (settings.pacs.port, settings.pacs.ae_title, settings.console.password.get_secret_value()) == (
        104,
        "PACS",
        "12345678",
    )


@pytest.mark.parametrize("name", ["LDCT_NODE", "ldct_node", "LDCT_PACS", "LDCT_ARCHIVES", "LDCT_CONSOLE"])
@pytest.mark.parametrize("value", ["/opt/ldct-node", "1", "null", '"a"'])
def test_a_stray_variable_is_ignored_and_named(name, value, load, monkeypatch):
    monkeypatch.setenv("LDCT_NODE__PORT", "104")
    meant = load(SHORT)
    monkeypatch.setenv(name, value)
    assert (load(SHORT), meant.node.port) == (meant, 104)
    assert name in next(examine(meant)).detail


def test_a_mistake_in_the_environment_names_its_variable(load, monkeypatch):
    monkeypatch.setenv("LDCT_SENDERS", '[{"ae_title": "CT1"}]')
    assert load(SHORT).senders[0].ae_title == "CT1"
    monkeypatch.setenv("LDCT_NODE__PROT", "104")
    with pytest.raises(UserError, match=r"Did you mean port.*LDCT_NODE__PROT"):
        load(SHORT)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("quiet_seconds", "quite_seconds", "node.quite_seconds: unknown key. Did you mean quiet_seconds?"),
        ("[pacs]", "[PACS]", "PACS: unknown key. Did you mean pacs?"),
        ("quiet_seconds", "image_days", "It belongs under [retention]"),
        ("port = 4242", "port = 70000", "pacs.port: Input should be less than or equal to 65535"),
        ("port = 4242", "", "pacs.port: is required"),
        ('"LDCT"', '"A TITLE THAT IS TOO LONG"', "node.ae_title: an AE title is 1 to 16"),
        ('"LDCT"', "“LDCT”", "line 3"),
        ("[pacs]", "[archives]", "write [[archives]]"),
        ("port = 4242", 'port = 4242\nresults = ["segs"]', "pacs.results[1]: Input should be 'summary', 'sr', 'seg'"),
        ("[pacs]", '[analysis]\naccept = { StationNam = "1" }\n[pacs]', "Did you mean StationName?"),
        ("[pacs]", "[hl7]\nport = 2575\n[pacs]", "give both port and senders"),
        ("[pacs]", '[hl7]\nport = 1\nsenders = ["10.0.0.*"]\n[pacs]', "hl7.senders[1]: give an IP address"),
        ("[pacs]", '[hl7.destinations]\nhost = "a"\n[pacs]', "write [[hl7.destinations]]"),
        (
            "[pacs]",
            '[[fhir.destinations]]\nuri = "a"\n[pacs]',
            "fhir.destinations[1].uri: unknown key. Did you mean url?",
        ),
        ("[pacs]", '[[fhir.destinations]]\nurl = "http://a"\ntoken = "b"\n[pacs]', "starts with https://"),
        ("[pacs]", '[[dicomweb.archives]]\nurl = "http://a"\nlabel = "PACS"\n[pacs]', "given twice"),
        ("port = 4242", 'port = 4242\naddress = "*"', 'a host name, or "any"'),
        ("port = 4242", "port = 4242\ntls = true", "no [tls] section"),
    ],
)
def test_a_mistake_names_the_key_and_the_cause(old, new, words, load):
    with pytest.raises(UserError, match=re.escape(words)):
        load(SHORT.replace(old, new))


def test_init_writes_a_file_whose_every_example_is_valid(tmp_path, load):
    path = tmp_path / "new.toml"
    assert main(["init", "--config", str(path), "--pacs-host", 'odd"host']) == 0
    assert (load_settings(path).pacs.host, load_settings(path).node.data_dir) == ('odd"host', tmp_path / "ldct-data")
    assert main(["init", "--config", str(path)]) == 2
    everything = re.sub(r"^# (\[|\w+ = )", r"\1", path.read_text(), flags=re.MULTILINE)
    everything = everything.replace('password = ""', 'password = "no example of one is given"')
    everything = re.sub(r"^(token|token_file) = .*", "", everything, flags=re.MULTILINE)  # one way to sign in
    everything = everything.replace('client_secret = ""', 'client_secret = "nor of this"')
    assert load(everything).destinations[0].ae_title == "OTHER"


def failures(node):
    return {check.name: check.detail for check in examine(node.settings) if not check.ok}


def test_the_doctor_on_a_wrong_port_a_busy_one_and_an_unwritable_folder(node, capsys):
    node.configure(free_port())
    with socket.create_server(("127.0.0.1", node.port)):
        failed = failures(node)
    assert set(failed) == {"port", "PACS C-ECHO"}
    assert "Check host and port in this node's file" in failed["PACS C-ECHO"]
    node.config.write_text(node.config.read_text().replace('"data"', '"node.toml/data"'))
    assert main(["doctor", "--json", "--config", str(node.config)]) == 1
    (disk,) = [check for check in json.loads(capsys.readouterr().out) if check["name"] == "disk"]
    assert "cannot be written" in disk["detail"]


def test_the_doctor_on_an_unregistered_title(node, tmp_path):
    with Orthanc(tmp_path / "orthanc", node.port, DicomModalities={}) as orthanc:
        failed = failures(node.configure(orthanc.start().port))
        assert f"register AE title LDCT at 127.0.0.1:{node.port}" in failed["PACS C-FIND"]
        assert orthanc.request("/instances") == []
    with Dcmqrscp(tmp_path / "strict", node.port) as archive:
        assert failures(node.configure(archive.start().port)) == {}


def test_the_doctor_on_an_unknown_move_destination(node):
    class Unaware(MemoryPacs):
        def move(self, event):
            yield None, None

    pacs = Unaware("LDCT", node.port)
    failed = failures(node.configure(pacs.port))
    pacs.close()
    assert "register AE title LDCT" in failed["PACS C-MOVE"]


def test_the_doctor_on_a_refused_class(node):
    class Picky(MemoryPacs):
        def storage_classes(self):
            return [RESULT_CLASSES["sr"], RESULT_CLASSES["summary"]]

    pacs = Picky("LDCT", node.port)
    failed = failures(node.configure(pacs.port))
    pacs.close()
    assert list(failed) == ["PACS results"]
    assert "PACS refuses Segmentation Storage" in failed["PACS results"]


def test_the_doctor_on_a_gpu_that_cannot_be_used(broken_gpu, node):  # noqa: F811
    check = next(check for check in examine(node.configure(1).settings) if check.name == "models")
    assert (check.ok, check.warning) == (True, True)
    assert re.search("on cpu. torch sees a GPU but cannot use it.*(driver|CUDA)", check.detail)


def test_the_webhook_and_an_hl7_peer_are_tried_and_sent_nothing(load):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        settings = load(f'{SHORT}[[hl7.destinations]]\nlabel = "RIS"\nhost = "127.0.0.1"\nport = {port}')
        assert reach.echo(settings, "RIS").startswith("RIS answered")
        address = f"http://127.0.0.1:{port}/SECRET"
        assert reach.webhook(address).startswith("takes a connection")
        for _ in range(2):
            with server.accept()[0] as connection:
                assert connection.recv(9) == b""
    for wrong in (address, "SECRET.example.org", "https://127.0.0.1:SECRET"):
        with pytest.raises((PeerError, UserError), match=r"programme\.webhook") as fault:
            reach.webhook(wrong)
        assert "SECRET" not in str(fault.value)
    with pytest.raises(UserError, match="PACS, RIS"):
        reach.echo(settings, "EHR")


def test_the_configuration_reference_is_current():
    assert "\n".join(reference()) in (needs.ROOT / "docs/configuration.md").read_text() + "\n", "run `make docs`"


def test_the_conformance_statement_lists_what_the_code_negotiates():
    rows = re.findall(r"^\| (.+?) \| `([\d.]+)` \|", (needs.ROOT / "docs/conformance.md").read_text(), re.MULTILINE)
    services = (
        "1.2.840.10008.1.1",
        "1.2.840.10008.1.20.1",
        uid.KeyObjectSelectionDocumentStorage,
        Find,
        *RETRIEVE_CLASSES.values(),
    )
    assert set(rows) == {(uid.UID(u).name, u) for u in (*DECODABLE, *RESULT_CLASSES.values(), *CT_CLASSES, *services)}
