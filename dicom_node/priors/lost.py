"""Priors that an exam was once compared with, and that cannot be had now. Their loss must lower no category."""

from collections.abc import Sequence
from datetime import date

from inference.findings import CATEGORIES, Findings
from storage.tables.exams import Retrieval, Study
from storage.tables.states import RetrievalState


def compared_days(study: Study) -> set[date]:
    """Of the priors of its last revision."""
    last = _last_findings(study)
    return set(last.prior_dates) if last else set()


def last_revision_stands(study: Study, known: Sequence[Retrieval], findings: Findings) -> bool:
    """Whether it knew of a prior that is neither here now nor ruled out, and `findings` have nothing worse to tell."""
    if (last := _last_findings(study)) is None:
        return False
    would_be_lowered = last.lung_rads in ("4B", "4X") and _rank(findings) < _rank(last)  # only a radiologist may
    if _rank(findings) > _rank(last) or (findings.limitations != last.limitations and not would_be_lowered):
        return False
    lost = set(last.prior_dates) - set(findings.prior_dates)
    return any(
        series.day in lost and series.state != RetrievalState.FETCHED and series.study_uid not in study.excluded_priors
        for series in known
    )


def _last_findings(study: Study) -> Findings | None:
    """The node's own, since a radiologist's decisions say nothing of what it knew."""
    revision = study.to_read
    return Findings.model_validate_json(revision.automatic or revision.findings) if revision else None


def _rank(findings: Findings) -> int:
    return CATEGORIES.index(findings.lung_rads) if findings.lung_rads in CATEGORIES else -1
