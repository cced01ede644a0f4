"""From the last image to the SR in Orthanc, through a running node."""

import itertools
import json
import shutil
import subprocess
import sys
import time
from datetime import datetime

from benchmarks.exams import Template
from benchmarks.speed.scans import OTHERS, SYNTAXES, USUAL, compressed, year_before
from benchmarks.speed.table import heading, row
from tests.support.servers import COMMAND, Node, Orthanc, run, storescu, until
from tests.support.studies import load


class Clinic:
    def __init__(self, folder, node, orthanc):
        self.outbox, self.node, self.orthanc = folder / "outbox", node, orthanc
        self.numbers = itertools.count()

    def report(self, template, *flags, prior=None, known=False):
        """`known` has the node report on the prior first."""
        number = next(self.numbers)
        if prior:
            earlier = prior.copy(number, self.outbox)
            storescu(self.orthanc.port, earlier.folder, called="PACS").check_returncode()
            if known:
                self._route(earlier)
        study, seconds = self._route(template.copy(number, self.outbox), *flags)
        findings = json.loads(study.reports[-1].findings)
        assert (findings["status"], findings["prior"]) == ("analysed", "compared" if prior else "none"), findings
        assert len(study.reports) == 1
        shutil.rmtree(self.outbox)
        return seconds

    def _route(self, exam, *flags):
        """The node logs a delivery once Orthanc has answered for its last object, the SR."""
        run("sync")
        before = len(self.node.log())
        storescu(self.node.port, exam.folder, *flags).check_returncode()
        (line,) = until(lambda: [line for line in self.node.log()[before:].splitlines() if "PACS: sent" in line])
        assert self.orthanc.holds_report(exam.study_uid)
        (study,) = self.node.studies(exam.study_uid)
        return study, datetime.fromisoformat(json.loads(line)["time"]).timestamp() - study.last_image_at


def reporting(scans, folder, rounds, peer_rounds):
    usual, prior = Template(load(scans / USUAL)), year_before(scans / USUAL)
    with Node(folder / "node") as node, Orthanc(folder / "orthanc", node.port, SyncStorageArea=True) as orthanc:
        clinic = Clinic(folder, node.configure(orthanc.start().port, quiet=1).start(), orthanc)

        def timed(template, *flags, **options):
            return [clinic.report(template, *flags, **options) for _ in range(rounds)]

        heading("Last image to SR in Orthanc, with 1 s of quiet")
        row("the first exam after a start", [clinic.report(usual)])
        plain = row(f"{len(usual.objects)} slices", timed(usual))
        row("  peak memory of the node and its worker", [node.usage()["peak MB"]], "MB")
        for name, flags in (("as it comes", ()), ("bfloat16, channels last", ("--tuned",))) if peer_rounds else ():
            command = [sys.executable, "-m", "benchmarks.speed.retinanet", *flags]
            seconds = [float(subprocess.check_output(command)) for _ in range(peer_rounds)]
            times = row(f"MONAI's network alone, {name}", seconds) / plain
            print(f"    the node is {times:.0f} times faster")
        for name, known in (("a prior to retrieve and analyse", False), ("a prior analysed before", True)):
            print(f"    {row(f'with {name}', timed(usual, prior=prior, known=known)) / plain:.2f} times the plain exam")
        row("  peak memory of the node and its worker", [node.usage()["peak MB"]], "MB")
        for name in OTHERS:
            other = Template(load(scans / name))
            row(f"{len(other.objects)} slices", timed(other))
        row("  peak memory of the node and its worker", [node.usage()["peak MB"]], "MB")
        for syntax, (flag, _) in SYNTAXES.items():
            row(f"{len(usual.objects)} slices, {syntax}", timed(compressed(scans / USUAL, syntax, folder), flag))
    heading("`analyze` from a cold start")
    for name in (USUAL, *OTHERS):
        runs = [_cold(scans / name, folder / f"out-{name}-{at}") for at in range(rounds)]
        seconds, megabytes = zip(*runs, strict=True)
        more = row(f"{len(list((scans / name).iterdir()))} slices", seconds, remark=f"{max(megabytes):,} MB") - plain
        if name == USUAL:
            print(f"    {more:+.2f} s against the running node")


def _cold(scan, out):
    """GNU time, since a child's own peak would start from this process's."""
    start = time.perf_counter()
    done = run("time", "--format=%M", COMMAND, "analyze", scan, "--out", out, check=True)
    return time.perf_counter() - start, int(done.stderr.split()[-1]) >> 10
