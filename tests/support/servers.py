"""The node and its peers as real processes, all on loopback."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path

from pydicom import dcmread
from sqlalchemy import select
from sqlalchemy.orm import selectinload

from dicom_node.assemble.identity import text
from dicom_node.settings import load_settings
from dicom_node.site import Site
from storage.tables.exams import Revision, Study
from storage.tables.states import SETTLED, DeliveryState
from tests.support import needs
from tests.support.ports import free_port

COMMAND = str(Path(sys.executable).with_name("ldct-node"))
NO_DELAY = {"TCP_NODELAY": "1"}
_UNHURRIED_SECONDS = 15


def run(*arguments, **options):
    environment = os.environ | NO_DELAY | options.pop("env", {})
    return subprocess.run(
        [*map(str, arguments)], capture_output=True, text=True, errors="replace", env=environment, **options
    )


def until(condition, seconds=180, why=""):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if value := condition():
            return value
        time.sleep(0.05)
    raise AssertionError(f"still waiting after {seconds} s\n{why() if callable(why) else why}")


def in_background(stop, *arguments):
    """A server takes half a second to notice that it should stop, which no test need wait for."""
    threading.Thread(target=stop, args=arguments).start()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def storescu(port, folder, *flags, calling="PACS", called="LDCT"):
    return run(needs.program("storescu"), "-aet", calling, "-aec", called, "+sd", *flags, "127.0.0.1", port, folder)


class Process:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.process = folder, None

    def launch(self, *arguments, env=None):
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*map(str, arguments)],
                stdout=log,
                stderr=log,
                env=os.environ | NO_DELAY | (env or {}),
                start_new_session=True,
            )

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def kill(self):
        if self.process:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class Node(Process):
    def __init__(self, folder):
        super().__init__(folder)
        self.port, self.console_port = free_port(), free_port()
        self.config, self.data = folder / "node.toml", folder / "data"

    def configure(self, pacs_port, more="", *, node="", pacs="", console="", quiet=None):
        """Without a `quiet` time, a sender may pause for long, and `finished` takes it that all has been sent."""
        self.is_hurried, quiet = quiet is None, quiet or _UNHURRIED_SECONDS
        self.config.write_text(
            f'[node]\nport = {self.port}\nbind = "127.0.0.1"\ndata_dir = "data"\nquiet_seconds = {quiet}\n{node}\n'
            f'[pacs]\nae_title = "PACS"\nhost = "127.0.0.1"\nport = {pacs_port}\n{pacs}\n'
            f"[console]\nport = {self.console_port}\n{console}\n{more}\n"
        )
        self.settings = load_settings(self.config)
        self.site = Site.open(self.settings)
        return self

    def launch_as(self, command, process, env=None):
        """Within a test run, its workers share that run's `memo`."""
        program, env = [COMMAND], env or {}
        if "TEST_MEMO" in os.environ:
            program = [sys.executable, "-m", "tests.support.launcher"]
            paths = filter(None, [str(needs.ROOT), env.get("PYTHONPATH")])
            env = env | {"PYTHONPATH": os.pathsep.join(paths), "TEST_HOLD": str(self.folder / "hold")}
        process.launch(*program, command, "--config", self.config, env=env)

    @contextmanager
    def holding_reports(self):
        """An exam stays `analysing` meanwhile, however fast the machine is."""
        (self.folder / "hold").touch()
        yield
        (self.folder / "hold").unlink()

    def end_quiet_time(self):
        for marker in (self.data / "arrivals").iterdir():
            with suppress(FileNotFoundError):
                os.utime(marker, (0, 0))

    def start(self, *, wait=True, env=None):
        starts = self.log().count("is ready as") if (self.folder / "log").exists() else 0
        self.launch_as("serve", self, env)
        if wait:
            until(lambda: self.log().count("is ready as") > starts or self.process.poll() is not None)
            assert self.process.poll() is None, self.log()
        return self

    def command(self, *arguments):
        return run(COMMAND, *arguments, "--config", self.config)

    def children(self):
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        pids = [int(pid) for task in tasks for pid in task.read_text().split()]
        return [pid for pid in pids if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]

    def usage(self):
        """Of the main process and its workers together."""
        pids = [self.process.pid, *self.children()]
        status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
        peak, now, threads = (
            sum(map(int, re.findall(rf"{key}:\s+(\d+)", status))) for key in ("VmHWM", "VmRSS", "Threads")
        )
        files = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
        return {"peak MB": peak >> 10, "MB": now >> 10, "threads": threads, "open files": files}

    def studies(self, study_uid=None, last=None):
        parts = selectinload(Study.retrievals), selectinload(Study.reports).selectinload(Revision.deliveries)
        with self.site.database.reading() as session:
            found = session.scalars(select(Study).options(*parts).order_by(Study.id.desc()).limit(last)).all()[::-1]
        return [study for study in found if study_uid in (None, study.study_uid)]

    def finished(self, images, revision=1):
        """The study, once that revision is delivered. Revision 0 waits only for it to settle."""

        def done():
            for study in self.studies(images[0].StudyInstanceUID):
                last = study.reports[-1] if study.reports else None
                delivered = (
                    last and last.number >= revision and all(d.state != DeliveryState.PENDING for d in last.deliveries)
                )
                if (
                    study.patient_id == text(images[0], "PatientID")
                    and study.state in SETTLED
                    and (delivered or not revision)
                ):
                    return study

        if self.is_hurried:
            self.end_quiet_time()
        return until(done, why=self.log)

    def findings(self, images, revision=1):
        return json.loads(self.finished(images, revision).reports[-1].findings)


class Orthanc(Process):
    def __init__(self, folder, node_port, lua=None, **settings):
        super().__init__(folder)
        self.port, self.http_port = free_port(), free_port()
        if lua:
            (folder / "route.lua").write_text(lua)
        self.settings = {
            "StorageDirectory": str(folder / "db"),
            "IndexDirectory": str(folder / "db"),
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "SyncStorageArea": False,
            "StableAge": 1,
            "DicomModalities": {"ldct": ["LDCT", "127.0.0.1", node_port]},
            "LuaScripts": [str(folder / "route.lua")] if lua else [],
        } | settings

    def start(self):
        (self.folder / "orthanc.json").write_text(json.dumps(self.settings))
        self.launch(needs.program("Orthanc"), self.folder / "orthanc.json")
        until(lambda: listening(self.http_port) and listening(self.port), 60, self.log)
        return self

    def request(self, path, body=None):
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.http_port}{path}", content, 120) as answer:
            return json.load(answer) if "json" in answer.headers.get("Content-Type", "") else answer.read()

    def upload(self, images):
        for image in images:
            buffer = BytesIO()
            image.save_as(buffer, enforce_file_format=True)
            study = self.request("/instances", buffer.getvalue())["ParentStudy"]
        return study

    def route(self, study):
        self.request("/modalities/ldct/store", {"Resources": [study], "Synchronous": True})

    def holds_report(self, study_uid):
        return bool(
            self.request("/tools/find", {"Level": "Series", "Query": {"StudyInstanceUID": study_uid, "Modality": "SR"}})
        )

    def results(self, study_uid, modalities="SR\\SEG\\OT\\PR\\DOC"):
        query = {"StudyInstanceUID": study_uid, "Modality": modalities}
        found = self.request("/tools/find", {"Level": "Instance", "Query": query})
        results = [dcmread(BytesIO(self.request(f"/instances/{instance}/file"))) for instance in found]
        return sorted(results, key=lambda result: (result.SeriesNumber, result.InstanceNumber))


class Dcmqrscp(Process):
    def __init__(self, folder, node_port):
        super().__init__(folder)
        self.port = free_port()
        (folder / "db").mkdir()
        (folder / "dcmqrscp.cfg").write_text(
            f"NetworkTCPPort = {self.port}\nMaxPDUSize = 131072\nMaxAssociations = 16\n"
            f"HostTable BEGIN\nldct = (LDCT, 127.0.0.1, {node_port})\nHostTable END\n"
            "VendorTable BEGIN\nVendorTable END\n"
            f"AETable BEGIN\nPACS {folder / 'db'} RW (200, 1024mb) ANY\nAETable END\n"
        )

    def start(self):
        self.launch(needs.program("dcmqrscp"), "--check-find", "--check-move", "-c", self.folder / "dcmqrscp.cfg")
        until(lambda: listening(self.port), 30, self.log)
        return self


class Postgres(Process):
    """In a folder of its own, since the server will not run as root and cannot enter pytest's."""

    def __init__(self):
        super().__init__(Path(tempfile.mkdtemp()))
        self.port = free_port()
        self.url = f"postgresql+psycopg://ldct@127.0.0.1:{self.port}/postgres"
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or needs.lacking(
            "PostgreSQL"
        )
        self.user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"] if os.geteuid() == 0 else []
        if self.user:
            shutil.chown(self.folder, "postgres")
        run(*self.user, self.programs, "-D", self.folder / "db", "-U", "ldct", "-E", "UTF8", "-N", check=True, cwd="/")

    def start(self):
        options = ["-D", self.folder / "db", "-p", self.port, "-h", "127.0.0.1", "-k", self.folder]
        self.launch(*self.user, self.programs.with_name("postgres"), *options)
        ready = [self.programs.with_name("pg_isready"), "-h", "127.0.0.1", "-p", self.port]
        until(lambda: run(*ready).returncode == 0, 60, self.log)
        return self

    def kill(self):
        if self.process:
            self.process.send_signal(signal.SIGQUIT)  # as a crash, but it takes its children along
            self.process.wait()
            self.process = None

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)


class Redis(Process):
    def __init__(self, folder):
        super().__init__(folder)
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    def start(self):
        self.launch(needs.program("redis-server"), "--port", self.port, "--bind", "127.0.0.1", "--save", "")
        until(lambda: listening(self.port), 30, self.log)
        return self


class Nginx(Process):
    def __init__(self, folder, port, server):
        super().__init__(folder)
        self.port, kinds = port, ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {folder / kind};\n" for kind in kinds)
        (folder / "nginx.conf").write_text(
            f"daemon off; master_process off; pid {folder / 'pid'}; events {{}}\n"
            f"http {{ access_log off;\n{paths}{server} }}"
        )

    def start(self):
        self.launch(needs.program("nginx"), "-e", "stderr", "-c", self.folder / "nginx.conf")
        until(lambda: listening(self.port), 30, self.log)
        return self


def chromium(playwright, *flags):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    return playwright.chromium.launch(executable_path=needs.program("chromium"), args=[*quiet, *flags])
