"""The radiologist's pages: the worklist, the link that a PACS launches, and the form that signs."""

from io import BytesIO
from pathlib import Path

from flask import Blueprint, abort, flash, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from flask_login import current_user
from PIL import Image
from pydantic import ValidationError
from pydicom import dcmread

from dicom_node.admin import exams
from dicom_node.console.guard import actor, audit
from dicom_node.errors import UserError
from dicom_node.results import wording
from dicom_node.site import Site
from dicom_node.workflow import signing
from dicom_node.workflow.signing import LONGEST_REASON, Reading
from inference.findings import CATEGORIES, Finding, Findings
from storage import studies
from storage.errors import NotAllowed
from storage.tables.exams import Revision, Study
from storage.tables.states import SET_APART

_MOST_LISTED = 200
_LAUNCH_KEYS = {"accession": "accession", "study": "study_uid", "patient": "patient_id"}


def reading(site: Site) -> Blueprint:
    routes = Blueprint("reading", __name__)

    @routes.get("/worklist")
    def worklist() -> ResponseReturnValue:
        audit(site, None, "Listed the exams.")
        found = exams.worklist(site, _MOST_LISTED + 1)
        remark = f"The {_MOST_LISTED} most urgent are shown." if len(found) > _MOST_LISTED else None
        remark = remark if found else "No exam waits for a signature."
        return render_template("worklist.html", title="Worklist", exams=found[:_MOST_LISTED], remark=remark)

    @routes.get("/open")
    def launch() -> ResponseReturnValue:
        """An accession number may be used twice, and then the person chooses."""
        given = {field: request.args.get(key, "").replace("\0", "").strip() for key, field in _LAUNCH_KEYS.items()}
        if not (given["accession"] or given["study_uid"]):
            abort(400, "Give an accession number as ?accession=, or a study's UID as ?study=.")
        found = exams.named(site, _MOST_LISTED, **{field: value for field, value in given.items() if value})
        if not found:
            abort(404, "The node has no such exam. It may not have been sent yet.")
        if len(standing := [one for one in found if one["state"] not in SET_APART] or found) == 1:
            return redirect(url_for("pages.exam", exam=standing[0]["id"]))
        audit(site, None, "Listed the exams.")
        return render_template("worklist.html", title="Several exams match", exams=found, remark="Check the patient.")

    @routes.get("/exams/<int:exam>/revisions/<int:number>/pictures/<int:at>.png")
    def picture(exam: int, number: int, at: int) -> ResponseReturnValue:
        revision = next((one for one in study_or_404(site, exam).reports if one.number == number), None)
        paths = _pictures(site, revision) if revision else []
        capture, content = dcmread(paths[at - 1] if 0 < at <= len(paths) else abort(404)), BytesIO()
        Image.frombytes("L", (capture.Columns, capture.Rows), capture.PixelData).save(content, "PNG", compress_level=1)
        return send_file(BytesIO(content.getvalue()), "image/png")

    @routes.post("/exams/<int:exam>/sign")
    def sign(exam: int) -> ResponseReturnValue:
        """Whatever goes wrong, the page comes back with the choices that were made."""
        study, chosen = study_or_404(site, exam), _chosen()
        try:
            if "sign" not in request.form:
                return exam_page(site, study, chosen, signing.draft(site, study, chosen, current_user.user))
            number, findings = signing.sign(site, study, chosen, current_user.user, actor())
        except (NotAllowed, UserError) as error:
            flash(str(error), "bad")
            return exam_page(site, study_or_404(site, exam), chosen), 409 if isinstance(error, NotAllowed) else 400
        flash(f"Signed, as revision {number}. {wording.headline(findings)}.", "good")
        return redirect(url_for("pages.exam", exam=exam))

    return routes


def study_or_404(site: Site, exam: int) -> Study:
    return (studies.get(site.database, exam) if exam < 2**31 else None) or abort(404, f"There is no exam {exam}.")


def exam_page(site: Site, study: Study, chosen: Reading | None = None, draft: Findings | None = None) -> str:
    """`draft` is what the form's choices would file."""
    audit(site, study.id, "Viewed.")
    try:
        current = signing.current(study)
    except ValidationError:  # a report that cannot be read must not keep the admin from its exam
        current = None
    sheet = _sheet(site, study, *current, chosen, draft) if current else None
    return render_template("exam.html", exam=exams.details(site, study.id), sheet=sheet)


def _chosen() -> Reading:
    form = request.form
    try:
        return Reading.model_validate(
            {name: form.get(name) or None for name in ("revision", "category", "reason")}
            | {name: form.getlist(name) for name in ("reject", "accept")}
        )
    except ValidationError:
        abort(400, "That is not this page's form. Open the exam again.")


def _pictures(site: Site, revision: Revision) -> list[Path]:
    return sorted(site.spool.results(revision.folder).glob("summary-*.dcm"))


def _sheet(
    site: Site, study: Study, revision: Revision, findings: Findings, chosen: Reading | None, draft: Findings | None
) -> exams.Record:
    """All that the form shows is of one revision, whose number it sends back."""
    if chosen is None:
        override = findings.decisions.override
        chosen = Reading(revision=revision.number, **(dict(override) if override else {}))
    is_proposal = study.signed is not None and findings.signature is None
    tiers = {"nodules": findings.nodules, "doubtful": findings.doubtful, "rejected": findings.rejected}
    return {
        "revision": revision.number,
        "pictures": [
            url_for("reading.picture", exam=study.id, number=revision.number, at=at)
            for at, _ in enumerate(_pictures(site, revision), 1)
        ],
        "standing": study.signed
        and is_proposal
        and wording.impression(Findings.model_validate_json(study.signed.findings)),
        "impression": findings.status == "analysed" and wording.impression(draft or findings),
        "is_draft": draft is not None,
        "is_signed": study.is_signed,
        "tiers": {name: list(map(_row, tier)) for name, tier in tiers.items()},
        "remarks": filter(None, (*findings.limitations, wording.resolved(findings), wording.emphysema(findings))),
        "categories": ("0", *CATEGORIES) if findings.lung_rads else (),
        "longest_reason": LONGEST_REASON,
        "chosen": chosen,
    }


def _row(finding: Finding) -> exams.Record:
    return {
        "uid": finding.tracking_uid,
        "name": wording.name(finding),
        "label": wording.label(finding),
        "site": wording.site(finding),
        "change": wording.change(finding),
        "confidence": round(finding.confidence, 2),
        "category": wording.own_category(finding),
        "reason": finding.lung_rads_reason,
    }
