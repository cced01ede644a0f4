"""What the reading page's script asks for: slices, its draft, and changes to that. Only the page relies on these."""

import re
import threading
from contextlib import suppress

from flask import Blueprint, Response, abort, flash, make_response, request, url_for
from flask.typing import ResponseReturnValue
from flask_login import current_user
from pydantic import BaseModel

from dicom_node.admin import exams
from dicom_node.console.api import answer_refusals, body
from dicom_node.console.guard import actor, audit
from dicom_node.console.reading import study_or_404
from dicom_node.console.sheet import sheet
from dicom_node.logs import log
from dicom_node.results import wording
from dicom_node.site import Site
from dicom_node.workflow import scans, signing
from dicom_node.workflow.changes import Change
from dicom_node.workflow.drafts import Draft
from storage import signatures
from storage.errors import NotAllowed
from storage.tables.states import StudyState
lazy from dicom_node.workflow.measuring import Measurer

_VIEW_NAME = re.compile(r"[0-9a-f-]{1,64}\.[0-9a-f]{1,64}(-kept)?")
_CUTS = re.compile(r"[0-9]{1,5}-[0-9]{1,5}(,[0-9]{1,5}-[0-9]{1,5}){0,7}")
_MOST_SLICES = 200  # in a slab
_LOOKED_AHEAD = 50


class _Seen(BaseModel):
    version: str


class _Changed(_Seen):
    change: Change


class _Signed(_Seen):
    only_if_negative: bool = False


def viewer(site: Site, measurer: Measurer) -> Blueprint:
    routes = Blueprint("viewer", __name__, url_prefix="/api/viewer")
    answer_refusals(routes)

    def draft_of(exam: int, seen: _Seen | None = None) -> Draft:
        draft = Draft.open(site, study_or_404(site, exam), current_user.user)
        if seen:
            draft.check_seen(seen.version)
        return draft

    def after(exam: int) -> int | None:
        """The most urgent other exam that can be read, and that no colleague is working on."""
        waiting = exams.worklist(site, _LOOKED_AHEAD, current_user.user.id)
        readable = (one for one in waiting if one["state"] == StudyState.REPORTED and not one["refused"])
        return next((one["id"] for one in readable if one["id"] != exam and one["draft"] != "a colleague's"), None)

    def onward(exam: int, done: str) -> ResponseReturnValue:
        flash(f"Exam {exam}: {done}", "good")
        following = after(exam)
        return {"next": url_for("reading.page", exam=following) if following else url_for("reading.worklist")}

    def file(exam: int) -> None:
        try:
            if claimed := signatures.claim(site.database, exam):
                measurer.file(claimed)
        except Exception:
            log.exception("The signed report's files could not be made. A worker tries again.", extra={"exam": exam})

    @routes.get("/<int:exam>")
    def draft(exam: int) -> ResponseReturnValue:
        draft = draft_of(exam)
        if request.args.get("seen") != draft.version:
            audit(site, exam, "Viewed.")
        return sheet(draft)

    @routes.get("/<int:exam>/scan")
    def scan(exam: int) -> ResponseReturnValue:
        study = study_or_404(site, exam)
        revision, _ = signing.current(study) or abort(409, f"Exam {exam} has no result.")
        fingerprint = scans.fingerprint_of(study, revision) or ""
        found = scans.stored(site, study.key, fingerprint, is_kept=not study.has_images) or measurer.scan(exam)
        audit(site, exam, "Opened its images.")
        return found.model_dump(mode="json")

    @routes.get("/<int:exam>/priors")
    def priors(exam: int) -> ResponseReturnValue:
        found = measurer.priors(study_or_404(site, exam).id)
        with suppress(NotAllowed):
            measurer.prepare(*filter(None, (exam, after(exam))))
        return [prior.model_dump(mode="json") for prior in found]

    @routes.get("/slices/<name>/<int(max=2):axis>/<cuts>")
    def slices(name: str, axis: int, cuts: str) -> ResponseReturnValue:
        """For each cut, as in 7-8,8-9: Hounsfield units as little-endian int16, in the order of the other two axes."""
        if _VIEW_NAME.fullmatch(name) and _CUTS.fullmatch(cuts):
            slabs = [range(*map(int, cut.split("-"))) for cut in cuts.split(",")]
            if max(map(len, slabs)) <= _MOST_SLICES and (hu := scans.slabs(site, name, axis, slabs)):
                return Response(hu, mimetype="application/octet-stream")
        abort(404, "These images are not at hand.")

    @routes.post("/<int:exam>/change")
    def change(exam: int) -> ResponseReturnValue:
        asked = body(_Changed)
        draft = draft_of(exam, asked)
        return sheet(draft.changed(asked.change.decided(draft, measurer), actor()))

    @routes.post("/<int:exam>/undo")
    def undo(exam: int) -> ResponseReturnValue:
        return sheet(draft_of(exam, body(_Seen)).undone(actor()))

    @routes.post("/<int:exam>/discard")
    def discard(exam: int) -> ResponseReturnValue:
        return sheet(draft_of(exam, body(_Seen)).discarded(actor()))

    @routes.post("/<int:exam>/sign")
    def sign(exam: int) -> ResponseReturnValue:
        asked = body(_Signed)
        draft = draft_of(exam, asked)
        if asked.only_if_negative and draft.why_not_negative:
            abort(409, f"Nothing was signed. {draft.why_not_negative}")
        number, findings = draft.sign(actor())
        response = make_response(onward(exam, f"signed as revision {number}. {wording.headline(findings)}."))
        response.call_on_close(threading.Thread(target=file, args=[exam], name="filing", daemon=True).start)
        return response

    @routes.post("/<int:exam>/decline")
    def decline(exam: int) -> ResponseReturnValue:
        draft = draft_of(exam, body(_Seen))
        signing.decline(site, draft.study, draft.revision, actor(), (draft.user, draft.stored))
        return onward(exam, "the amendment is declined, and the signed report stands.")

    return routes
