"""`kill -9`, at a random moment of a random stage."""

import os
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

from benchmarks.faults.hospital import Hospital
from tests.support.servers import until

# How long after a stage shows the kill may come, in seconds.
_STAGES = {"starting": 2.5, "receiving": 0.1, "retrieving": 0.2, "analysing": 2.5, "delivering": 0.1}
_VICTIMS = ("all processes", "all processes", "main process", "worker")


def kills(folder, rng, count):
    with Hospital(folder) as hospital:
        node, done, hits = hospital.node.configure(hospital.orthanc.port, quiet=0.5), threading.Event(), Counter()
        routing = threading.Thread(target=_route, args=(hospital, done), daemon=True)
        routing.start()
        stages = [stage for _ in range(count) for stage in rng.sample(sorted(_STAGES), len(_STAGES))]
        for stage in stages[:count]:
            if stage == "starting":
                node.kill()
            if node.process is None:
                node.start(wait=stage != "starting")
            if stage != "starting":
                until(lambda: stage in _stages(node), why=node.log)  # noqa: B023
            time.sleep(rng.uniform(0, _STAGES[stage]))
            victim = "all processes" if stage == "starting" else rng.choice(_VICTIMS)
            hits.update(f"kills while {now}" for now in ({stage} if stage == "starting" else _stages(node)))
            hits[f"kills of {victim}"] += 1
            _kill(node, victim)
        done.set()
        if node.process is None:
            node.start()
        routing.join()
        return hospital.verdict() | dict(sorted(hits.items()))


def _route(hospital, done):
    """Keeps work in every stage. Every other exam has a prior in Orthanc."""
    while not done.wait(0.2):
        if hospital.unfinished() < 2:
            hospital.send(hospital.new_exam(prior=len(hospital.acknowledged) % 2 == 0))


def _stages(node):
    studies = node.studies(last=6)
    shown = {
        "receiving": any(time.time() - last_image_at < 0.1 for _, last_image_at, _ in node.site.spool.arrivals()),
        "retrieving": any(retrieval.state == "requested" for study in studies for retrieval in study.retrievals),
        "analysing": any(study.state == "analysing" for study in studies),
        "delivering": any(d.state == "pending" for study in studies for r in study.reports for d in r.deliveries),
    }
    return {stage for stage, is_shown in shown.items() if is_shown}


def _kill(node, victim):
    if victim == "worker":
        with suppress(ProcessLookupError):
            os.kill(until(node.children)[0], signal.SIGKILL)
    elif victim == "main process":
        node.process.kill()  # its worker is left to notice
        node.process.wait()
        node.process = None
    else:
        node.kill()
