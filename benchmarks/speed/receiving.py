"""Images a second from storescu, each synced before its answer."""

import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

from pynetdicom import AE, build_context
from pynetdicom.sop_class import Verification

from benchmarks.exams import Template
from benchmarks.speed.scans import USUAL
from benchmarks.speed.table import heading, row
from tests.support.servers import Node, Orthanc, run, storescu, until
from tests.support.studies import load

_IDLE_ASSOCIATIONS, _IDLE_SECONDS = 8, 5


def receiving(scans, folder, rounds):
    """The timed node has no worker. The load is a second node, which works through a queue beside either receiver."""
    template, numbers = Template(load(scans / USUAL)), itertools.count()

    def rate(port, called, senders):
        # In memory: on ext4, files just deleted would slow the creation of either receiver's.
        with tempfile.TemporaryDirectory(dir="/dev/shm") as outbox, ThreadPoolExecutor(senders) as pool:
            exams = [template.copy(next(numbers), Path(outbox)) for _ in range(senders)]
            run("sync")
            start = time.perf_counter()
            for done in pool.map(lambda exam: storescu(port, exam.folder, called=called), exams):
                done.check_returncode()
            return senders * len(template.objects) / (time.perf_counter() - start)

    @contextmanager
    def analysing():
        with Node(folder / "busy") as busy:
            busy.configure(1, node="shadow = true\nworkers = 0", quiet=0.5).start()
            for _ in range(2 + 3 * rounds):
                rate(busy.port, "LDCT", 1)
            busy.kill()
            busy.configure(1, node="shadow = true", quiet=0.5).start()
            until(lambda: "Revision 1 is ready" in busy.log())
            yield
            assert any(study.state != "reported" for study in busy.studies()), "the load ran out"

    with Node(folder / "receiver") as node, Orthanc(folder / "peer", node.port, SyncStorageArea=True) as orthanc:
        node.configure(orthanc.start().port, node="workers = 0").start()
        for title, senders, load_ in (
            ("one sender", 1, nullcontext),
            ("one sender, while an analysis runs", 1, analysing),
            ("8 senders", 8, nullcontext),
        ):
            with load_():
                rates = [(rate(node.port, "LDCT", senders), rate(orthanc.port, "PACS", senders)) for _ in range(rounds)]
            heading(f"Receiving from {title}")
            ours, theirs = zip(*rates, strict=True)
            print(f"    {row('the node', ours, 'images/s') / row('Orthanc', theirs, 'images/s'):.2f} times Orthanc")
    with Node(folder / "idle") as node:
        _idle(node.configure(1, node="workers = 0").start())


def _idle(node):
    def share():
        def seconds():
            tasks = Path(f"/proc/{node.process.pid}/task").glob("*/schedstat")
            return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9

        time.sleep(1)
        before = seconds()
        time.sleep(_IDLE_SECONDS)
        return (seconds() - before) / _IDLE_SECONDS

    alone, contexts = share(), [build_context(Verification)]
    associations = [AE("PACS").associate("127.0.0.1", node.port, contexts, "LDCT") for _ in range(_IDLE_ASSOCIATIONS)]
    heading(
        f"At rest, the node takes {alone:.1%} of a core, and {share():.1%} with {_IDLE_ASSOCIATIONS} associations open"
    )
    for association in associations:
        association.release()
