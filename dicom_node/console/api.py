"""The API for reporting systems and scripts: read an exam's findings, and sign them."""

from flask import Blueprint, abort, request
from flask.typing import ResponseReturnValue
from flask_login import current_user
from pydantic import BaseModel, ValidationError

from dicom_node.console.guard import actor, audit
from dicom_node.console.reading import study_or_404
from dicom_node.errors import UserError
from dicom_node.site import Site
from dicom_node.workflow import signing
from dicom_node.workflow.signing import Reading
from inference.findings import Findings
from inference.refusal import Refusal
from storage.errors import NotAllowed


def api(site: Site) -> Blueprint:
    routes = Blueprint("api", __name__, url_prefix="/api")
    answer_refusals(routes)

    @routes.get("/exams/<int:exam>")
    def exam(exam: int) -> ResponseReturnValue:
        study = study_or_404(site, exam)
        revision, findings = signing.current(study) or abort(409, f"Exam {exam} is {study.state}, and has no result.")
        audit(site, exam, "Viewed.")
        return _answer(revision.number, findings)

    @routes.post("/exams/<int:exam>/sign")
    def sign(exam: int) -> ResponseReturnValue:
        return _answer(*signing.sign(site, study_or_404(site, exam), body(Reading), current_user.user, actor()))

    return routes


def body[Model: BaseModel](model: type[Model]) -> Model:
    try:
        return model.model_validate_json(request.get_data(), strict=True)
    except ValidationError as error:
        abort(400, "; ".join(f"{'.'.join(map(str, one['loc'])) or 'body'}: {one['msg']}" for one in error.errors()))


def answer_refusals(routes: Blueprint) -> None:
    def answer(error: Exception) -> ResponseReturnValue:
        return {"error": str(error)}, 409 if isinstance(error, NotAllowed) else 400

    for kind in (NotAllowed, UserError, Refusal):
        routes.register_error_handler(kind, answer)


def _answer(revision: int, findings: Findings) -> ResponseReturnValue:
    return {"revision": revision, "findings": findings.model_dump(mode="json")}
