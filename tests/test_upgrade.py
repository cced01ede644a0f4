"""What an earlier release stored opens whole.

`released/0.1.0.json` has the tables of a backup that 0.1.0 made of phantom exams, and what `exams --json` gave then.
"""

import gzip
import json

import pytest
from sqlalchemy import MetaData, text

from dicom_node.admin import exams
from dicom_node.workflow import signing
from inference.findings import Analysis, Findings
from storage import backup, clock, history, studies
from storage.database import Database
from storage.old_results import delete_old_results
from storage.patients import PatientId
from storage.tables.people import User
from tests.support import needs
from tests.support.servers import Postgres
from tests.test_storage import arrive, open_site

RELEASED = json.loads((needs.ROOT / "tests/released/0.1.0.json").read_text())


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request):
    if request.param == "sqlite":
        yield None
    else:
        with Postgres() as server:
            yield server.start().url


@pytest.mark.parametrize("stored_as", ["database", "backup"])
def test_the_first_release_opens_whole(stored_as, url, tmp_path, monkeypatch):
    folder, data = tmp_path / "backup", tmp_path / "data"
    for made in (folder, data):
        made.mkdir()
    for name, rows in RELEASED["tables"].items():
        (folder / f"{name}.jsonl.gz").write_bytes(gzip.compress("".join(f"{json.dumps(r)}\n" for r in rows).encode()))
    (folder / "backup.json").write_text(json.dumps({"schema": RELEASED["schema"], "exams": len(RELEASED["exams"])}))
    if stored_as == "database":
        with Database(data, url, RELEASED["schema"]).writing() as session:
            (tables := MetaData()).reflect(session.connection(), only=list(RELEASED["tables"]))
            backup._load(session.connection(), tables.sorted_tables, folder)
            for name in RELEASED["tables"] if url else ():
                session.execute(text(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}"))
    site = open_site(data, url)
    if stored_as == "backup":
        assert backup.restore(site.database, site.spool, folder) == len(RELEASED["exams"])

    (_, *before), (under_way, *now) = RELEASED["exams"], exams.search(site)
    before[-1] = before[-1] | {"follow_up": None}  # the patient's next exam has followed it up
    assert [exam | {"arrived": ""} for exam in now] == [
        exam | {"arrived": "", "provisional": exam["id"] == 4, "review": "unsigned"} for exam in before
    ]
    assert [exam["id"] for exam in exams.search(site, "Chest, Phantom 4.3.2025 A-2025-0304")] == [1]
    assert 3 in [exam["id"] for exam in exams.search(site, state="attention")]
    assert under_way["state"] == {"database": "receiving", "backup": "failed"}[stored_as]
    with site.database.reading() as session:
        for name, rows in RELEASED["tables"].items():
            assert session.scalar(text(f"SELECT count(*) FROM {name}")) == len(rows)
    monkeypatch.setattr(clock, "_offset", clock.offset() + 89 * 86400)
    delete_old_results(site.database, site.spool, 90)
    assert not any(revision.pruned for number in range(1, 6) for revision in studies.get(site.database, number).reports)
    _, _, wrong, right, held_back = (studies.get(site.database, number) for number in range(1, 6))
    assert (wrong.replaced_by, right.deliver, held_back.deliver) == (right.id, True, False)
    assert len(history.own_exams(site.database, site.spool, [PatientId("PHANTOM", "")])) == 2
    assert arrive(site, patient="NEW") == 7
    for study in (studies.get(site.database, 2), right):
        seen = Findings.model_validate_json(study.result.findings)
        reading = signing.Reading(revision=study.result.number)
        _, signed = signing.sign(site, study, reading, User(name="anna"), "tester")
        assert (signed.lung_rads, len(signed.nodules)) == (seen.lung_rads, len(seen.nodules))
        assert exams.details(site, study.id)["review"] == "signed"


def test_its_findings_and_analyses_keep_every_value():
    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items())
        return len(new) == len(old) and all(map(holds, new, old, strict=True)) if isinstance(old, list) else new == old

    for table, column, kind in (("revisions", "findings", Findings), ("analyses", "content", Analysis)):
        stored = [row[column] for row in RELEASED["tables"][table]]
        assert len(stored) >= 3
        assert all(holds(kind.model_validate_json(one).model_dump(mode="json"), json.loads(one)) for one in stored)
