"""Each stage by itself, in this process."""

import time
from collections import defaultdict
from statistics import median
from unittest.mock import patch

from benchmarks.exams import Template
from benchmarks.speed.scans import USUAL, year_before
from benchmarks.speed.table import heading, row
from dicom_node.assemble.exam import Exam
from dicom_node.assemble.pixels import load_volume
from dicom_node.assemble.study import StudyImages
from dicom_node.priors.kept import pack, unpack
from dicom_node.priors.match import match
from dicom_node.results.encode import encode
from dicom_node.results.report import Report
from dicom_node.settings import DEFAULT_KINDS
from dicom_node.workflow.acquisitions import Analysed
from dicom_node.workflow.pipeline import Earlier, Pipeline, Priors
from inference.anatomy.chest import Chest
from inference.models import load_models
from inference.nodules.analyse import analyse
from inference.process import tune_process
from tests.support.studies import load


def stages(scans, folder, rounds):
    models, clock, processor = load_models(), defaultdict(list), defaultdict(list)
    tune_process()
    scan = Template(load(scans / USUAL)).copy(0, folder / "stages").folder
    prior = StudyImages.in_folder(year_before(scans / USUAL).copy(0, folder / "stages").folder).exam
    found_before = analyse(models, prior.chest)

    def timed(name, work):
        start, used = time.perf_counter(), time.process_time()
        result = work()
        clock[name].append(time.perf_counter() - start)
        processor[name].append(time.process_time() - used)
        return result

    def one_round():
        stack = timed("read the headers", lambda: StudyImages.in_folder(scan).stacks[0])
        volume = timed("decode the pixels", lambda: load_volume(stack))
        exam = Exam(stack, timed("find the lungs", lambda: Chest.of(volume)))
        analysis = timed("find and measure the nodules", lambda: analyse(models, exam.chest))
        earlier = Earlier(
            prior, timed("register the prior, and check its anatomy", lambda: match(exam, prior)), found_before
        )
        findings = timed(
            "compare and judge", lambda: Pipeline(models).findings(Analysed(exam, analysis), Priors([earlier]))
        )
        report = Report(findings, exam.header, exam, [prior])
        files, _ = timed("encode the results", lambda: encode(report, DEFAULT_KINDS))
        (folder / "kept").write_bytes(kept := timed("keep the lungs, after the report", lambda: pack(exam, analysis)))
        timed("open the kept lungs", lambda: unpack(folder / "kept"))
        megabytes = sum(map(len, files.values())) / 1e6
        kilobytes = len(analysis.model_dump_json() + findings.model_dump_json()) / 1e3
        sizes = f"{megabytes:.1f} MB of results, {len(kept) / 1e6:.1f} MB kept, {kilobytes:.0f} kB in the database"
        return f"{len(stack.frames)} slices, {len(findings.nodules)} nodules, {sizes}"

    subjects = [one_round() for _ in range(rounds + 1)]
    heading(f"Stages, on {models.device}: {subjects[0]}")
    with (
        patch("inference.networks.has_fast_bfloat16", return_value=False),
        patch("inference.nodules.peaks.has_fast_bfloat16", return_value=False),
        patch("inference.quantised.has_fast_bfloat16", return_value=False),
    ):
        for _ in range(rounds + 1):
            timed("find and measure the nodules, without bfloat16", lambda: analyse(models, prior.chest))
    for name, seconds in clock.items():
        row(name, seconds[1:], remark=f"{median(processor[name][1:]):.2f} core-seconds")
