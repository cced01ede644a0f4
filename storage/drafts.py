"""What each radiologist has done to an exam and not yet signed. `content` is opaque here."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from storage import clock
from storage.database import Database, record
from storage.errors import NotAllowed
from storage.leases import locked
from storage.patients import PatientId
from storage.tables.exams import Draft, Study
from storage.tables.people import User


def of_exam(database: Database, study: Study) -> dict[str, str]:
    """By their users' names."""
    query = select(User.name, Draft.content).join(Draft).order_by(Draft.changed_at)
    with database.reading() as session:
        return dict(session.execute(query.where(Draft.study_id.in_(_with_its_copies(session, study)))).all())


def save(database: Database, exam: int, user: User, content: str | None, *, replaces: str | None, actor: str) -> None:
    """No content deletes it. Raises NotAllowed unless the stored one is that which it `replaces`."""
    with database.writing() as session:
        if (study := locked(session, exam)) is None:
            raise NotAllowed(f"There is no exam {exam}.")
        take(session, study, user, replaces)
        if content is not None:
            session.add(Draft(study_id=exam, user_id=user.id, content=content, changed_at=clock.now()))
        if (content is None) != (replaces is None):
            record(session, exam, "Began a draft." if content else "Discarded a draft.", actor)


def take(session: Session, study: Study, user: User, expected: str | None) -> None:
    """Deletes the user's draft of a locked exam. Raises NotAllowed if it is not the expected one."""
    own = (Draft.user_id == user.id) & Draft.study_id.in_(_with_its_copies(session, study))
    if session.scalar(select(Draft.content).where(own).order_by(Draft.changed_at.desc())) != expected:
        raise NotAllowed("Your draft has been changed in another window. Check it, and try again.")
    session.execute(delete(Draft).where(own))


def _with_its_copies(session: Session, study: Study) -> list[int]:
    """The exam, and those of the same patient that it has replaced, under other UIDs."""
    who = PatientId(study.patient_id, study.issuer)
    theirs = session.execute(select(Study.id, Study.issuer, Study.replaced_by).filter_by(patient_id=study.patient_id))
    successors = {one.id: one.replaced_by for one in theirs if who.may_be(PatientId(study.patient_id, one.issuer))}
    exams = [study.id]
    for exam in exams:  # it grows meanwhile
        exams += [other for other, successor in successors.items() if successor == exam and other not in exams]
    return exams
