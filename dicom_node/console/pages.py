"""The console's pages. Searches are posted, so that no patient's name enters a URL or a proxy's log."""

from collections.abc import Callable
from itertools import chain

from flask import Blueprint, Response, abort, flash, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue

from dicom_node.admin import actions, exams, users
from dicom_node.console.guard import actor, audit, require
from dicom_node.console.reading import study_or_404
from dicom_node.dimse.scu import echo
from dicom_node.errors import PeerError, UserError
from dicom_node.site import Site
from storage.errors import NotAllowed

_PAGE = 50


def pages(site: Site, devices: Callable[[], list[str]]) -> Blueprint:
    routes = Blueprint("pages", __name__)

    def attempt(action: Callable[[], str]) -> bool:
        try:
            flash(action(), "good")
        except (UserError, PeerError, NotAllowed) as error:
            flash(str(error), "bad")
            return False
        return True

    @routes.route("/", methods=["GET", "POST"])
    def index() -> ResponseReturnValue:
        words, state = request.form.get("words", ""), request.values.get("state", "")
        state = state if state in exams.FILTERS else ""
        if "csv" in request.form:
            require(site, "export")
            audit(site, None, "Exported the exams.")
            lines = chain("\ufeff", exams.as_csv(site, words, state))  # the mark tells Excel that it is UTF-8
            return Response(
                lines, mimetype="text/csv", headers={"Content-Disposition": "attachment; filename=exams.csv"}
            )
        audit(site, None, "Listed the exams.")
        before = min(max(request.form.get("before", 0, int), 0), 2**31 - 1)
        found = exams.search(site, words, state, before=before, most=_PAGE + 1)
        return render_template(
            "exams.html", exams=found[:_PAGE], more=len(found) > _PAGE, words=words, state=state, filters=exams.FILTERS
        )

    @routes.get("/exams/<int:exam>")
    def exam(exam: int) -> ResponseReturnValue:
        study = study_or_404(site, exam)
        audit(site, exam, "Viewed.")
        return render_template("exam.html", exam=exams.details_of(site, study))

    @routes.get("/exams/<int:exam>/summary.png")
    def picture(exam: int) -> ResponseReturnValue:
        result = study_or_404(site, exam).result
        path = result and site.spool.results(result.folder) / "summary.png"
        return send_file(path) if path and path.exists() else abort(404)

    @routes.post("/exams/<int:exam>/<action>")
    def act(exam: int, action: str) -> ResponseReturnValue:
        value, issuer = request.form.get("value", ""), request.form.get("issuer", "")
        if action == "delete" and value.strip() != str(exam):
            flash("Nothing was deleted: that is not this exam's number.", "bad")
        elif attempt(lambda: actions.act(site, action, exam, actor(), value, issuer)) and action == "delete":
            return redirect(url_for(".index"))
        return redirect(url_for(".exam", exam=exam))

    @routes.post("/exams/<int:exam>/purge")
    def purge(exam: int) -> ResponseReturnValue:
        study = study_or_404(site, exam)
        if request.form.get("patient_id", "").strip() != study.patient_id:
            flash("Nothing was purged: that is not this patient's ID.", "bad")
        elif attempt(lambda: actions.purge(site, study.patient_id, study.issuer, actor())):
            return redirect(url_for(".index"))
        return redirect(url_for(".exam", exam=exam))

    @routes.get("/system")
    def system() -> ResponseReturnValue:
        trail = exams.audit_trail(site, _PAGE)
        return render_template(
            "system.html",
            status=exams.status(site),
            settings=site.settings,
            devices=devices(),
            users=users.listed(site),
            trail=trail,
        )

    @routes.post("/peers/<int:at>/echo")
    def echo_peer(at: int) -> ResponseReturnValue:
        peer = (site.settings.all_peers[at:] or abort(404))[0]

        def answered() -> str:
            echo(site.settings, peer)
            return f"{peer.ae_title} answered."

        attempt(answered)
        return redirect(url_for(".system"))

    return routes
