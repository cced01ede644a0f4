"""Many senders, a long series, and a second worker."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import date
from statistics import median

from benchmarks.exams import Template
from benchmarks.faults.hospital import Hospital
from benchmarks.faults.outages import CeleryWorker, join_cluster
from dicom_node.demo import phantom
from dicom_node.demo.series import ct_series
from inference.volume import Grid
from tests.support.servers import Postgres, Redis, until

_SENDERS, _WAVES, _PROBES_AN_EXAM = 20, 5, 20
_ROUNDS = 3
_FULL_SIZE = (280 / 300, 340 / 512, 340 / 512)


def crowd(folder, rng, count):
    """In waves, and the node's usage is read at rest after each."""
    with Hospital(folder) as hospital, ThreadPoolExecutor(_SENDERS) as senders:
        node, usage = hospital.node.configure(hospital.orthanc.port, quiet=2).start(), []
        waves = min(_WAVES, count // _SENDERS) or 1
        for _ in range(waves):
            exams = [hospital.new_exam() for _ in range(count // waves)]
            sent = senders.map(hospital.send, exams)
            _probe(node.port, rng, _PROBES_AN_EXAM * len(exams))
            list(sent)
            hospital.settle(60 + 10 * len(exams))
            usage.append(node.usage())
        after = {f"{name} after each wave": [row[name] for row in usage] for name in ("MB", "threads", "open files")}
        return hospital.verdict() | {"bare connections": _PROBES_AN_EXAM * count} | after


def _probe(port, rng, count):
    """Most hang up at once, as a load balancer does. Some first say nothing for a while, and some speak HTTP."""
    with ExitStack() as silent:
        for _ in range(count):
            connection, kind = socket.create_connection(("127.0.0.1", port), 30), rng.random()
            if kind < 0.05:
                silent.enter_context(connection)
                continue
            with connection, suppress(OSError):
                connection.sendall(b"GET / HTTP/1.0\r\n\r\n" * (kind < 0.15))


def long_series(folder, _rng, slices):
    """The same chest in 300 slices of 512 x 512 and in more, each through a node of its own."""
    volume, figures, verdict = phantom.chest(spacing=_FULL_SIZE), {}, {}
    for times in (1, slices // 300):
        grid = Grid(volume.grid.origin, volume.grid.steps / [[times], [1], [1]])
        template = Template(ct_series(replace(volume, hu=volume.hu.repeat(times, 0), grid=grid), date(2026, 3, 10)))
        with Hospital(folder / str(times)) as hospital:
            node, exam = hospital.node.configure(hospital.orthanc.port, quiet=1).start(), hospital.new_exam(template)
            start = time.monotonic()
            hospital.send(exam)
            until(lambda: hospital.orthanc.holds_report(exam.study_uid), 900, node.log)  # noqa: B023
            seconds, peak = round(time.monotonic() - start, 1), node.usage()["peak MB"]
            figures[f"{300 * times} slices"] = f"{seconds} s from the first image to the SR, {peak} MB at the peak"
            verdict = {name: value + verdict.get(name, 0) for name, value in hospital.verdict().items()}
    return verdict | figures


def two_workers(folder, _rng, count):
    """Each worker is pinned to one core, and drains a waiting queue of `count` 300-slice exams."""
    template, rates = Template(ct_series(phantom.chest(spacing=_FULL_SIZE), date(2026, 3, 10))), []
    with Postgres() as postgres, Redis(folder / "redis") as redis, Hospital(folder) as hospital:
        join_cluster(hospital, postgres, redis)

        def last(exams):
            return hospital.node.studies(last=len(exams))

        for cores in ([0], [0, 1]) * _ROUNDS:
            exams = [hospital.new_exam(template) for _ in range((count + 1) * len(cores))]
            for exam in exams:
                hospital.send(exam)
            until(lambda: not list(hospital.node.site.spool.arrivals()))
            until(lambda: all((study.state, study.search) == ("queued", "answered") for study in last(exams)))  # noqa: B023
            hospital.orthanc.process.send_signal(signal.SIGSTOP)  # a real PACS takes no time from the workers' cores
            with ExitStack() as workers:
                for core in cores:
                    pinned = CeleryWorker(folder / f"worker-{core}", hospital.node, "taskset", "--cpu-list", core)
                    workers.enter_context(pinned).start()
                while not all(study.reports for study in last(exams)):
                    time.sleep(2)
            hospital.orthanc.process.send_signal(signal.SIGCONT)
            hospital.settle()
            ends = sorted(study.reports[0].created_at for study in last(exams))
            started = sum(ends[: len(cores)]) / len(cores)  # each worker's first exam holds its start-up
            rates.append(3600 * count * len(cores) / (sum(ends[-len(cores) :]) / len(cores) - started))
        figures = {
            "exams an hour, one worker": [round(rate) for rate in rates[::2]],
            "exams an hour, two workers": [round(rate) for rate in rates[1::2]],
            "ratio of the medians": round(median(rates[1::2]) / median(rates[::2]), 2),
        }
        return hospital.verdict() | figures
