"""`ldct-node demo`: the main job against an embedded PACS, over real DICOM associations."""

import shutil
import tempfile
import time
from argparse import Namespace
from datetime import date
from pathlib import Path

from pydicom import Dataset, dcmread, uid

from dicom_node.assemble.study import StudyImages
from dicom_node.commands.output import prepare_folder, print_findings
from dicom_node.demo.pacs import MemoryPacs, free_port
from dicom_node.demo.series import phantom_pair
from dicom_node.errors import UserError
from dicom_node.runtime.node import running
from dicom_node.settings import Node, Pacs, Settings
from dicom_node.site import Site
from inference.findings import Findings
from storage import studies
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
            )
            print("Starting the node.", flush=True)
            with running(settings, console=False) as site:
                print(f"The PACS routes {len(current)} images. The node looks for a prior and analyses.", flush=True)
                pacs.route(current)
                results = _await_results(site)
            for name in ("summary.png", "findings.json"):
                shutil.copy(results / name, options.out)
    finally:
        pacs.close()
    for number, result in enumerate(pacs.received, 1):
        kind = {"OT": "summary"}.get(result.Modality, result.Modality.lower())
        result.save_as(options.out / f"{kind}-{number:03}.dcm", enforce_file_format=True)
    findings = Findings.model_validate_json((options.out / "findings.json").read_bytes())
    print_findings(findings)
    print(
        f"The PACS received {len(pacs.received)} results. They are in {options.out.resolve()}; open summary.png first."
    )
    return int(findings.status != "analysed")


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
