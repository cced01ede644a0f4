"""Delete the bulk of results that have served. The SR stays, and so does each object's header, for a rejection note."""

import logging
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path

from sqlalchemy import Select, exists, select
from sqlalchemy.orm import aliased
lazy from pydicom import dcmread

from storage import clock
from storage.database import Database, record
from storage.leases import locked
from storage.retention import has_served
from storage.spool import Spool
from storage.tables.exams import Delivery, Revision, Study
from storage.tables.states import DeliveryState, RevisionKind

_DAY = 86400
_MOST_AT_ONCE = 50
log = logging.getLogger("ldct_node")


def delete_old_results(database: Database, spool: Spool, days: float) -> None:
    with database.reading() as session:
        old = session.scalars(_expired(days).limit(_MOST_AT_ONCE)).all()
    for seen in old:
        spool.store_result_headers(seen.folder, _headers(spool.results(seen.folder), seen.study_id))
        with database.writing() as session:
            locked(session, seen.study_id)
            same = _expired(days).where(Revision.id == seen.id, Revision.folder == seen.folder)
            if revision := session.scalar(same):
                spool.prune_results(revision.folder)  # files first, so that it is repeated after a crash
                revision.pruned = True
                record(session, revision.study_id, f"The files of revision {revision.number} were deleted, but its SR.")


def _expired(days: float) -> Select[Revision]:
    """The latest result stays until every destination has it. So one that is held back stays."""
    later, own = aliased(Revision), exists().where(Delivery.revision_id == Revision.id)
    is_superseded = exists().where(
        later.study_id == Revision.study_id, later.number > Revision.number, later.kind != RevisionKind.PROPOSED
    )
    has_arrived = Delivery.state.in_([DeliveryState.SENT, DeliveryState.COMMITTED]) | (
        (Delivery.state == DeliveryState.PARTIAL) & Delivery.closed
    )
    is_spare = (own & ~own.where(~has_arrived)) | is_superseded | (Revision.kind == RevisionKind.PROPOSED)
    is_idle = exists().where(Study.id == Revision.study_id, has_served())
    before = clock.now() - days * _DAY
    is_old = (Revision.created_at < before) & (Revision.upgraded_at < before)
    return select(Revision).where(~Revision.pruned, is_old, is_spare, is_idle)


def _headers(folder: Path, exam: int) -> Iterator[tuple[str, bytes]]:
    for path in sorted(folder.glob("*.dcm")):
        try:
            header = dcmread(path, stop_before_pixels=True)
            header.pop("EncapsulatedDocument", None)
            header.save_as(content := BytesIO(), enforce_file_format=True)
        except OSError:
            raise
        except Exception:  # pydicom raises many types, and one damaged file must not stop retention for good
            log.warning("A stored result is damaged, so its header is not kept.", extra={"exam": exam})
        else:
            yield path.name, content.getvalue()
