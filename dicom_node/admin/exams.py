"""Where is my result? Exams as plain records, for pages, JSON and CSV."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from itertools import batched
from typing import Any

from pydantic import ValidationError

from dicom_node.admin import notices
from dicom_node.errors import UserError
from dicom_node.programme.recall import with_follow_up
from dicom_node.results import wording
from dicom_node.site import Site
from dicom_node.spreadsheets import csv_lines, kept_as_text
from inference.findings import Finding, Findings
from storage import attention, audit, clock, listing, patients, senders, studies
from storage.audit import Wanted
from storage.patients import PatientId
from storage.tables.exams import Delivery, Study
from storage.tables.people import Event
from storage.tables.states import DeliveryState, RetrievalState, ReviewState, StudyState

Record = dict[str, Any]
FILTERS = (listing.ATTENTION, *StudyState)
_AMEND = "Later knowledge asks for an amendment. The signed report stands until a radiologist signs that."
_COLUMNS = (
    "id",
    "patient_id",
    "patient_name",
    "accession",
    "date",
    "state",
    "lung_rads",
    "follow_up",
    "delivery",
    "provisional",
)


def search(site: Site, words: str = "", state: str = "", *, skip: int = 0, most: int = 50) -> list[Record]:
    """Newest first, after those whose whole ID or accession number was typed."""
    return _records(site, listing.search(site.database, words, state, skip, most))


def worklist(site: Site, most: int, user_id: int | None = None) -> list[Record]:
    """The exams that wait for a signature, the most urgent first, with whose draft each has."""
    rows = listing.worklist(site.database, most, user_id)
    drafts = listing.drafts(site.database, [row.id for row in rows])
    whose = {exam: "a colleague's" for exam, _ in drafts} | {exam: "your" for exam, by in drafts if by == user_id}
    return [_summary(row) | {"draft": whose.get(row.id)} for row in rows]


def named(site: Site, most: int, **fields: str) -> list[Record]:
    """By their exact accession number, study UID or patient ID."""
    return [_summary(row) for row in listing.named(site.database, most, **fields)]


def details(site: Site, exam: int) -> Record:
    if not 0 < exam < 2**31 or (study := studies.get(site.database, exam)) is None:
        raise UserError(f"There is no exam {exam}.")
    return details_of(site, study)


def details_of(site: Site, study: Study) -> Record:
    if not (summary := _records(site, [study.id])):
        raise UserError(f"There is no exam {study.id}.")
    _, *linked = patients.aliases_of(site.database, PatientId(study.patient_id, study.issuer))
    findings, result = _standing_findings(study), study.result
    needs_attention, can_be_closed = attention.of_exam(site.database, study.id)
    has_files = result is not None and result.files_due_at is None and not result.pruned
    return summary[0] | {
        "needs_attention": needs_attention,
        "can_be_closed": can_be_closed,
        "study_uid": study.study_uid,
        "issuer": study.issuer,
        "sender": study.sender,
        "has_images": study.has_images,
        "prior_search": study.search,
        "prior_reason": study.search_reason,
        "revision": result.number if result else None,
        "results": str(site.spool.results(result.folder)) if result and has_files else None,
        "results_deleted": bool(result and result.pruned),
        **_said(findings if study.category or study.state == StudyState.REPORTED else None),
        "linked": [alias._asdict() for alias in linked],
        "series": [
            series | {"read": series["uid"] == study.series_uid, "chosen": series["uid"] == study.chosen_series}
            for series in study.series
        ],
        "priors": _priors(study, findings.prior_dates if findings else ()),
        "deliveries": [
            {"revision": revision.number, "destination": d.destination, "state": d.state, "reason": d.reason}
            for revision in study.reports
            for d in revision.deliveries
        ],
        "timeline": [_event(event) for event in listing.timeline(site.database, study.id)],
    }


def audit_trail(site: Site, most: int, wanted: Wanted | None = None, before: int | None = None) -> list[Record]:
    """Newest first. `before` is a line's number."""
    return [_event(one) | {"line": one.id} for one in audit.events(site.database, wanted or Wanted(), before, most)]


def as_csv(site: Site, words: str = "", state: str = "", *, for_spreadsheet: bool = False) -> Iterator[str]:
    yield csv_lines([_COLUMNS])
    for some in batched(listing.search(site.database, words, state), 2000, strict=False):
        records = _records(site, some)
        if for_spreadsheet:
            records = [one | {name: kept_as_text(one[name]) for name in ("patient_id", "accession")} for one in records]
        yield csv_lines([[record[column] for column in _COLUMNS] for record in records])


def status(site: Site) -> Record:
    exams, sent = (listing.counts_by_state(site.database, table) for table in (Study, Delivery))
    oldest, free_bytes = listing.waiting_since(site.database), site.spool.free_bytes()
    return {
        "exams": {state.value: exams.get(state, 0) for state in StudyState},
        "deliveries": {state.value: sent.get(state, 0) for state in DeliveryState},
        "oldest_waiting_seconds": round(clock.now() - oldest) if oldest else 0,
        "exams_needing_attention": attention.count(site.database),
        "rejected_senders": senders.count(site.database),
        "disk_free_bytes": free_bytes,
        "disk_warning": notices.disk(site.settings.node, free_bytes),
        "shadow": site.settings.node.shadow,
    }


def local_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "seconds")


def _records(site: Site, exams: Sequence[int]) -> list[Record]:
    return with_follow_up(site, [_summary(row) for row in listing.summaries(site.database, exams)])


def _standing_findings(study: Study) -> Findings | None:
    """A report that cannot be read must not keep the admin from its exam."""
    try:
        standing = study.signed or study.result
        return Findings.model_validate_json(standing.findings) if standing else None
    except ValidationError:
        return None


def _said(findings: Findings | None) -> Record:
    """What the current report says."""
    if findings is None:
        return dict.fromkeys(("assessment", "signed", "note", "emphysema")) | {"nodules": [], "doubtful": []}
    return {
        "assessment": wording.headline(findings),
        "signed": wording.signed(findings) or None,
        "note": findings.lung_rads_note,
        "emphysema": wording.emphysema(findings) or None,
        "nodules": [_finding(one, "lung_rads") for one in findings.nodules],
        "doubtful": [_finding(one, "would_be") for one in findings.doubtful],
    }


def _finding(finding: Finding, category_key: str) -> Record:
    return {
        "finding": wording.label(finding),
        "site": wording.site(finding),
        "change": wording.change(finding),
        "confidence": round(finding.confidence, 2),
        category_key: finding.lung_rads,
    }


def _priors(study: Study, compared: tuple[date, ...]) -> list[Record]:
    """One for each earlier study, the latest first, by the series that got furthest."""
    furthest = sorted(study.retrievals, key=lambda series: (series.state == RetrievalState.FETCHED, -series.rank))
    choices = dict.fromkeys(study.chosen_priors, "chosen") | dict.fromkeys(study.excluded_priors, "excluded")
    priors = []
    for series in sorted({one.study_uid: one for one in furthest}.values(), key=lambda one: one.day, reverse=True):
        is_here = series.state == RetrievalState.FETCHED
        priors.append(
            {
                "date": series.day.isoformat(),
                "source": series.archive or "this node",
                "state": "compared" if is_here and series.day in compared else series.state,
                "choice": choices.get(series.study_uid),
                "reason": None if is_here else series.reason,
                "study_uid": series.study_uid,
            }
        )
    return priors


def _summary(study: Any) -> Record:
    undelivered = "not until signed" if study.deliver and study.review == ReviewState.DUE else "held back"
    to_amend = study.review == ReviewState.AMENDMENT and study.state == StudyState.REPORTED
    return {
        "id": study.id,
        "patient_id": study.patient_id,
        "patient_name": study.patient_name,
        "accession": study.accession,
        "description": study.description,
        "date": study.day and study.day.isoformat(),
        "arrived": local_time(study.arrived_at),
        "state": study.state,
        "refused": study.state == StudyState.REPORTED and study.series_uid is None,
        "lung_rads": study.category,
        "provisional": study.provisional,
        "review": study.review,
        "delivery": study.delivery or (undelivered if study.revision else None),
        "reason": study.reason or study.why or study.search_reason or (_AMEND if to_amend else None),
    }


def _event(event: Event) -> Record:
    return {"time": local_time(event.at), "exam": event.study_id, "actor": event.actor, "text": event.text}
