"""The objects that a destination may hold, for as long as a rejection note (IOCM) may have to take them back."""

from dataclasses import dataclass

from sqlalchemy import select

from storage import deliveries, owed
from storage.database import Database
from storage.deliveries import ClaimedDelivery
from storage.tables.exams import Delivery
from storage.tables.messages import Filing


@dataclass(frozen=True)
class Obsolete:
    reissues: int
    is_withdrawn: bool  # otherwise superseded
    acknowledged: list[str]  # the files that the destination is known to have taken


def begin(database: Database, claimed: ClaimedDelivery, *, takes_notes: bool) -> int:
    """Call it before a result is sent. Gives how often the result has been reissued, counting this time."""
    with deliveries.pending(database, claimed) as (session, delivery):
        if delivery is None:
            return 0
        same = {"revision_id": delivery.revision_id, "destination": claimed.destination}
        if (filing := session.scalar(select(Filing).filter_by(**same))) is None:
            if takes_notes:
                session.add(Filing(**same))
            return 0
        if filing.rejected:
            filing.reissues, filing.rejected, delivery.sent = filing.reissues + 1, False, []
            claimed.sent.clear()
        return filing.reissues


def reject(database: Database, claimed: ClaimedDelivery, *, takes_notes: bool) -> Obsolete | None:
    """Call it before a note is sent. None if no note is due after all."""
    with deliveries.pending(database, claimed) as (session, delivery):
        if delivery is None:
            return None
        same = {"revision_id": delivery.revision_id, "destination": claimed.destination}
        filing, study = session.scalars(select(Filing).filter_by(**same)).one(), delivery.revision.study
        if not (takes_notes and owed.is_obsolete(study, filing)):
            owed.drop(session, delivery)
            return None
        filing.rejected = True
        acknowledged = session.scalars(select(Delivery.sent).filter_by(**same)).one()
        return Obsolete(filing.reissues, owed.standing(study, claimed.destination) is None, acknowledged)
