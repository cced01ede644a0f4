"""The images that a sender has taken back with a rejection note (IOCM). They are never read again."""

from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage import history, revisions, searches
from storage.database import Database, record
from storage.lifecycle import ExamEvent, advance_exam, exam_allows
from storage.spool import Spool, digest
from storage.tables.exams import KeptExam, Rejection, Study
from storage.tables.states import StudyState

REASON = "Its images were rejected by a note from the sender."


def rejected(database: Database, study_uid: str) -> set[str]:
    """Digests of the instances' UIDs."""
    with database.reading() as session:
        return rejected_in(session, study_uid)


def rejected_in(session: Session, study_uid: str) -> set[str]:
    return set(session.scalar(select(Rejection.instances).where(Rejection.study_uid == study_uid)) or ())


def note(
    database: Database,
    spool: Spool,
    study_uid: str,
    series: Collection[str],
    instances: Collection[str],
    *,
    misfiled: bool = False,
) -> None:
    """`series` and `instances` are the UIDs that the note names.

    `misfiled` images may be another patient's, so not even a signed report of them stands.
    """
    named = set(map(digest, instances))
    if named <= rejected(database, study_uid):
        return
    with database.writing() as session:
        known = session.scalar(select(Rejection).where(Rejection.study_uid == study_uid).with_for_update())
        session.add(known := known or Rejection(study_uid=study_uid, instances=[]))
        known.instances = sorted(named.union(known.instances))
        spoilt, sound = [], []
        for kept in session.scalars(select(KeptExam).where(KeptExam.study_uid == study_uid)).all():
            if named.isdisjoint(kept.instances):
                sound.append(kept.key)
            else:
                spoilt.append(kept.key)
                session.delete(kept)
        studies = session.scalars(select(Study).where(Study.study_uid == study_uid).with_for_update()).all()
        for study in studies:
            record(session, study.id, f"A rejection note names {len(named)} object(s).")
            if study.state == StudyState.WITHDRAWN:
                continue
            was_read = study.key in spoilt or (study.key not in sound and study.series_uid in series)
            if study.pruned and was_read:
                revisions.withdraw(session, study, REASON)
            elif misfiled and was_read and study.is_signed:
                was_dismissed = study.state == StudyState.DISMISSED
                revisions.withdraw(session, study, REASON)
                if not was_dismissed:  # what is left of it is read anew
                    advance_exam(study, ExamEvent.REINSTATED)
                    searches.reconsider(study)
            elif study.has_images and exam_allows(study, ExamEvent.REQUESTED):
                advance_exam(study, ExamEvent.REQUESTED)  # any of its images may have had a say, as in a caveat
        if not studies:
            record(session, None, f"A rejection note names {len(named)} object(s) of a study that was not routed.")
        if spoilt:
            history.prior_changed(session, study_uid)
        elif not sound:  # with no kept copy, only the note's series tell whether a prior is meant
            history.prior_changed(session, study_uid, series)
    for key in spoilt:
        spool.history(key).unlink(missing_ok=True)
