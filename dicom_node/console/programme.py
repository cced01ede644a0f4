"""The coordinator's pages. A patient's page is named by any of their exams, so no identifier enters a URL."""

from datetime import date

from flask import Blueprint, Response, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_login import current_user
from werkzeug.exceptions import RequestEntityTooLarge

from dicom_node.console.guard import actor, audit, require
from dicom_node.console.pages import download, posted_number
from dicom_node.errors import UserError
from dicom_node.programme import entries, importing, recall
from dicom_node.programme.figures import Figures, figures
from dicom_node.programme.plots import plots
from dicom_node.site import Site
from storage.errors import NotAllowed
from storage.programme import alerts, entries as stored_entries

_PAGE = 50
_FORM_BYTES = 4096


def programme(site: Site) -> Blueprint:
    routes = Blueprint("programme", __name__, url_prefix="/programme")
    _add_recall(routes, site)
    _add_import(routes, site)
    _add_figures(routes, site)
    return routes


def _add_recall(routes: Blueprint, site: Site) -> None:
    def patient_page(exam: int, status: int = 200) -> ResponseReturnValue:
        try:
            found = recall.patient(site, exam)
        except NotAllowed:
            abort(404)
        audit(site, exam, "Viewed the patient.")
        page = render_template(
            "programme/patient.html", exam=exam, patient=found, values=entries.VALUES, today=date.today()
        )
        return page, status

    @routes.route("/", methods=["GET", "POST"], endpoint="recall")
    def recall_list() -> ResponseReturnValue:
        words, view = request.form.get("words", ""), request.values.get("view", "")
        view = view if view in recall.VIEWS else "due"
        if "csv" in request.form:
            require(site, "export")
            audit(site, None, "Exported the recall list.")
            return download("recall.csv", recall.as_csv(site, view, words, for_spreadsheet=True))
        audit(site, None, "Listed the recall list.")
        skip = posted_number("skip")
        found = recall.listed(site, view, words, skip=skip, most=_PAGE + 1)
        return render_template(
            "programme/recall.html",
            patients=found[:_PAGE],
            following=skip + _PAGE if len(found) > _PAGE else None,
            words=words,
            view=view,
            views=recall.VIEWS,
            counts=recall.counts(site),
            stuck=alerts.stuck(site.database) if site.settings.programme.webhook else (0, None),
        )

    @routes.get("/exams/<int:exam>")
    def patient(exam: int) -> ResponseReturnValue:
        return patient_page(exam)

    @routes.post("/exams/<int:exam>/entries")
    def record(exam: int) -> ResponseReturnValue:
        kind, value, day, pack_years, note = (
            request.form.get(name, "") for name in ("kind", "value", "date", "pack_years", "note")
        )
        author = current_user.user.name
        try:
            flash(entries.record(site, exam, kind, value, _day(day), pack_years, note, author, actor()), "good")
        except (UserError, NotAllowed) as error:
            flash(f"Nothing was recorded. {error}", "bad")
            return patient_page(exam, 400)  # with what was typed
        return redirect(url_for(".patient", exam=exam))

    @routes.post("/exams/<int:exam>/entries/<int:entry>/remove")
    def remove(exam: int, entry: int) -> ResponseReturnValue:
        try:
            stored_entries.remove(site.database, exam, entry, actor())
            flash("Removed.", "good")
        except NotAllowed as error:
            flash(str(error), "bad")
        return redirect(url_for(".patient", exam=exam))


def _day(text: str) -> date | None:
    try:
        return date.fromisoformat(text.strip()) if text.strip() else None
    except ValueError as error:
        raise UserError("Give the date as YYYY-MM-DD.") from error


def _add_import(routes: Blueprint, site: Site) -> None:
    def refused(why: str, status: int) -> ResponseReturnValue:
        flash(f"Nothing was imported. {why}", "bad")
        return render_template("programme/import.html"), status

    @routes.url_value_preprocessor
    def allow_a_file(endpoint: str | None, _values: object) -> None:
        """This runs before the guard, which reads the form once it knows who is asking."""
        if endpoint == "programme.upload":
            request.max_content_length = importing.MOST_BYTES + _FORM_BYTES

    @routes.errorhandler(RequestEntityTooLarge)
    def too_large(error: RequestEntityTooLarge) -> ResponseReturnValue:
        if request.endpoint == "programme.upload":
            return refused(importing.TOO_LARGE, 413)
        why = f"Nothing was recorded. A note has at most {entries.LONGEST_NOTE:,} characters."
        return render_template("error.html", title=error.name, why=why), 413

    @routes.get("/import")
    def spreadsheet() -> ResponseReturnValue:
        return render_template("programme/import.html")

    @routes.post("/import")
    def upload() -> ResponseReturnValue:
        if not (file := request.files.get("file")):
            return refused("Choose a file.", 400)
        try:
            outcome = importing.import_sheet(site, file.read(), current_user.user.name, actor())
        except UserError as error:
            return refused(str(error), 400)
        return render_template("programme/import.html", outcome=outcome)


def _add_figures(routes: Blueprint, site: Site) -> None:
    def chosen() -> Figures:
        return figures(site, request.args.get("year", ""), request.args.get("scanner") or None)

    @routes.get("/figures", endpoint="figures")
    def figures_page() -> ResponseReturnValue:
        found = chosen()
        return render_template("programme/figures.html", figures=found, plots=plots(found))

    @routes.get("/figures/<name>.svg")
    def plot(name: str) -> ResponseReturnValue:
        found = plots(chosen()).get(name) or abort(404)
        return Response(render_template("programme/plot.svg", plot=found), mimetype="image/svg+xml")
