"""Derive each exam's standing, so that the recall list and the figures need not read every report."""

from collections.abc import Collection, Iterator
from datetime import date
from functools import partial
from typing import Any

from pydantic import ValidationError
from pydicom import Dataset

from dicom_node.assemble.purpose import context_of
from dicom_node.programme import course
from dicom_node.site import Site
from inference.findings import CATEGORIES, Findings
from inference.rules.urgency import urgency
from storage.programme import lists, standings
from storage.programme.standings import AnyRow, History
from storage.turns import make_way

_NO_READING = {"shift": None, "found": 0, "rejected": 0, "added": 0, "accepted": 0}
_NO_SCREEN = {"is_baseline": None, "cancer": False, "adhered": None, "window_end": None}
_NO_RECALL = {"is_last": False, "rank": 0, "advice": None, "due": None, "closed_on": None, "closed_by": None}


def catch_up(site: Site, most_batches: int = 2**31) -> bool:
    """Call it before reading a standing. True once none is stale."""
    for _ in range(most_batches):
        if not standings.refresh(site.database, partial(_derive, site)):
            return True
        make_way()
    return False


def due_dates(site: Site, exams: Collection[int]) -> dict[int, date]:
    """Of the results whose follow-up is still to come. It never waits for `catch_up`, which can take minutes."""
    if not standings.is_stale(site.database):
        return lists.due_dates(site.database, exams)
    derived = (one for history in standings.histories(site.database, exams) for one in _derive(site, history))
    return {one["study_id"]: one["due"] for one in derived if one["due"] and not one["is_unread"]}


def _derive(site: Site, history: History) -> Iterator[dict[str, Any]]:
    rows = [row for row in history.exams if row.stands or _may_be_a_screen(site, row)]
    reports = [_parsed(row.findings) if row.stands else None for row in rows]
    exams = list(map(_exam, rows, reports, strict=True))
    recalls, outcomes = course.recalls(exams, history.entries), course.outcomes(exams, history.entries)
    by_exam = {recall.exam.id: recall for recall in recalls}
    for row, findings, exam in zip(rows, reports, exams, strict=True):
        standing = {
            "study_id": exam.id,
            "patient": history.patient,
            "day": exam.day,
            "month": exam.day.isoformat()[:7],
            "category": exam.category,
            "is_signed": row.is_signed,
            "is_unread": exam.is_unread,
            "backfilled_on": date.fromtimestamp(row.arrived_at) if row.backfill else None,
            "scanner": row.scanner or "",
            **_NO_RECALL,
            **(vars(outcomes[exam.id]) if exam.id in outcomes else _NO_SCREEN),
            **_reading(_parsed(row.automatic), findings),
        }
        if recall := by_exam.get(exam.id):
            standing |= {
                "is_last": recall is recalls[-1],
                "rank": course.RANKS.index(recall.category),
                "advice": recall.advice,
                "due": None if recall.closed_on else recall.due,
                "closed_on": recall.closed_on,
                "closed_by": recall.closed_by,
            }
        elif exam.category:
            standing |= {"closed_on": exam.day, "closed_by": course.SAME_DAY}
        yield standing


def _may_be_a_screen(site: Site, row: AnyRow) -> bool:
    """Of an exam that has no findings to say so."""
    if (context := site.settings.analysis.context) != "auto":
        return context == "screening"
    header = Dataset()
    header.ReasonForStudy = row.description
    header.StudyDate, header.PatientBirthDate = row.day, row.birth_date
    return context_of(header)[0] == "screening"


def _parsed(findings: str | None) -> Findings | None:
    """One report that cannot be read must not stop everyone's recall."""
    try:
        return Findings.model_validate_json(findings) if findings else None
    except ValidationError:
        return None


def _exam(row: AnyRow, findings: Findings | None) -> course.Exam:
    day = row.day or date.fromtimestamp(row.arrived_at)
    if not row.stands:
        return course.Exam(row.id, day, None, is_unread=True)
    if findings is None:
        return course.Exam(row.id, day, row.category, row.provisional, is_clear=False)
    is_clear = findings.lung_rads is None and urgency(findings) < 2 * CATEGORIES.index("3")
    had_prior = findings.prior == "compared"
    return course.Exam(
        row.id, day, findings.lung_rads, findings.provisional, is_clear, had_prior, row.compared_on, row.birth_date
    )


def _reading(automatic: Findings | None, signed: Findings | None) -> dict[str, Any]:
    """Where the radiologist departed from the node."""
    if automatic is None or signed is None:
        return _NO_READING
    found = {one.tracking_uid for one in automatic.nodules if not one.added}
    before, after = (course.RANKS.index(findings.lung_rads or "1") for findings in (automatic, signed))
    return {
        "shift": (after > before) - (after < before),
        "found": len(found),
        "rejected": len(found.intersection(signed.decisions.reject)),
        "added": sum(one.added for one in signed.nodules),
        "accepted": len(signed.decisions.accept),
    }
