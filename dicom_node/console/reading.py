"""The radiologist's pages: the worklist, the link that a PACS launches, and the page on which an exam is read."""

from typing import get_args

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_login import current_user

from dicom_node.admin import exams
from dicom_node.console.guard import audit
from dicom_node.site import Site
from dicom_node.workflow.changes import LONGEST_S_FINDING
from dicom_node.workflow.drafts import Draft
from dicom_node.workflow.signing import LONGEST_REASON
from inference.findings import CATEGORIES, SKind
from storage import studies
from storage.errors import NotAllowed
from storage.tables.exams import Study
from storage.tables.states import SET_APART

_MOST_LISTED = 200
_LAUNCH_KEYS = {"accession": "accession", "study": "study_uid", "patient": "patient_id"}


def reading(site: Site) -> Blueprint:
    routes = Blueprint("reading", __name__)

    @routes.get("/worklist")
    def worklist() -> ResponseReturnValue:
        audit(site, None, "Listed the exams.")
        found = exams.worklist(site, _MOST_LISTED + 1, current_user.user.id)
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
            return redirect(url_for(".page", exam=standing[0]["id"]))
        audit(site, None, "Listed the exams.")
        return render_template("worklist.html", title="Several exams match", exams=found, remark="Check the patient.")

    @routes.get("/exams/<int:exam>/read")
    def page(exam: int) -> ResponseReturnValue:
        study = study_or_404(site, exam)
        try:
            Draft.open(site, study, current_user.user)
        except NotAllowed as error:
            flash(str(error), "bad")
            return redirect(url_for("pages.exam", exam=exam))
        return render_template(
            "reading.html",
            exam=exam,
            categories=("0", *CATEGORIES),
            s_kinds=get_args(SKind),
            longest_reason=LONGEST_REASON,
            longest_s_finding=LONGEST_S_FINDING,
        )

    return routes


def study_or_404(site: Site, exam: int) -> Study:
    return (studies.get(site.database, exam) if exam < 2**31 else None) or abort(404, f"There is no exam {exam}.")
