"""A study's record, from its first image until it is queued."""

import time
from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from storage import history, patients, registry, searches
from storage.database import Database, record
from storage.leases import locked
from storage.lifecycle import ExamEvent, advance_exam
from storage.patients import PatientId
from storage.spool import Listing, digest
from storage.tables.exams import Revision, Study
from storage.tables.states import SETTLED, StudyState


@dataclass(frozen=True)
class Subject:
    """Whose study it is, and which, as its images say."""

    study_uid: str
    patient_id: str = ""
    issuer: str = ""
    patient_name: str = ""
    birth_date: date | None = None
    sex: str | None = None
    accession: str = ""
    description: str = ""
    day: date | None = None

    @classmethod
    def of(cls, study: Study) -> Self:
        return cls(**{name: getattr(study, name) for name in cls.__dataclass_fields__})

    @property
    def who(self) -> PatientId:
        return PatientId(self.patient_id, self.issuer)

    @property
    def digest(self) -> str:
        """It is stored, so no release may change which fields it holds, their order or their form."""
        whose = self.patient_id, self.issuer, self.patient_name, str(self.birth_date or ""), self.sex or ""
        return digest(self.study_uid, *whose, self.accession, self.description, str(self.day or ""))


def get(database: Database, study_id: int) -> Study | None:
    """With its retrievals, revisions, deliveries and signed record."""
    parts = (
        selectinload(Study.retrievals),
        selectinload(Study.reports).selectinload(Revision.deliveries),
        selectinload(Study.signed),
    )
    with database.reading() as session:
        return session.scalar(select(Study).where(Study.id == study_id).options(*parts))


def as_imaged(database: Database, study: Study) -> Subject:
    """With the name in its images, where the patient administration has given another."""
    with database.reading() as session:
        return replace(Subject.of(study), patient_name=registry.imaged_name(session, study))


def with_uid(database: Database, study_uid: str) -> list[Study]:
    """One for each patient that it came under."""
    with database.reading() as session:
        return list(session.scalars(select(Study).where(Study.study_uid == study_uid).order_by(Study.id)))


def record_for(database: Database, key: str, subject: Subject) -> Study | None:
    """The exam that images under that key belong to. An issuer that is added or dropped makes no other patient."""
    same = [
        study
        for study in with_uid(database, subject.study_uid)
        if study.key == key or subject.who.may_be(Subject.of(study).who)
    ]
    return min(same, key=lambda study: study.key != key, default=None)


def folder_stamps(database: Database) -> dict[str, tuple[float, float]]:
    """By key: the stamp of each folder that has been listed, and when that was."""
    listed = select(Study.key, Study.folder_stamp, Study.listed_at)
    with database.reading() as session:
        rows = session.execute(listed.where(Study.has_images, Study.state != StudyState.RECEIVING))
        return {key: (stamp, at) for key, stamp, at in rows}


def under_way(database: Database, most: int) -> list[Study]:
    with database.reading() as session:
        return list(
            session.scalars(select(Study).where(Study.state.not_in([*SETTLED, StudyState.RECEIVING])).limit(most))
        )


def note_arrival(database: Database, key: str, subject: Subject, sender: str) -> int:
    with database.writing() as session:
        return _arrived(session, key, subject, sender).id


def note_backfill(database: Database, key: str, subject: Subject, *, deliver: bool) -> None:
    with database.writing() as session:
        study = _arrived(session, key, subject, "")
        if not study.sender:
            study.backfill, study.deliver = True, deliver


def note_outdated(database: Database, study_id: int, digests: Collection[str]) -> None:
    with database.writing() as session:
        if study := locked(session, study_id):
            study.outdated = sorted({*study.outdated, *digests})


def note_quiet(database: Database, key: str, subject: Subject, listing: Listing, sender: str = "") -> int:
    """Queue the study, unless these are the very images that were queued before, or it has been corrected since."""
    with database.writing() as session:
        study = _arrived(session, key, subject, sender)
        is_news, came_again = listing.signature != study.signature, listing.last_image_at > study.last_image_at
        was_queued = bool(study.signature or study.reports)
        study.listed_at, study.folder_stamp, study.last_image_at = (
            listing.at,
            listing.folder_stamp,
            listing.last_image_at,
        )
        study.signature, study.has_images = listing.signature, True
        if study.replaced_by is not None:
            if came_again:
                record(session, study.id, f"It came again, and the correction in exam {study.replaced_by} stands.")
            return study.id
        if study.backfill and sender:  # routed now, and so to be answered
            study.backfill, study.deliver, is_news = False, True, True
        if not is_news:
            return study.id
        before = Subject.of(study)
        _describe(session, study, subject, sender)
        if (before.birth_date, before.sex, before.day) != (subject.birth_date, subject.sex, subject.day):
            searches.start_afresh(study)
        elif before.who != subject.who:
            study.answered = False  # no archive has been asked with this issuer in mind
            history.forget_whose_priors(session, study)
            searches.restart(study)
        elif was_queued or study.state in SETTLED:
            searches.reconsider(study)
        advance_exam(study, ExamEvent.IMAGES_CHANGED)
        record(session, study.id, "The study is quiet, and queued.")
        return study.id


def _arrived(session: Session, key: str, subject: Subject, sender: str) -> Study:
    study = session.scalar(select(Study).where(Study.key == key).with_for_update())
    if study is None:
        study = Study(key=key, arrived_at=time.time(), search_due_at=0.0, issuer=subject.issuer)
        _describe(session, study, subject, sender)
        record(session, study.id, "Images are arriving.", sender or "node")
    return study


def _describe(session: Session, study: Study, subject: Subject, sender: str) -> None:
    if subject.patient_id:
        patients.register(session, subject.who)
        # The sender has said what its bare ID means. If the ID is also known under another issuer, it has not.
        if subject.issuer != study.issuer and len(patients.issuers(session, subject.patient_id) - {""}) == 1:
            patients.merge(session, subject.who, PatientId(subject.patient_id, study.issuer))
    for name, value in asdict(subject).items():
        setattr(study, name, value)
    study.sender = sender or study.sender or ""
    session.add(study)
    session.flush()
    registry.describe(session, study, subject.patient_name)
