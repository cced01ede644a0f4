"""The recall list and the programme's figures with 100,000 patients, on SQLite and on PostgreSQL.

python -m benchmarks.speed.programme [PATIENTS]
"""

import os
import random
import sys
import tempfile
import time
from itertools import batched
from pathlib import Path

from sqlalchemy import insert, text

from benchmarks.speed.table import heading, row
from dicom_node.programme.standings import catch_up
from dicom_node.settings import Settings
from dicom_node.site import Site
from storage.tables.exams import Alias, Patient, Revision, SignedRecord, Study
from storage.tables.programme import Entry, Scanner
from tests.support.programme import Coordinator, ago, findings_of
from tests.support.servers import Postgres

_SHARES = {"0": 1, "1": 40, "2": 43, "3": 9, "4A": 4, "4B": 2, "4X": 1}
_PAGES = {
    "recall: due": "/programme/",
    "recall: overdue": "/programme/?view=overdue",
    "recall: all": "/programme/?view=open",
    "recall: ended": "/programme/?view=ended",
    "one patient": "/programme/exams/5",
    "figures": "/programme/figures",
}


def programme(_scans, folder, rounds, patients=100_000):
    with Postgres() as postgres:
        for name, url in (("SQLite", None), ("PostgreSQL", postgres.start().url)):
            pacs = {"ae_title": "PACS", "host": "127.0.0.1", "port": 1}
            site = Site.open(Settings(node={"data_dir": folder / name, "database_url": url}, pacs=pacs))
            heading(f"{name}, with {patients:,} patients and {fill(site, patients):,} exams")
            _time(site, rounds, postgres.process.pid if url else None)
            site.database.engine.dispose()


def _time(site, rounds, server):
    def timed(name, work, rounds=rounds):
        walls, cpus = [], []
        for _ in range(rounds):
            wall, cpu = time.perf_counter(), _cpu_seconds(server)
            work()
            walls.append(1000 * (time.perf_counter() - wall))
            cpus.append(1000 * (_cpu_seconds(server) - cpu))
        row(name, walls, "ms", f"{sorted(cpus)[rounds // 2]:,.0f} ms of CPU")

    def page(answer):
        assert answer.status_code == 200 and "<table" in answer.text

    _vacuum(site)
    timed("deriving it all, as after an upgrade", lambda: catch_up(site), 1)
    _vacuum(site)
    carla = Coordinator(site)
    for name, path in _PAGES.items():
        timed(name, lambda: page(carla.get(path)))  # noqa: B023
    timed("recall: search", lambda: page(carla.post("/programme/", words="P0000001")))
    timed("a call, and the list again", lambda: (carla.record(5, "call", "reached"), page(carla.get("/programme/"))))


def _vacuum(site):
    """As PostgreSQL would have by itself, over the years."""
    if site.settings.node.database_url:
        with site.database.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            connection.execute(text("VACUUM ANALYZE"))


def _cpu_seconds(server):
    """Of this process, and of the database server's with all its children."""
    ticks = 0
    for process in (server, *Path(f"/proc/{server}/task/{server}/children").read_text().split()) if server else ():
        if (stat := Path(f"/proc/{process}/stat")).exists():
            ticks += sum(map(int, stat.read_text().rpartition(")")[2].split()[11:15]))
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def fill(site, patients):
    """Each has up to four screens in five years, all signed, and some have a call or a cancer. Gives the exams."""
    rng, exam = random.Random(0), 0
    reports = {category: findings_of(category).model_dump_json() for category in _SHARES}
    unused = dict.fromkeys(("basis", "folder", "sr_series_uid", "sr_instance_uid"), "")
    for numbers in batched(range(1, patients + 1), 2000, strict=False):
        rows = {table: [] for table in (Patient, Alias, Study, Revision, SignedRecord, Scanner, Entry)}
        for number in numbers:
            who, days = {"patient_id": f"P{number:07}", "issuer": ""}, rng.randrange(5 * 365)
            rows[Patient].append({"id": number})
            rows[Alias].append({"id": number, "patient": number, **who})
            for _ in range(rng.randint(1, 4)):
                (category,), day, exam = rng.choices(list(_SHARES), _SHARES.values()), ago(days), exam + 1
                said = {"study_id": exam, "findings": reports[category]}
                names = {"key": str(exam), "study_uid": f"2.25.{exam}", "search_text": f"p{number:07} name^given"}
                states = {"state": "reported", "review": "signed", "series_uid": "1", "category": category}
                rows[Study].append({"id": exam, "day": day, "patient_name": "Name^Given", **who, **names, **states})
                rows[Revision].append(
                    {"id": exam, "number": 1, "created_at": 0, "automatic": reports[category], **said, **unused}
                )
                rows[SignedRecord].append(
                    {"revision_id": exam, "signed_at": 0, "basis": "", "category": category, **said}
                )
                rows[Scanner].append({"study_id": exam, "name": f"Scanner {rng.randrange(6)}"})
                if (days := days - rng.randrange(340, 480)) < 0:
                    break
            if rng.random() < 0.3:
                kind, value = ("diagnosis", "lung cancer") if category.startswith("4") else ("call", "reached")
                rows[Entry].append({"alias_id": number, "kind": kind, "value": value, "day": day})
        with site.database.writing() as session:
            for table, values in rows.items():
                session.execute(insert(table.__table__), values)
    return exam


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="ldct-speed-") as scratch:
        programme(None, Path(scratch), 5, *map(int, sys.argv[1:]))
