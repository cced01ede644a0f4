"""The admin's commands and the console's pages, on a new node and on one with 100,000 exams."""

import itertools
import re
import time
import urllib.parse
import urllib.request
from datetime import date

from sqlalchemy import insert

from benchmarks.speed.table import heading, row
from storage.tables.exams import Delivery, Revision, Study
from storage.tables.people import Event
from tests.support.servers import COMMAND, Node, Orthanc, run

_COMMANDS = (
    "status",
    "exams",
    "exams P0000001",
    "exams --state attention",
    "show 5",
    "audit",
    "echo PACS",
    "exams --csv",
    "doctor",
)


def administration(_scans, folder, rounds):
    files = (folder / f"{number}.toml" for number in itertools.count())

    def timed(work):
        starts = [time.perf_counter()]
        for _ in range(rounds):
            work()
            starts.append(time.perf_counter())
        return [1000 * (end - start) for start, end in itertools.pairwise(starts)]

    heading("Commands")
    row("--help", timed(lambda: run(COMMAND, "--help", check=True)), "ms")
    row("init", timed(lambda: run(COMMAND, "init", "--config", next(files), check=True)), "ms")
    for count in (10, 100_000):
        with Node(folder / str(count)) as node, Orthanc(folder / f"pacs-{count}", node.port) as orthanc:
            _fill(node.configure(orthanc.start().port, console='password = "benchmark"').site, count)
            heading(f"With {count:,} exams")
            for command in _COMMANDS:
                row(command, timed(lambda: node.command(*command.split()).check_returncode()), "ms")  # noqa: B023
            row("backup", timed(lambda: node.command("backup", next(files)).check_returncode()), "ms")
            start = time.perf_counter()
            node.start()
            row("serve, until it is ready", [1000 * (time.perf_counter() - start)], "ms")
            for name, request in _pages(node.console_port).items():
                row(f"page: {name}", timed(request), "ms")


def _fill(site, count):
    numbers = range(1, count + 1)
    study = {"day": date(2026, 1, 1), "state": "reported", "search": "answered", "category": "2", "has_images": False}
    revision = {"number": 1, "created_at": 0, "findings": "x" * 4000} | dict.fromkeys(
        ("basis", "folder", "sr_series_uid", "sr_instance_uid"), "none"
    )
    delivery = {"destination": "PACS", "state": "sent", "started_at": 0, "due_at": 0}
    with site.database.writing() as session:
        names = [
            {
                "key": f"{n:037}",
                "study_uid": f"2.25.{n:039}",
                "patient_id": f"P{n:07}",
                "search_text": f"p{n:07} name{n}^given a{n}",
            }
            for n in numbers
        ]
        session.execute(insert(Study.__table__), [study | one for one in names])
        session.execute(insert(Revision.__table__), [revision | {"study_id": n} for n in numbers])
        session.execute(insert(Delivery.__table__), [delivery | {"revision_id": n} for n in numbers])
        session.execute(
            insert(Event.__table__), [{"at": 0, "study_id": n, "actor": "node", "text": "."} for n in [*numbers] * 6]
        )


def _pages(port):
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({}))

    def get(path, **form):
        body = urllib.parse.urlencode(form).encode() if form else None
        return browser.open(f"http://127.0.0.1:{port}{path}", body).read().decode()

    token = re.search(r'csrf_token" value="(.+?)"', get("/login"))[1]
    get("/login", user="admin", password="benchmark", csrf_token=token)
    return {
        "list": lambda: get("/"),
        "search, oldest exam": lambda: get("/", words="P0000001", csrf_token=token),
        "search, no match": lambda: get("/", words="nobody at all", csrf_token=token),
        "all reported": lambda: get("/?state=reported"),
        "needs attention": lambda: get("/?state=attention"),
        "one exam": lambda: get("/exams/5"),
        "system": lambda: get("/system"),
        "metrics": lambda: get("/metrics"),
    }
