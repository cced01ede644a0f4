"""Whose an exam is now: what its images say, with what the patient administration has said since."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from storage import lookup, patients
from storage.database import Database
from storage.patients import PatientId
from storage.tables.exams import Alias, Study
from storage.tables.messages import ImagedName, RegisteredAs, Registration

BirthAndSex = tuple[date | None, str | None]
_DETAILS = ("patient_name", "birth_date", "sex")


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


def is_unlike(known: Study | Registration, person: Person | Study) -> bool:
    """Another birth date and another family name make another person, and no correction."""
    births = {known.birth_date, person.birth_date} - {None}
    families = {name.partition("^")[0].casefold() for name in (known.patient_name, person.patient_name)} - {""}
    return len(births) > 1 and len(families) > 1


def conflict(one: BirthAndSex, other: BirthAndSex) -> bool:
    return any(len(set(pair) - {None}) > 1 for pair in zip(one, other, strict=True))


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
    *_, current = line = [alias, *successors(session, alias)]
    said = Person(current.patient_id)
    for known in filter(None, (registration(session, one) for one in line)):  # a rename may say no more than the ID
        said = replace(said, **{name: value for name in _DETAILS if (value := getattr(known, name))})
    if study.birth_date and study.arrived_at > (own.updated_at if current is alias else own.retired_at):
        earlier = select(Study.birth_date).filter_by(**imaged.who._asdict()).where(Study.arrived_at <= own.retired_at)
        births = {said.birth_date} if said.birth_date else set(session.scalars(earlier)) - {None}
        if births and study.birth_date not in births:
            return imaged
    return replace(
        imaged,
        patient_id=current.patient_id,
        issuer=current.issuer if imaged.issuer or not current.issuer else _issuer_for_bare(session, current),
        patient_name=said.patient_name or imaged.patient_name,
        birth_date=said.birth_date or imaged.birth_date,
        sex=said.sex or imaged.sex,
    )


def person_now(database: Database, study: Study) -> Person:
    with database.reading() as session:
        return person_of(session, study)


def note_corrected(said: Registration, former: Iterable[BirthAndSex]) -> None:
    known = dict.fromkeys([*_corrected(said), *former])
    said.corrected = [{"birth_date": birth and birth.isoformat(), "sex": sex} for birth, sex in known]


def births_and_sexes(database: Database, whom: Iterable[PatientId], own: BirthAndSex) -> list[BirthAndSex]:
    """`own`, and what an update has corrected it from or to. A merge vouches for none."""
    found = [own]
    with database.reading() as session:
        for alias in filter(None, (patients.find(session, who) for who in whom)):
            if (said := registration(session, alias)) and said.corrected:
                versions = [(said.birth_date, said.sex), *_corrected(said)]
                if not all(conflict(own, version) for version in versions):
                    found += [(birth or own[0], sex or own[1]) for birth, sex in versions]
    return list(dict.fromkeys(found))


def describe(session: Session, study: Study, imaged: str | None = None) -> None:
    """Give the exam's record its patient's name, and let a search find it under either name and ID."""
    row = session.scalar(select(ImagedName).filter_by(study_id=study.id))
    if imaged is None:
        imaged = row.patient_name if row else study.patient_name
    elif row:
        row.patient_name = imaged
    _adopt_issuer(session, study)
    person = person_of(session, study)
    study.patient_name = person.patient_name
    registered = {name: getattr(person, name) for name in ("patient_id", "issuer", "birth_date", "sex")}
    session.execute(delete(RegisteredAs).filter_by(study_id=study.id))
    if any(getattr(study, name) != value for name, value in registered.items()):
        session.add(RegisteredAs(study_id=study.id, **registered))
    if row is None and person.patient_name != imaged:
        session.add(ImagedName(study_id=study.id, patient_name=imaged))
    numbers = study.patient_id, study.accession, person.patient_id
    study.search_text = lookup.search_text(numbers, (person.patient_name, imaged))


def _corrected(said: Registration) -> list[BirthAndSex]:
    return [(one["birth_date"] and date.fromisoformat(one["birth_date"]), one["sex"]) for one in said.corrected]


def _adopt_issuer(session: Session, study: Study) -> None:
    """A merge that named no issuer, and came before any image, is of the one issuer that the images then name."""
    bare = patients.find(session, PatientId(study.patient_id, "")) if study.issuer else None
    if bare is None or (said := registration(session, bare)) is None or is_unlike(said, study):
        return
    whom = patients.aliases(session, PatientId(study.patient_id, ""))
    if any(who.issuer or patients.issuers(session, who.patient_id) - {"", study.issuer} for who in whom):
        return
    for who in whom:
        patients.merge(session, who, named := who._replace(issuer=study.issuer))
        alias, said = patients.register(session, named), registration(session, patients.register(session, who))
        if said and registration(session, alias) is None:
            values = {column.key: getattr(said, column.key) for column in Registration.__table__.columns}
            if said.successor_id:
                successor = PatientId(session.get_one(Alias, said.successor_id).patient_id, study.issuer)
                values["successor_id"] = patients.register(session, successor).id
            session.add(Registration(**values | {"id": None, "alias_id": alias.id}))


def _issuer_for_bare(session: Session, current: Alias) -> str:
    """Images that name no issuer stay so, or one patient's results would go out in two forms."""
    bare = patients.find(session, PatientId(current.patient_id, ""))
    return "" if bare and bare.patient == current.patient else current.issuer
