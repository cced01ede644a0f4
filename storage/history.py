"""What the node itself knows of a patient's exams, and what follows when that changes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import date

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from storage import owed, patients, searches
from storage.database import Database, record
from storage.lifecycle import ExamEvent, advance_exam, exam_allows
from storage.patients import PatientId
from storage.spool import Spool
from storage.tables.exams import OWN_RANK, KeptExam, Retrieval, Study
from storage.tables.states import SET_APART, RevisionKind, StudyState

_STALE = "The patient's history has changed since this report, and its images are gone. Send the study again."


@dataclass(frozen=True)
class OwnExam:
    """An exam that the node has reported, or has used as a prior."""

    key: str
    who: PatientId
    study_uid: str
    series_uid: str
    day: date
    has_images: bool = False  # all of them
    is_kept: bool = False
    chosen_series: str | None = None
    findings: str | None = None  # the signed ones, if there are any
    proposed: str | None = None  # those of an amendment that waits

    @property
    def is_at_hand(self) -> bool:
        return self.has_images or self.is_kept


def own_exams(database: Database, spool: Spool, whom: Collection[PatientId]) -> list[OwnExam]:
    """Under any issuer, since the caller knows which issuers mean the same."""
    ids = {who.patient_id for who in whom} - {""}
    with database.reading() as session:
        rows = session.scalars(select(KeptExam).where(KeptExam.patient_id.in_(ids)))
        kept = {one.key: one for one in rows if spool.history(one.key).exists()}
        exams = {
            key: OwnExam(
                key, PatientId(one.patient_id, one.issuer), one.study_uid, one.series_uid, one.day, is_kept=True
            )
            for key, one in kept.items()
            if one.day
        }
        for study in session.scalars(select(Study).where(Study.patient_id.in_(ids))):
            if study.state in SET_APART:
                exams.pop(study.key, None)
            elif study.series_uid and study.day and (revision := study.to_read):
                exams[study.key] = OwnExam(
                    key=study.key,
                    who=PatientId(study.patient_id, study.issuer),
                    study_uid=study.study_uid,
                    series_uid=study.series_uid,
                    day=study.day,
                    has_images=not study.pruned,
                    is_kept=study.key in kept,
                    chosen_series=study.chosen_series,
                    findings=study.signed.findings if study.signed else revision.findings,
                    proposed=revision.findings if revision.kind == RevisionKind.PROPOSED else None,
                )
    return list(exams.values())


def corrected_away(database: Database, whom: Collection[PatientId]) -> set[str]:
    """Studies that were filed under this patient and have been replaced. An archive may list them still."""
    with database.reading() as session:
        theirs = studies_of(session, whom, lock=False)
    return {study.study_uid for study in theirs} - {study.study_uid for study in theirs if study.replaced_by is None}


def can_be_assessed(session: Session, study: Study) -> bool:
    return not study.pruned or session.scalar(select(KeptExam.id).where(KeptExam.key == study.key)) is not None


def studies_of(session: Session, whom: Collection[PatientId], *, lock: bool = True) -> Sequence[Study]:
    query = select(Study).where(Study.patient_id.in_({who.patient_id for who in whom} - {""})).order_by(Study.id)
    return [
        study
        for study in session.scalars(query.with_for_update() if lock else query)
        if any(who.may_be(PatientId(study.patient_id, study.issuer)) for who in whom)
    ]


def exam_changed(session: Session, study: Study) -> None:
    """Its destinations are brought up to date, and the patient's exams after it are assessed again."""
    owed.review(session, study)
    whom = patients.aliases(session, PatientId(study.patient_id, study.issuer))
    later = [other for other in studies_of(session, whom) if other.day and study.day and other.day > study.day]
    changed = Retrieval.study_uid == study.study_uid
    if study.series_uid is None and study.state not in SET_APART:  # a refusal says nothing of an archive's copy
        changed &= Retrieval.rank == OWN_RANK
    assess_again(session, {*later, *_forget_priors(session, changed)} - {study})


def prior_changed(session: Session, study_uid: str, series_uids: Collection[str] | None = None) -> None:
    """The exams that knew that study as a prior, or those series of it, look for it again."""
    changed = Retrieval.study_uid == study_uid
    if series_uids is not None:
        changed &= Retrieval.series_uid.in_(series_uids)
    assess_again(session, _forget_priors(session, changed))


def forget_whose_priors(session: Session, study: Study) -> None:
    """For an exam whose patient has gained or lost an alias: the search decides anew which priors are theirs.

    Release 0.1.0 kept no lungs, and compared only under the exam's own ID. While its revision stands, an exam's
    record of such a prior is all that the node knows of it, and so it stays.
    """
    remembered: set[str] = set()
    if study.series_uid and study.fingerprint is None:
        remembered = {series.study_uid for series in study.retrievals}
        remembered -= set(session.scalars(select(KeptExam.study_uid).where(KeptExam.study_uid.in_(remembered))))
    searches.forget(
        study, [one for one in study.retrievals if one.study_uid not in remembered or one.state in searches.RULED_OUT]
    )


def assess_again(session: Session, studies: Iterable[Study]) -> None:
    for study in studies:
        if study.state in (StudyState.SKIPPED, StudyState.FAILED, *SET_APART):
            continue
        if study.state == StudyState.REPORTED:
            if study.series_uid is None:  # refused, whatever its history
                continue
            if not can_be_assessed(session, study):
                study.reason = _STALE
                record(session, study.id, _STALE)
                continue
            record(session, study.id, "The patient's history has changed, so the exam is assessed again.")
        searches.restart(study)
        if exam_allows(study, ExamEvent.PRIORS_CHANGED):
            advance_exam(study, ExamEvent.PRIORS_CHANGED)


def _forget_priors(session: Session, which: ColumnElement[bool]) -> Sequence[Study]:
    """Gives the exams that knew of any."""
    knew = Study.id.in_(select(Retrieval.study_id).where(which))
    studies = session.scalars(select(Study).where(knew).order_by(Study.id).with_for_update()).all()
    for study in studies:
        searches.forget(study, session.scalars(select(Retrieval).where(which, Retrieval.study_id == study.id)).all())
    return studies
