"""`ldct-node analyze`: the node's analysis of a folder, with no network."""

import sys
from argparse import Namespace

from dicom_node.assemble.purpose import out_of_scope
from dicom_node.assemble.study import StudyImages
from dicom_node.commands.output import prepare_folder, print_findings
from dicom_node.errors import UserError
from dicom_node.results.encode import encode
from dicom_node.results.masks import write_mask
from dicom_node.results.report import Report
from dicom_node.workflow.pipeline import Pipeline, risk_inputs
from inference.findings import Findings
from inference.nodules.survey import lobes_of
from inference.process import tune_process
from inference.refusal import Refusal
lazy from inference.risk.attribution import attributions, picture


def run(options: Namespace) -> int:
    if options.attribution and not options.risk:
        raise UserError("--attribution needs --risk.")
    prepare_folder(options.out)
    pipeline = Pipeline.load(options.weights, options.device, options.risk, options.min_confidence, options.context)
    tune_process()
    header = None
    report: Report | None
    try:
        _progress("Reading the images")
        study = StudyImages.in_folder(options.folder)
        if not options.context and (reason := out_of_scope(study.slices)):
            raise Refusal(f"{reason} Give --context to read it all the same.")
        header = study.leading_header
        report = _report(pipeline, study, options)
        findings = report.findings
    except Refusal as refusal:
        findings = Findings(status="refused", reason=str(refusal))
        # With no one patient and study to file it under, there is no DICOM result.
        report = Report(findings, header) if header else None
    _progress("Writing the results")
    files = (
        encode(report, options.results)[0] if report else {"findings.json": findings.model_dump_json(indent=2).encode()}
    )
    for name, content in files.items():
        (options.out / name).write_bytes(content)
    print_findings(findings)
    print(f"The results are in {options.out}.")
    return int(findings.status != "analysed")


def _report(pipeline: Pipeline, study: StudyImages, options: Namespace) -> Report:
    _progress(f"Finding and measuring nodules in {len(study.exam.stack.frames)} slices, on {pipeline.models.device}")
    current = pipeline.analyse_study(study)
    if options.prior:
        _progress("Aligning and analysing the prior")
    exam, priors, risk = current.exam, pipeline.priors_in(current.exam, options.prior), pipeline.risk
    findings = pipeline.findings(current, priors, {"yes": True, "no": False}.get(options.family_history))
    if options.masks:
        _progress("Outlining the lobes")
        labels = lobes_of(pipeline.models, exam.chest).labels_on(exam.chest.volume)
        write_mask(labels, exam, options.out / "lobes.nii.gz")
    if risk and findings.risk and options.attribution:
        _progress("Attributing the risk")
        inputs = risk_inputs(risk.card, risk.detectors, findings, exam, priors)
        for number, maps in enumerate(attributions(risk, inputs), 1):
            picture(*maps).save(options.out / f"attribution-{number}.png")
    return Report(findings, exam.header, exam, [prior.exam for prior in priors.earlier])


def _progress(step: str) -> None:
    print(f"{step} ...", file=sys.stderr, flush=True)
