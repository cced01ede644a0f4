"""Peers for HL7, FHIR and DICOMweb, all on loopback: Medplum, and stand-ins that misbehave to order."""

import itertools
import shutil
import socket
import socketserver
import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import hl7
import requests

from tests.support import needs
from tests.support.ports import free_port
from tests.support.servers import Orthanc, Process, listening, until

_DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
_numbers = itertools.count(1)


class Medplum(Process):
    """An HL7 receiver, an HL7 sender and a FHIR server that validates what it is sent. It keeps all in memory."""

    def __init__(self, folder):
        super().__init__(folder)
        self.hl7_port, self.http_port = free_port(), free_port()
        self.base = f"http://127.0.0.1:{self.http_port}"
        self.url = f"{self.base}/fhir"

    def start(self):
        if not (needs.ROOT / "node_modules/@medplum").exists():
            needs.lacking("Medplum: run `npm ci`")
        self.launch(
            shutil.which("node") or needs.lacking("Node.js"),
            Path(__file__).with_name("medplum.js"),
            self.hl7_port,
            self.http_port,
        )
        until(lambda: listening(self.http_port) or self.process.poll() is not None, 60, self.log)
        assert self.process.poll() is None, self.log()
        return self

    def send(self, port, message):
        """Gives the ACK's code."""
        return hl7.parse(requests.post(f"{self.base}/hl7/{port}", message.encode(), timeout=60).json())["MSA.1"]

    def messages(self, study_uid=None):
        found = map(Oru, requests.get(f"{self.base}/hl7", timeout=60).json())
        return [one for one in found if study_uid in (None, one.value("113014"))]

    def get(self, path, **query):
        answer = requests.get(f"{self.url}/{path}", query, timeout=60)
        answer.raise_for_status()
        return answer.json()

    def search(self, kind, **query):
        return [entry["resource"] for entry in self.get(kind, _count=1000, **query).get("entry", ())]

    def reports(self, study_uid):
        found = self.search("DiagnosticReport")
        return [one for one in found if one["imagingStudy"][0]["identifier"]["value"] == f"urn:oid:{study_uid}"]


class Oru:
    """A result, as its receiver reads it."""

    def __init__(self, text):
        self.text, self.message = text, hl7.parse(text)
        self.control_id, self.patient, self.status = (self.message[at] for at in ("MSH.10", "PID.3", "OBR.25"))
        self.category = self.value("RID50134", component=2)

    def value(self, code, nodule="", *, field=5, component=1):
        for at, _ in enumerate(self.message.segments("OBX"), 1):
            if (self.message[f"OBX{at}.3"], self.message[f"OBX{at}.4"]) == (code, str(nodule)):
                return self.message[f"OBX{at}.{field}.1.{component}"]
        return None


def message(kind, *segments, charset="UNICODE UTF-8", at="20260301120000"):
    """Each has a control ID of its own."""
    header = f"MSH|^~\\&|RIS|MAIN|LDCT||{at}||{kind}|M{next(_numbers)}|P|2.5.1||||||{charset}"
    return "\r".join([header, *segments]) + "\r"


def merge(survivor, retired, trigger="A40"):
    return message(f"ADT^{trigger}", f"EVN|{trigger}", f"PID|||{survivor}", f"MRG|{retired}")


def order(patient, accession, control="NW", procedure="71271^CT LUNG SCREENING^C4", day="20260310", born=""):
    obr = f"OBR|1|P{accession}||{procedure}{'|' * 14}{accession}"
    return message("ORM^O01", f"PID|||{patient}||||{born}", f"ORC|{control}|P{accession}|||||^^^{day}", obr)


def framed(content):
    return b"\x0b" + (content.encode() if isinstance(content, str) else content) + b"\x1c\r"


def read_frame(connection):
    """Empty once the connection has ended."""
    content = b""
    with suppress(ConnectionError):
        while not content.endswith(b"\x1c\r") and (more := connection.recv(1)):
            content += more
    return content


def exchange(port, content):
    """Sends one message, and gives its ACK."""
    with socket.create_connection(("127.0.0.1", port), 30) as connection:
        connection.sendall(framed(content))
        return hl7.parse(read_frame(connection)[1:-2].decode("latin-1"))


def ack(oru, code="AA", control_id=None):
    return framed(
        f"MSH|^~\\&|RIS||LDCT||20260101||ACK|1|P|2.5.1\rMSA|{code}|{control_id or oru.control_id}|{oru.patient}\r"
    )


class _Background:
    daemon_threads = allow_reuse_address = True

    def begin(self, secure):
        if secure:
            self.socket = secure.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Ris(_Background, socketserver.ThreadingTCPServer):
    """An MLLP receiver. `answer` gives the bytes that it sends back before it hangs up."""

    def __init__(self, secure=None, port=0):
        super().__init__(("127.0.0.1", port), None)
        self.received, self.answer = [], ack
        self.begin(secure)

    def finish_request(self, request, _):
        content = b""
        with suppress(OSError):
            while not content.endswith(b"\x1c\r") and (more := request.recv(1 << 16)):
                content += more
            if content.endswith(b"\x1c\r"):
                self.received.append(oru := Oru(content[1:-2].decode(errors="replace")))
                request.sendall(self.answer(oru))


class Gateway(_Background, ThreadingHTTPServer):
    """Stands before an HTTP server. `answer` is given each request and a way to pass it on, and gives a status,
    a content type and a body, or None to hang up.
    """

    def __init__(self, behind, secure=None):
        super().__init__(("127.0.0.1", 0), _Passing)
        self.behind, self.asked, self.answer = behind, [], lambda request, forward: forward(request)
        self.begin(secure)
        self.base = f"http{'s' if secure else ''}://127.0.0.1:{self.port}"

    def forward(self, request):
        connection = HTTPConnection("127.0.0.1", self.behind, timeout=60)
        connection.request(
            request.method, request.path, request.body or None, {**request.headers, "Accept-Encoding": "identity"}
        )
        answer = connection.getresponse()
        found = answer.status, answer.getheader("Content-Type", ""), answer.read()
        connection.close()
        return found


class _Passing(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.asked.append(
            request := SimpleNamespace(method=self.command, path=self.path, headers=self.headers, body=body)
        )
        with suppress(OSError):
            if answer := self.server.answer(request, self.server.forward):
                self.send_response(answer[0])
                self.send_header("Content-Type", answer[1])
                self.send_header("Content-Length", len(answer[2]))
                self.end_headers()
                self.wfile.write(answer[2])

    do_POST = do_GET

    def log_message(self, *_):
        pass


def web_orthanc(folder, node_port):
    """With DICOMweb under /dicom-web."""
    if not _DICOMWEB.exists():
        needs.lacking("Debian's orthanc-dicomweb")
    return Orthanc(folder, node_port, Plugins=[str(_DICOMWEB)])
