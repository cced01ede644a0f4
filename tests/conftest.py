import os
from datetime import date

import pytest
from hypothesis import settings

from dicom_node.demo import phantom
from dicom_node.demo.series import ct_series
from dicom_node.dimse.scp import listen, stop_listening
from dicom_node.logs import quieten_libraries
from dicom_node.workflow.pipeline import Pipeline
from inference.models import load_models
from inference.process import tune_process
from storage import clock
from tests.support import memo, needs, studies
from tests.support.pacs import WaywardPacs
from tests.support.servers import Node, in_background
from tests.support.stepped import SteppedNode

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
quieten_libraries()

SMALL = (2.5, 1.25, 1.25)
TODAY, LAST_YEAR = date(2026, 3, 10), date(2025, 3, 4)
# A process takes the next file when it is free, so a long one that came late would leave the other idle.
LONGEST_FIRST = ("learning", "faults", "campaign", "results", "state_machine", "reading_page", "history", "analyze")
LONGEST_FIRST += ("priors", "retrieval", "export", "signing", "lung_extent", "tiers", "tracking", "messages", "recall")


def pytest_collection_modifyitems(items):
    places = {f"test_{name}": at for at, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session")
def models():
    tune_process()
    return load_models()


@pytest.fixture(scope="session")
def pipeline(models):
    return Pipeline(models)


@pytest.fixture(scope="session")
def chest():
    """The phantom, with a 12.5 mm nodule on the right and a 5.5 mm one on the left. Copy it before changing it."""
    return ct_series(phantom.chest(spacing=SMALL), TODAY)


@pytest.fixture(scope="session")
def prior_chest():
    return ct_series(phantom.chest(phantom.PRIOR, exam=1, shift_mm=(6, -4, 7), breath=0.96, spacing=SMALL), LAST_YEAR)


@pytest.fixture(scope="session")
def clear_chest():
    return ct_series(phantom.chest((), spacing=SMALL), TODAY)


@pytest.fixture(scope="session")
def stranger():
    """Another person's chest under the phantom's name and ID."""
    return ct_series(phantom.chest(phantom.PRIOR, person=1, spacing=SMALL), LAST_YEAR)


@pytest.fixture(scope="session")
def abdomen(chest):
    return studies.abdomen_of(chest)


@pytest.fixture(scope="session")
def real_scan():
    return studies.load(needs.data("dicom/LIDC-IDRI-0003"))


@pytest.fixture
def node(tmp_path):
    with Node(tmp_path / "node") as process:
        yield process


@pytest.fixture
def pacs(node):
    server = WaywardPacs("LDCT", node.port)
    yield server
    in_background(server.close)


@pytest.fixture(scope="session", autouse=True)
def memo_folder(tmp_path_factory):
    """One for all the processes of a run."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "memo"
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_MEMO", str(folder))
        yield


@pytest.fixture
def remembering(monkeypatch):
    """For a test that uses the analysis, and changes nothing inside it."""
    memo.install(monkeypatch.setattr)


@pytest.fixture
def stepped(node, pacs, pipeline, remembering, monkeypatch):
    """It listens, and does all else only when it is told to."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    site, offset = node.configure(pacs.port).site, clock.offset()
    listener = listen(site)
    yield SteppedNode(site, pipeline)
    in_background(stop_listening, listener)
    clock.follow(offset)
