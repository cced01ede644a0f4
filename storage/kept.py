"""The records of the exams whose lungs are kept in the spool's `history`."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from storage import orders, rejections
from storage.database import Database
from storage.spool import Spool, digest
from storage.tables.exams import KeptExam, Study


def basis(fingerprint: str, *headers: str) -> str:
    """What a copy was made from. The fingerprint stays legible, to be compared with a study's."""
    return f"{fingerprint} {digest(*headers)}"


def has(database: Database, spool: Spool, key: str, wanted_basis: str) -> bool:
    with database.reading() as session:
        return _basis_of(session, spool, key) == wanted_basis


def lacks(session: Session, spool: Spool, study: Study) -> bool:
    """Whether the voxels that were reported are still to be kept. A copy of earlier images does not count."""
    return study.fingerprint is not None and not _basis_of(session, spool, study.key).startswith(study.fingerprint)


def add(database: Database, spool: Spool, asker: int, exam: KeptExam, content: bytes) -> None:
    """Unless the study or order that brought it has been deleted meanwhile, or its images rejected."""
    with database.writing() as session:
        is_wanted = orders.exists(session, asker)
        if is_wanted and rejections.rejected_in(session, exam.study_uid).isdisjoint(exam.instances):
            spool.store_history(exam.key, content)
            session.execute(delete(KeptExam).where(KeptExam.key == exam.key))
            session.add(exam)


def discard(session: Session, spool: Spool, key: str) -> None:
    spool.history(key).unlink(missing_ok=True)
    session.execute(delete(KeptExam).where(KeptExam.key == key))


def _basis_of(session: Session, spool: Spool, key: str) -> str:
    """Empty unless both the file and its record are there."""
    if not spool.history(key).exists():
        return ""
    return session.scalar(select(KeptExam.basis).where(KeptExam.key == key)) or ""
