"""`ldct-node demo`: the main job against an embedded PACS, over real DICOM associations."""

import secrets
import shutil
import signal
import sys
import tempfile
import time
from argparse import Namespace
from contextlib import suppress
from datetime import date
from pathlib import Path

from pydicom import Dataset, dcmread, uid

from dicom_node.admin import users
from dicom_node.assemble.study import StudyImages
from dicom_node.commands.output import prepare_folder, print_findings
from dicom_node.console.app import serve_console
from dicom_node.demo.pacs import MemoryPacs, free_port
from dicom_node.demo.series import phantom_pair
from dicom_node.errors import UserError
from dicom_node.runtime.node import running
from dicom_node.settings import Console, Node, Pacs, Settings
from dicom_node.site import Site
from inference.findings import Findings
from storage import studies
from storage.tables.people import Role
from storage.tables.states import SETTLED, DeliveryState

_PATIENCE_SECONDS = 1800


def run(options: Namespace) -> int:
    prior: list[Dataset]
    if options.exam:
        current, prior = [_read(path) for path in StudyImages.in_folder(options.exam).headers], []
    else:
        print("Generating a chest phantom and its prior.", flush=True)
        current, prior = phantom_pair(date.today())
    prepare_folder(options.out)
    pacs = MemoryPacs("LDCT", free_port())
    pacs.objects = current + prior
    try:
        with tempfile.TemporaryDirectory() as data_dir:
            settings = Settings.model_construct(  # not from the environment, which may point at a real node's data
                node=Node(
                    port=pacs.node_port, bind="127.0.0.1", data_dir=Path(data_dir), quiet_seconds=2, min_free_mb=100
                ),
                pacs=Pacs(ae_title="PACS", host="127.0.0.1", port=pacs.port),
                console=Console(port=free_port()),
            )
            print("Starting the node.", flush=True)
            with running(settings, console=False) as site:
                print(f"The PACS routes {len(current)} images. The node looks for a prior and analyses.", flush=True)
                pacs.route(current)
                results = _await_results(site)
                for name in ("summary.png", "findings.json"):
                    shutil.copy(results / name, options.out)
                findings = Findings.model_validate_json((results / "findings.json").read_bytes())
                print_findings(findings)
                _save_received(pacs, options.out)
                if options.stay or (findings.status == "analysed" and _wants_to_stay()):
                    _stay(site, pacs, options.out)
    finally:
        pacs.close()
    return int(findings.status != "analysed")


def _save_received(pacs: MemoryPacs, folder: Path) -> None:
    for number, result in enumerate(received := list(pacs.received), 1):
        kind = {"OT": "summary"}.get(result.Modality, result.Modality.lower())
        result.save_as(folder / f"{kind}-{number:03}.dcm", enforce_file_format=True)
    print(
        f"The PACS received {len(received)} results. They are in {folder.resolve()}; open summary.png first.",
        flush=True,
    )


def _wants_to_stay() -> bool:
    """Only a person at a terminal is asked."""
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
        print("To read and sign this exam in your browser, run `ldct-node demo --stay`.")
        return False
    try:
        return input("Stay running, so that you can read and sign this exam? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _stay(site: Site, pacs: MemoryPacs, folder: Path) -> None:
    """Until Ctrl-C. What is signed meanwhile reaches the PACS, and so the folder."""
    password, console = secrets.token_hex(6), site.settings.console
    users.add(site, "demo", list(Role), password, "Demo^Reader", "demo")
    serve_console(site, dict, list)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    reports = _reports(pacs)
    with suppress(KeyboardInterrupt):
        address = f"http://{console.bind}:{console.port}/exams/1/read"
        print(f"Open {address} and log in as demo, with the password {password}\nPress Ctrl-C to stop.", flush=True)
        while True:
            time.sleep(0.2)
            if _reports(pacs) > reports:
                reports = _reports(pacs)
                _save_received(pacs, folder)


def _reports(pacs: MemoryPacs) -> int:
    return sum(result.Modality == "SR" for result in pacs.received)


def _read(path: Path) -> Dataset:
    image = dcmread(path, force=True)
    image.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
    return image


def _await_results(site: Site) -> Path:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if (study := studies.get(site.database, 1)) and study.state in SETTLED:
            if not study.reports:
                raise UserError(f"The node filed nothing. {study.reason}")
            if study.reports[-1].deliveries[0].state == DeliveryState.SENT:
                return site.spool.results(study.reports[-1].folder)
        time.sleep(0.1)
    raise UserError("The node gave no result in time.")
