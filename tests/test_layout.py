"""The rules of docs/architecture.md, held to the source."""

import ast
import re
import sys
from collections import defaultdict
from graphlib import TopologicalSorter

from storage.lifecycle import (
    DELIVERY_TRANSITIONS,
    EXAM_TRANSITIONS,
    REVIEW_TRANSITIONS,
    DeliveryEvent,
    ExamEvent,
    ReviewEvent,
)
from tests.support import needs
from tests.support.servers import run

PACKAGES = ("dicom_node", "inference", "storage")
PROTOCOLS = r"dicom_node\.(dimse|dicomweb|hl7|fhir|peers)|pynetdicom|dicomweb_client|hl7"
SOURCES = {
    ".".join(path.relative_to(needs.ROOT).with_suffix("").parts): path.read_text()
    for package in PACKAGES
    for path in (needs.ROOT / package).rglob("*.py")
}


def imports(module):
    for statement in ast.walk(ast.parse(SOURCES[module])):
        if isinstance(statement, ast.ImportFrom):
            names = [f"{statement.module}.{alias.name}" for alias in statement.names]
            yield from (name if name in SOURCES else statement.module for name in names)
        elif isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)


def importers(of, among=""):
    return {
        module for module in SOURCES if re.match(among, module) and any(re.match(of, one) for one in imports(module))
    }


def test_neither_modules_nor_folders_import_each_other_in_a_circle():
    for depth in (2, 3):
        graph = defaultdict(set)
        for module in SOURCES:
            own = tuple(module.split(".")[:depth])
            graph[own] |= {tuple(one.split(".")[:depth]) for one in imports(module)} - {own}
        assert len(list(TopologicalSorter(graph).static_order())) > 50


def test_each_layer_knows_only_its_own():
    assert importers("sqlalchemy", among="dicom_node|inference") == set()
    assert importers("dicom_node|storage|pydicom", among="inference") == set()
    assert importers("dicom_node|inference|torch|pynetdicom", among="storage") == set()
    assert importers(PROTOCOLS, among=r"dicom_node\.(workflow|priors|assemble|results|delivery)") == set()
    code = "import sys, inference.rules.assessment; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", code).stdout.strip() == "False"


def test_the_transition_tables_are_whole_and_the_only_writers_of_states():
    assert (set(EXAM_TRANSITIONS), set(DELIVERY_TRANSITIONS)) == (set(ExamEvent), set(DeliveryEvent))
    assert set(REVIEW_TRANSITIONS) == set(ReviewEvent)
    writers = {
        module
        for module, source in SOURCES.items()
        if re.search(r"\._(state|review)\b|values\([^)]*\b(state|review)=", source)
    }
    assert writers == {"storage.lifecycle", "storage.tables.exams"}
