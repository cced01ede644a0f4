"""What the patient administration says: who a patient is, and that two IDs are one patient's."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from storage import history, orders, owed, patients, registry, searches, signatures
from storage.database import Database, record
from storage.errors import NotAllowed
from storage.patients import PatientId
from storage.programme import entries
from storage.registry import Person
from storage.tables.exams import Alias, Study
from storage.tables.messages import Receipt, Registration
from storage.tables.states import RetrievalState
from storage.turns import take_turn

Transaction = Session
_SET_ISSUER = "Set hl7.issuer in the node's file."


class Death(NamedTuple):
    """What a message says of it, if anything."""

    has_died: bool
    day: date


@contextmanager
def once(database: Database, digest: str) -> Iterator[Session | None]:
    """One transaction for one message, and one at a time. None for a message that has had its effect."""
    with database.writing() as session:
        take_turn(session)
        yield None if session.scalar(select(Receipt.id).filter_by(digest=digest)) else session


def note_receipt(session: Session, digest: str) -> None:
    session.add(Receipt(digest=digest))


def _forms(session: Session, who: PatientId, person: Person, own_issuer: str) -> list[PatientId]:
    """The forms that an ID in a message may have in images, the fullest first. Raises NotAllowed if that is unclear."""
    bare, known = PatientId(who.patient_id, ""), patients.issuers(session, who.patient_id) - {""}
    if own_issuer:
        return [PatientId(who.patient_id, own_issuer), bare] if who.issuer in ("", own_issuer) else [who]
    settled = patients.aliases(session, who)
    if who.issuer and known - {who.issuer}:
        return [who, bare] if bare in settled else [who]
    if len(known) > 1:
        raise NotAllowed(f"The ID names no assigning authority, and is known under several. {_SET_ISSUER}")
    found = list(dict.fromkeys([PatientId(who.patient_id, who.issuer or min(known, default="")), bare]))
    guessed = [study for study in _exams(session, found) if PatientId(study.patient_id, study.issuer) not in settled]
    if any(registry.is_unlike(study, person) for study in guessed):
        raise NotAllowed(f"Images with this ID have another issuer or none, and another name and birth. {_SET_ISSUER}")
    return found


def is_imaged(session: Session, issuer: str) -> bool:
    """Whether any exam's images name that issuer."""
    return bool(issuer) and session.scalar(select(Study.id).filter_by(issuer=issuer).limit(1)) is not None


def enrol(session: Session, person: Person, own_issuer: str) -> Alias:
    return _join(session, _forms(session, person.who, person, own_issuer))[0]


def update(session: Session, person: Person, death: Death | None, own_issuer: str, event_at: float, actor: str) -> bool:
    """False for a patient whom the node does not know. What is empty stays, and an older event changes nothing."""
    whom = _forms(session, person.who, person, own_issuer)
    if not any(patients.find(session, who) for who in whom):
        return False
    aliases = _join(session, whom)
    said, theirs = _registration(session, aliases[0]), _exams(session, patients.aliases(session, whom[0]))
    if event_at < said.event_at or registry.successors(session, aliases[0]):  # a retired ID may be somebody else's now
        return True
    before = [registry.person_of(session, study) for study in theirs]
    held: Sequence[Registration | Study] = [said] if said.birth_date or said.sex else _exams(session, whom)
    is_same = not any(registry.is_unlike(one, person) for one in held)
    former = [(one.birth_date, one.sex) for one in held if is_same]
    former = [one for one in former if registry.conflict(one, (person.birth_date, person.sex))]
    registry.note_corrected(said, former)
    last_said = said.birth_date, said.sex
    _register(session, aliases, person, event_at)
    is_news = last_said != (said.birth_date, said.sex)  # an archive may have been corrected too
    if death and is_same:
        entries.note_death(session, aliases[0], death.day if death.has_died else None)
    for study, was in zip(theirs, before, strict=True):
        _describe(session, study)
        record(session, study.id, "The patient's details were updated.", actor)
        now = registry.person_of(session, study)
        bears_on_brock = not study.is_signed and (was.birth_date, was.sex) != (now.birth_date, now.sex)
        if (is_news and _forget_rejected(study)) or bears_on_brock:
            history.assess_again(session, [study])
    return True


def merge(session: Session, person: Person, former: PatientId, own_issuer: str, event_at: float, actor: str) -> None:
    """`former` becomes that person's ID. Their exams are assessed again, and their results corrected."""
    retired = _forms(session, former._replace(issuer=former.issuer or person.issuer), person, own_issuer)
    who = person.who
    if not (who.issuer or patients.issuers(session, who.patient_id) - {""}):  # one message speaks of one issuer
        who = who._replace(issuer=retired[0].issuer)
    whom = _forms(session, who, person, own_issuer)
    if whom[0].issuer != retired[0].issuer and not patients.find(session, retired[-1]):
        retired = retired[:1]  # another issuer's ID, which says nothing of images that name none
    new, old = _join(session, whom), _join(session, retired)
    is_news = new[0].patient != old[0].patient
    patients.merge(session, whom[0], retired[0])
    old = [alias for alias in old if alias not in new]
    for alias in new:
        if set(old) & set(registry.successors(session, alias)):  # renamed back
            _registration(session, alias).successor_id = None
    for alias in old:
        if (said := _registration(session, alias)).successor_id != new[0].id:
            said.successor_id, said.retired_at = new[0].id, time.time()
    _register(session, new, person, event_at)
    theirs = _exams(session, patients.aliases(session, whom[0]))
    for study in theirs:
        _describe(session, study)
        owed.review(session, study)
        record(session, study.id, "The patient was merged with another ID, or given a new one.", actor)
    if is_news:
        for study in theirs:
            study.answered = False  # no archive has been asked for the other ID
            _forget_rejected(study)
        history.assess_again(session, theirs)
        orders.search_again(session, new[0].patient)


def describe_again(session: Session, whom: Sequence[PatientId]) -> None:
    """After an unlinking, which also ends a rename. A later link does not bring that back."""
    parted = [alias for who in whom for alias in patients.aliases(session, who)]
    for alias in filter(None, (patients.find(session, who) for who in parted)):
        if (said := registry.registration(session, alias)) and not registry.successors(session, alias):
            said.successor_id = None
    for study in _exams(session, parted):
        _describe(session, study)
        owed.review(session, study)


def _join(session: Session, whom: Sequence[PatientId]) -> list[Alias]:
    """Make the forms of one ID one patient's."""
    found = [patients.register(session, who) for who in whom]
    for who in whom[1:]:
        patients.merge(session, whom[0], who)
    return found


def _exams(session: Session, whom: Sequence[PatientId]) -> list[Study]:
    return [study for study in history.studies_of(session, whom) if PatientId(study.patient_id, study.issuer) in whom]


def _forget_rejected(study: Study) -> bool:
    """False if none of its priors was rejected."""
    rejected = [one for one in study.retrievals if one.state == RetrievalState.REJECTED]
    searches.forget(study, rejected)
    return bool(rejected)


def _registration(session: Session, alias: Alias) -> Registration:
    if (known := registry.registration(session, alias)) is None:
        session.add(known := Registration(alias_id=alias.id))
        session.flush()
    return known


def _register(session: Session, aliases: Sequence[Alias], person: Person, event_at: float) -> None:
    for said in (_registration(session, alias) for alias in aliases):
        if event_at >= said.event_at:
            said.patient_name = person.patient_name or said.patient_name
            said.birth_date, said.sex = person.birth_date or said.birth_date, person.sex or said.sex
            said.event_at, said.updated_at = event_at, time.time()


def _describe(session: Session, study: Study) -> None:
    """A new name unseats no signature."""
    basis = signatures.basis(study, study.fingerprint)
    registry.describe(session, study)
    if study.signed and study.signed.basis == basis:
        study.signed.basis = signatures.basis(study, study.fingerprint)
