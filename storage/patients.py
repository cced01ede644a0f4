"""Who is who: each patient's aliases, and the merges that join them."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import delete, exists, or_, select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session, aliased

from storage.database import Database
from storage.tables.exams import Alias, Merge, Patient
from storage.tables.messages import Message
from storage.tables.states import Fate, ReportStatus


class PatientId(NamedTuple):
    patient_id: str
    issuer: str

    def may_be(self, other: PatientId) -> bool:
        """An ID without an issuer may be any issuer's."""
        return self.patient_id == other.patient_id and len({self.issuer, other.issuer} - {""}) < 2


def register(session: Session, who: PatientId) -> Alias:
    """An alias that is new is a new patient's."""
    if known := find(session, who):
        return known
    try:
        with session.begin_nested():
            session.add(alias := Alias(patient=_new_patient(session), **who._asdict()))
    except IntegrityError:  # another receiver was first
        return register(session, who)
    return alias


def find(session: Session, who: PatientId) -> Alias | None:
    return session.scalar(select(Alias).filter_by(**who._asdict()))


def aliases(session: Session, who: PatientId) -> list[PatientId]:
    """All of that patient's, `who` first."""
    alias = find(session, who)
    others = [other for other in _of_patient(session, alias.patient) if other is not alias] if alias else []
    return [who, *(PatientId(other.patient_id, other.issuer) for other in others)]


def aliases_of(database: Database, who: PatientId) -> list[PatientId]:
    with database.reading() as session:
        return aliases(session, who)


def issuers(session: Session, patient_id: str) -> set[str]:
    return set(session.scalars(select(Alias.issuer).where(Alias.patient_id == patient_id)))


def merge(session: Session, who: PatientId, other: PatientId) -> None:
    one, two = register(session, who), register(session, other)
    if one.patient != two.patient:
        session.add(Merge(alias_id=one.id, other_id=two.id))
        absorbed = two.patient
        for alias in _of_patient(session, absorbed):
            alias.patient = one.patient
        session.flush()
        session.execute(delete(Patient).where(Patient.id == absorbed))


def unmerge(session: Session, who: PatientId, other: PatientId) -> bool:
    """Undo the merge by which `other` came to `who`. What was merged with `other` before stays with it.

    So does the same ID with its issuer added or dropped.
    """
    one, two = find(session, who), find(session, other)
    if one is None or two is None or one is two or one.patient != two.patient:
        return False
    members = _of_patient(session, one.patient)
    merges = list(session.scalars(select(Merge).where(Merge.alias_id.in_(alias.id for alias in members))))
    ids = {alias.id: PatientId(alias.patient_id, alias.issuer) for alias in members}
    forms = {two.id, *(at for at, known in ids.items() if other.may_be(known) and not who.may_be(known))}
    for undone in (merge for merge in merges if (merge.alias_id in forms) != (merge.other_id in forms)):
        parted = _reached(two.id, [merge for merge in merges if merge is not undone])
        if one.id not in parted:
            session.delete(undone)
            patient = _new_patient(session)
            for alias in (alias for alias in members if alias.id in parted):
                alias.patient = patient
            return True
    raise AssertionError("merges form a tree")


def forget(session: Session, whom: Collection[PatientId]) -> None:
    for alias in filter(None, (find(session, who) for who in whom)):
        _blank_messages(session, alias)
        session.execute(delete(Merge).where(or_(Merge.alias_id == alias.id, Merge.other_id == alias.id)))
        session.delete(alias)
        if not _of_patient(session, alias.patient):
            session.execute(delete(Patient).where(Patient.id == alias.patient))


def _blank_messages(session: Session, alias: Alias) -> None:
    """An exam that was once merged with the patient has messages under their ID. One still to be withdrawn needs it."""
    later = aliased(Message)
    is_replaced = exists().where(
        later.study_id == Message.study_id,
        later.destination == Message.destination,
        later.fate == Fate.ACCEPTED,
        (later.id > Message.id) | ((later.id == Message.id) & (later.status == ReportStatus.WITHDRAWN)),
    )
    theirs = update(Message).filter_by(patient_id=alias.patient_id, issuer=alias.issuer).where(is_replaced)
    session.execute(theirs.values(patient_id="", issuer="", patient_name="", birth_date=None, sex=None))


def _of_patient(session: Session, patient: int) -> list[Alias]:
    return list(session.scalars(select(Alias).where(Alias.patient == patient).order_by(Alias.id)))


def _new_patient(session: Session) -> int:
    session.add(patient := Patient())
    session.flush()
    return patient.id


def _reached(start: int, merges: list[Merge]) -> set[int]:
    reached = {start}
    for _ in merges:
        reached.update(*((m.alias_id, m.other_id) for m in merges if reached & {m.alias_id, m.other_id}))
    return reached
