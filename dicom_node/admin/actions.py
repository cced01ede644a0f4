"""What an admin can do, by the names that the command line and the console share. Each is audited."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from dicom_node.errors import UserError
from dicom_node.site import Site
from storage import admissions, attention, interventions, owed
from storage.admissions import Transaction
from storage.errors import NotAllowed
from storage.interventions import Intervention
from storage.patients import PatientId
from storage.spool import Area, Spool
from storage.tables.exams import Study
from storage.tables.states import SET_APART, DeliveryState
lazy from dicom_node.workflow.corrections import first_subject

_AREAS: tuple[Area, ...] = ("routed", "priors")
_LONGEST_ID = 64


def act(site: Site, action: str, exam: int, actor: str, value: str = "", issuer: str = "") -> str:
    """`value` is the series, prior or patient ID that the action needs. Raises UserError or NotAllowed."""
    value, destinations = value.strip(), site.settings.every_destination
    other = PatientId(value, issuer.strip())
    known: dict[str, Intervention] = {
        "retry": _retry,
        "reanalyse": interventions.reanalyse,
        "resend": partial(
            interventions.resend, destinations=destinations, only_signed=not site.settings.review.send_preliminary
        ),
        "use-series": partial(interventions.choose_series, name=value),
        "use-prior": partial(interventions.choose_prior, name=value, use=True),
        "exclude-prior": partial(interventions.choose_prior, name=value, use=False),
        "auto-prior": partial(interventions.choose_prior, name=value, use=None),
        "link": partial(interventions.link, other=other),
        "unlink": partial(_unlink, other=other),
        "close": attention.close,
        "dismiss": interventions.dismiss,
        "reinstate": interventions.reinstate,
        "delete": partial(_remove, spool=site.spool),
    }
    if action not in known:
        raise UserError("There is no such action.")
    if action == "resend" and (site.settings.node.shadow or not destinations):
        raise UserError("Nothing is delivered in shadow mode, or without a destination.")
    if action in ("link", "unlink") and not (value and all(map(_is_plain, other))):
        raise UserError(
            f"Give a patient ID of at most {_LONGEST_ID} characters, with no *, ? or \\. So too its issuer."
        )
    outcome = interventions.apply(site.database, exam, known[action], actor)
    if action == "delete":
        site.database.forget_deleted()
    return outcome


def purge(site: Site, patient_id: str, issuer: str | None, actor: str) -> str:
    """Delete all that the node holds of a patient. The PACS is not touched."""
    if not patient_id:
        raise UserError("An empty patient ID names no one patient.")

    def folders_of(whom: Collection[PatientId]) -> list[str]:
        subjects = [
            (key, first_subject((site.spool.root / area / key).glob("*.ct")))
            for area in _AREAS
            for key in site.spool.keys(area)
        ]
        return [key for key, subject in subjects if subject and subject.who in whom]

    return f"Purged {interventions.purge(site.database, site.spool, patient_id, issuer, folders_of, actor)} exam(s)."


def _retry(session: Transaction, study: Study) -> str:
    """With its corrections and rejection notes, which are all that a withdrawn exam has to retry."""
    if not (names := owed.restart(study)):
        return interventions.retry(session, study)
    outcome = f"Trying again: delivery to {'; '.join(names)}."
    if study.state not in SET_APART:
        with suppress(NotAllowed):
            outcome += f" {interventions.retry(session, study)}"
    return outcome


def _unlink(session: Transaction, study: Study, other: PatientId) -> str:
    outcome = interventions.unlink(session, study, other)
    admissions.describe_again(session, [PatientId(study.patient_id, study.issuer), other])
    return outcome


def _remove(session: Transaction, study: Study, spool: Spool) -> str:
    for delivery in owed.unfinished(study):
        if delivery.state == DeliveryState.PENDING:
            raise NotAllowed(
                f"Exam {study.id} is still to be delivered to {delivery.destination}. Delete it after that."
            )
    return interventions.remove(session, study, spool)


def _is_plain(text: str) -> bool:
    return len(text) <= _LONGEST_ID and text.isprintable() and not set(text) & set("*?\\")
