"""Delete images that have served. Findings and the kept lungs stay, since later comparisons need them."""

import shutil

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import Session, aliased

from storage import clock, kept, views
from storage.database import Database, record
from storage.lifecycle import ExamEvent, advance_exam
from storage.signatures import AWAITS_SIGNATURE
from storage.spool import Spool, stored_at
from storage.tables.exams import Delivery, Draft, Retrieval, Revision, Study
from storage.tables.people import Event
from storage.tables.states import SETTLED, DeliveryState, SearchState, StudyState

_DAY = 86400
_REQUESTS_SECONDS = 30 * _DAY
_DRAFT_SECONDS = 30 * _DAY
_MOST_TRIES = 3
_READ_AGAIN = "Its lungs have not been kept, so it is read again before its images are deleted."
_NOT_KEPT = "Its lungs could not be kept. A later comparison needs the archive's copy."


def has_served() -> ColumnElement[bool]:
    """Of an exam that has ended, with nothing left to sign or to send."""
    revision = aliased(Revision)
    undelivered = exists().where(
        revision.study_id == Study.id, Delivery.revision_id == revision.id, Delivery.state == DeliveryState.PENDING
    )
    unfiled = exists().where(revision.study_id == Study.id, revision.files_due_at.is_not(None))
    drafted = exists().where(Draft.study_id == Study.id, Draft.changed_at > clock.now() - _DRAFT_SECONDS)
    return Study.state.in_(SETTLED) & ~undelivered & ~unfiled & ~AWAITS_SIGNATURE & ~drafted


def delete_old_images(database: Database, spool: Spool, days: float) -> None:
    before = clock.now() - days * _DAY
    with database.writing() as session:
        old = select(Study).where(has_served(), Study.has_images, Study.listed_at < before).limit(200).with_for_update()
        gone = []
        for study in session.scalars(old).all():
            if spool.changed_at("routed", study.key) not in (study.folder_stamp, 0):
                continue  # images that came since the listing are still to be queued, and need the others
            if study.state == StudyState.REPORTED and not study.pruned and kept.lacks(session, spool, study):
                if _tries(session, study) < _MOST_TRIES:
                    record(session, study.id, _READ_AGAIN)
                    advance_exam(study, ExamEvent.REQUESTED)
                    continue
                record(session, study.id, _NOT_KEPT)
                kept.discard(session, spool, study.key)
            study.has_images, study.pruned = False, True
            record(session, study.id, "The images were deleted.")
            gone.append(study)
        searching = Study.state.not_in(SETTLED) | (
            Study.search_due_at.is_not(None) & (Study.search != SearchState.ANSWERED)
        )
        needed = set(session.scalars(select(Retrieval.study_uid).join(Study).where(searching)))
        with_images = set(session.scalars(select(Study.key).where(Study.has_images)))
    for study in gone:
        spool.delete_images("routed", study.key, study.listed_at)
    for key in set(spool.keys("routed")) - with_images:
        if not spool.images("routed", key, only_ct=True):  # such as the node's own results, routed back late
            spool.delete_images("routed", key, before - _DAY)
    for key in set(spool.keys("priors")) - {key for study_uid in needed for key in spool.keys("priors", study_uid)}:
        if all(stored_at(path) < before for path in (spool.root / "priors" / key).iterdir()):  # whole or not at all
            spool.delete_images("priors", key, before)
    views.delete_unused(spool, before)
    for path in (spool.root / "set-aside").iterdir():
        if stored_at(path) < before:
            path.unlink()
    for path in (spool.root / "expected").iterdir():
        if stored_at(path) < clock.now() - _REQUESTS_SECONDS:
            shutil.rmtree(path)


def _tries(session: Session, study: Study) -> int:
    """Keeping follows the report, so its failures count against no lease. The timeline counts them."""
    return session.scalar(select(func.count(Event.id)).filter_by(study_id=study.id, text=_READ_AGAIN)) or 0
