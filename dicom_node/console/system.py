"""The admin's pages: the node with its peers and rejected senders, and the audit trail."""

from collections.abc import Callable
from datetime import date

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from dicom_node.admin import audit as trail, exams, notices, reach, senders, users
from dicom_node.console.guard import actor, audit
from dicom_node.console.pages import PAGE, attempt, download, posted_number
from dicom_node.errors import UserError
from dicom_node.site import Site
from storage.audit import Wanted, patients

_MOST_NAMED = 10


def system(site: Site, devices: Callable[[], list[str]]) -> Blueprint:
    routes = Blueprint("system", __name__)

    @routes.get("/system")
    def page() -> ResponseReturnValue:
        return render_template(
            "system.html",
            status=exams.status(site),
            settings=site.settings,
            notices=notices.configuration(site.settings),
            devices=devices(),
            contacts=reach.contacts(site.settings),
            rejected=senders.rejected(site),
            users=users.listed(site),
            trail=exams.audit_trail(site, PAGE),
        )

    @routes.post("/peers/<int:at>/echo")
    def echo(at: int) -> ResponseReturnValue:
        attempt((reach.contacts(site.settings)[at:] or abort(404))[0].echo)
        return redirect(url_for(".page"))

    @routes.post("/senders/<int:number>/forget")
    def forget(number: int) -> ResponseReturnValue:
        attempt(lambda: senders.forget(site, number, actor()))
        return redirect(url_for(".page"))

    @routes.route("/audit", methods=["GET", "POST"], endpoint="audit")
    def audit_page() -> ResponseReturnValue:
        try:
            wanted = _wanted()
        except UserError as error:
            flash(str(error), "bad")
            return render_template("audit.html"), 400
        if "csv" in request.form:
            audit(site, None, "Exported the audit trail.")
            return download("audit.csv", trail.as_csv(site, wanted))
        found = exams.audit_trail(site, PAGE + 1, wanted, posted_number("before"))
        audit(site, None, "Read the audit trail.")
        whose = patients(site.database, wanted.patient, _MOST_NAMED + 1) if wanted.patient else []
        return render_template(
            "audit.html", trail=found[:PAGE], more=len(found) > PAGE, patients=whose, most_named=_MOST_NAMED
        )

    return routes


def _wanted() -> Wanted:
    patient, person, exam, *days = (
        request.form.get(name, "").strip() for name in ("patient", "person", "exam", "from", "to")
    )
    if exam and not posted_number("exam"):
        raise UserError("Give the exam by its number.")
    try:
        first, last = (date.fromisoformat(day) if day else None for day in days)
    except ValueError as error:
        raise UserError("Give a date as YYYY-MM-DD.") from error
    return trail.wanted(patient, person, posted_number("exam"), first, last)
