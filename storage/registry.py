"""Whose an exam is now: what its images say, with what the patient administration has said since."""

from dataclasses import dataclass, replace
from datetime import date

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage import lookup, patients
from storage.patients import PatientId
from storage.tables.exams import Alias, Study
from storage.tables.messages import ImagedName, Registration


@dataclass(frozen=True)
class Person:
    patient_id: str
    issuer: str = ""
    patient_name: str = ""  # a DICOM person name
    birth_date: date | None = None
    sex: str | None = None

    @property
    def who(self) -> PatientId:
        return PatientId(self.patient_id, self.issuer)


def registration(session: Session, alias: Alias) -> Registration | None:
    return session.scalar(select(Registration).filter_by(alias_id=alias.id))


def successors(session: Session, alias: Alias) -> list[Alias]:
    """The ID that it was merged into or renamed to, and so on. An unlinking ends the line."""
    line = [alias]
    while (known := registration(session, line[-1])) and known.successor_id:
        following = session.get_one(Alias, known.successor_id)
        if following in line or following.patient != alias.patient:
            break
        line.append(following)
    return line[1:]


def imaged_name(session: Session, study: Study) -> str:
    name = session.scalar(select(ImagedName.patient_name).filter_by(study_id=study.id))
    return study.patient_name if name is None else name


def person_of(session: Session, study: Study) -> Person:
    """An exam that came after the news, with another birth date, may be of somebody else, and is left as it is."""
    imaged = Person(study.patient_id, study.issuer, imaged_name(session, study), study.birth_date, study.sex)
    alias = patients.find(session, imaged.who)
    if alias is None or (own := registration(session, alias)) is None:
        return imaged
    current = [alias, *successors(session, alias)][-1]
    said = registration(session, current) or own
    births = {study.birth_date, said.birth_date} - {None}
    if len(births) > 1 and study.arrived_at > (own.updated_at if current is alias else own.retired_at):
        return imaged
    return replace(
        imaged,
        patient_id=current.patient_id,
        issuer=current.issuer if imaged.issuer or not current.issuer else _issuer_for_bare(session, current),
        patient_name=said.patient_name or imaged.patient_name,
        birth_date=said.birth_date or imaged.birth_date,
        sex=said.sex or imaged.sex,
    )


def describe(session: Session, study: Study, imaged: str | None = None) -> None:
    """Give the exam's record its patient's name, and let a search find it under either name and ID."""
    row = session.scalar(select(ImagedName).filter_by(study_id=study.id))
    if imaged is None:
        imaged = row.patient_name if row else study.patient_name
    elif row:
        row.patient_name = imaged
    person = person_of(session, study)
    study.patient_name = person.patient_name
    if row is None and person.patient_name != imaged:
        session.add(ImagedName(study_id=study.id, patient_name=imaged))
    numbers = study.patient_id, study.accession, person.patient_id
    study.search_text = lookup.search_text(numbers, (person.patient_name, imaged))


def _issuer_for_bare(session: Session, current: Alias) -> str:
    """Images that name no issuer stay so, or one patient's results would go out in two forms."""
    bare = patients.find(session, PatientId(current.patient_id, ""))
    return "" if bare and bare.patient == current.patient else current.issuer
