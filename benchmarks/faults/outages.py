"""Parts that the node depends on fail for a while, with exams under way."""

import os
import signal
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from select import select

from benchmarks.faults.hospital import Hospital
from tests.support.servers import COMMAND, Postgres, Process, Redis, run

_A_ABORT = bytes([7, 0, 0, 0, 0, 4, 0, 0, 0, 0])
_DISK_MB = 200


class Relay(socketserver.ThreadingTCPServer):
    """Stands before Orthanc. With `abort_after`, it aborts each association once that many bytes have passed."""

    daemon_threads, abort_after = True, None

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.behind, self.port = ("127.0.0.1", port), self.server_address[1]
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, _):
        left = self.abort_after() if self.abort_after else float("inf")
        with suppress(OSError), socket.create_connection(self.behind) as pacs:
            while left > 0:
                source = select([request, pacs], [], [])[0][0]
                if not (content := source.recv(1 << 16)):
                    return
                (pacs if source is request else request).sendall(content)
                left -= len(content)
            request.sendall(_A_ABORT)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def pacs_outages(folder, rng, count):
    with Hospital(folder) as hospital, Relay(hospital.orthanc.port) as relay:
        orthanc = hospital.orthanc
        hospital.node.configure(relay.port, "[priors]\ndeadline_seconds = 4", quiet=0.5).start()

        @contextmanager
        def stalled():
            orthanc.process.send_signal(signal.SIGSTOP)
            yield
            orthanc.process.send_signal(signal.SIGCONT)

        @contextmanager
        def aborting():
            relay.abort_after = lambda: 10 ** rng.uniform(2, 6.7)  # from the greeting to the last result
            yield
            relay.abort_after = None

        @contextmanager
        def refusing():
            usual = orthanc.settings
            refusal = rng.choice([{"DicomCheckCalledAet": True, "DicomAet": "OTHER"}, {"AcceptedTransferSyntaxes": []}])
            for settings in (usual | refusal, usual):
                orthanc.kill()
                orthanc.settings = settings
                orthanc.start()
                if settings is not usual:
                    yield

        _endure(hospital, rng, [lambda: _down(orthanc), stalled, aborting, refusing] * count)
        return hospital.verdict() | {"outages": 4 * count}


def cluster_outages(folder, rng, count):
    with Postgres() as postgres, Redis(folder / "redis") as redis, Hospital(folder) as hospital:
        join_cluster(hospital, postgres, redis)
        workers = [hospital.enter_context(CeleryWorker(folder / f"worker-{n}", hospital.node)) for n in range(2)]
        for worker in workers:
            worker.start()
        outages = [lambda: _down(postgres), lambda: _down(redis), lambda: _down(rng.choice(workers))]
        _endure(hospital, rng, outages * count)
        return hospital.verdict() | {"outages": 3 * count}


def full_disk(folder, rng, count):
    """A real full disk, under the images and the database alike, with no reserve. It needs root, to mount one."""
    disk = folder / "node" / "data"
    disk.mkdir(parents=True)
    run("mount", "-t", "tmpfs", "-o", f"size={_DISK_MB + 30 * count}m", "tmpfs", disk, check=True)

    @contextmanager
    def full():
        room = os.statvfs(disk)
        with open(disk / "ballast", "wb", buffering=0) as ballast, suppress(OSError):
            ballast.write(bytes(max(room.f_bavail * room.f_frsize - rng.choice([0, rng.randrange(8 << 20)]), 0)))
        yield
        (disk / "ballast").unlink()

    try:
        with Hospital(folder) as hospital:
            hospital.node.configure(hospital.orthanc.port, node="min_free_mb = 0", quiet=0.5).start()
            _endure(hospital, rng, [full] * count)
            return hospital.verdict() | {"outages": count, "answers of out-of-resources": hospital.refusals}
    finally:
        run("umount", "--lazy", disk)


class CeleryWorker(Process):
    def __init__(self, folder, node, *prefix):
        super().__init__(folder)
        self.arguments = (*prefix, COMMAND, "worker", "--config", node.config)

    def start(self):
        self.launch(*self.arguments)


def join_cluster(hospital, postgres, redis):
    cluster, database = f'[cluster]\nbroker_url = "{redis.start().url}"', f'database_url = "{postgres.start().url}"'
    hospital.node.configure(hospital.orthanc.port, cluster, node=f"workers = 0\n{database}", quiet=0.5).start()


@contextmanager
def _down(server):
    server.kill()
    yield
    server.start()


def _endure(hospital, rng, outages):
    """Each begins at a random moment of one exam's way, and a second exam comes while it lasts."""
    for outage in outages:
        first, second = hospital.new_exam(prior=True), hospital.new_exam()
        with ThreadPoolExecutor() as senders:
            sent = [senders.submit(hospital.send, first)]
            time.sleep(rng.uniform(0, 3))
            with outage():
                sent.append(senders.submit(hospital.send, second))
                time.sleep(rng.uniform(4, 8))
        for sender in sent:
            sender.result()
