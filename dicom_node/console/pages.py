"""The pages of exams. Searches are posted, so that no patient's name enters a URL or a proxy's log."""

from collections.abc import Callable, Iterable
from itertools import chain

from flask import Blueprint, Response, abort, flash, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import NotFound

from dicom_node.admin import actions, exams
from dicom_node.console.browsing import is_browser
from dicom_node.console.guard import actor, audit, require
from dicom_node.console.reading import study_or_404
from dicom_node.errors import PeerError, UserError
from dicom_node.site import Site
from dicom_node.spreadsheets import UTF8_MARK
from storage import listing
from storage.errors import NotAllowed

PAGE = 50


def pages(site: Site) -> Blueprint:
    routes = Blueprint("pages", __name__)

    @routes.route("/", methods=["GET", "POST"])
    def index() -> ResponseReturnValue:
        words, state = request.form.get("words", ""), request.form.get("state", request.args.get("state", ""))
        state = state if state in exams.FILTERS else ""
        if "csv" in request.form:
            require(site, "export")
            audit(site, None, "Exported the exams.")
            return download("exams.csv", exams.as_csv(site, words, state, for_spreadsheet=True))
        audit(site, None, "Listed the exams.")
        skip = posted_number("skip")
        found = exams.search(site, words, state, skip=skip, most=PAGE + 1)
        return render_template(
            "exams.html",
            exams=found[:PAGE],
            following=skip + PAGE if len(found) > PAGE else None,
            words=words,
            state=state,
            filters=exams.FILTERS,
        )

    @routes.get("/exams/<int:exam>")
    def exam(exam: int) -> ResponseReturnValue:
        try:
            study = study_or_404(site, exam)
        except NotFound:
            if not (is_browser() and exam < 2**31 and listing.timeline(site.database, exam)):
                raise
            flash(f"Exam {exam} has been deleted from the node.", "")  # Back after deleting it leads here
            return redirect(url_for(".index"))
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
        elif attempt(lambda: actions.act(site, action, exam, actor(), value, issuer)):
            if action == "delete":
                return redirect(url_for(".index"))
            if action == "close":
                return redirect(url_for(".index", state=listing.ATTENTION))
        return redirect(url_for(".exam", exam=exam))

    @routes.post("/exams/<int:exam>/purge")
    def purge(exam: int) -> ResponseReturnValue:
        study = study_or_404(site, exam)
        if request.form.get("patient_id", "").strip() != study.patient_id:
            flash("Nothing was purged: that is not this patient's ID.", "bad")
        elif attempt(lambda: actions.purge(site, study.patient_id, study.issuer, actor())):
            return redirect(url_for(".index"))
        return redirect(url_for(".exam", exam=exam))

    return routes


def attempt(action: Callable[[], str]) -> bool:
    """The next page says how it went."""
    try:
        flash(action(), "good")
    except (UserError, PeerError, NotAllowed) as error:
        flash(str(error), "bad")
        return False
    return True


def download(name: str, lines: Iterable[str]) -> Response:
    headers = {"Content-Disposition": f"attachment; filename={name}"}
    return Response(chain(UTF8_MARK, lines), mimetype="text/csv", headers=headers)


def posted_number(name: str) -> int:
    """0 if it is none."""
    return min(max(request.form.get(name, 0, int), 0), 2**30)
