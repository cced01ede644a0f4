"""The search for a study's priors. It runs beside the analysis, and again while a prior may still come."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from storage import clock
from storage.database import Database, record
from storage.leases import LEASE_SECONDS, locked
from storage.lifecycle import ExamEvent, advance_exam
from storage.tables.exams import OWN_RANK, Retrieval, Study
from storage.tables.states import SETTLED, RetrievalState, SearchState, StudyState

RETRY_FOR_SECONDS = 7 * 86400
_LOOK_OUT_SECONDS, _FIRST_LOOK_SECONDS = 30 * 86400, 30.0
_MOST_SEARCHES, _MOST_RETRIES = 12, 3
OUTSTANDING = (RetrievalState.FOUND, RetrievalState.REQUESTED, RetrievalState.FAILED)
RULED_OUT = (RetrievalState.PASSED_OVER, RetrievalState.REJECTED)


@dataclass(frozen=True)
class Outcome:
    fault: str | None = None
    final: bool = False  # asking again would not help
    gained: bool = False  # a prior came, which is worth a new report even if another is still missing
    lacking: bool = False  # a prior is known, and is not here
    complete: bool = False  # last year's screen is here, so no late arrival is looked out for


def backoff(failing_for: float) -> float:
    """Seconds until the next try: soon at first, then every ten minutes."""
    return min(max(failing_for / 4, 2.0), 600.0)


def restart(study: Study) -> None:
    """The report waits for the next round. What is known of the priors stays."""
    study.search, study.search_due_at, study.search_round = SearchState.PENDING, 0.0, study.search_round + 1
    study.search_since = 0.0


def reconsider(study: Study) -> None:
    """What was ruled out is judged anew. A prior that is lacking stays known, and so is still missed."""
    forget(study, [series for series in study.retrievals if series.state in RULED_OUT])
    restart(study)


def forget(study: Study, series: Collection[Retrieval]) -> None:
    """A doubt outlives the record that raised it, until the archives have answered again."""
    if any(study.search == SearchState.UNAVAILABLE or one.state == RetrievalState.REJECTED for one in series):
        study.answered = False
    study.retrievals = [one for one in study.retrievals if one not in series]


def start_afresh(study: Study) -> None:
    """For an exam that has turned out to be of another day or person."""
    study.retrievals, study.answered = [], False
    restart(study)


def claim(database: Database, running: Collection[int]) -> list[int]:
    due = (Study.search_due_at <= clock.now()) & Study.id.not_in(running)
    if len(running) >= _MOST_RETRIES:  # retries against a stalled archive must leave room for new exams
        due &= Study.search == SearchState.PENDING
    order = (Study.search != SearchState.PENDING, Study.backfill, Study.search_due_at, Study.id)
    query = select(Study).where(due).order_by(*order).limit(min(_MOST_RETRIES, _MOST_SEARCHES - len(running)))
    with database.reading() as session:
        if session.scalar(query) is None:
            return []
    with database.writing() as session:
        studies = session.scalars(query.with_for_update(skip_locked=True)).all()
        for study in studies:
            study.search_due_at, study.search_since = clock.now() + LEASE_SECONDS, study.search_since or clock.now()
        return [study.id for study in studies]


def renew(database: Database, running: Collection[int]) -> None:
    with database.writing() as session:
        held = Study.id.in_(running) & Study.search_due_at.between(clock.now(), clock.now() + LEASE_SECONDS)
        session.execute(update(Study).where(held).values(search_due_at=clock.now() + LEASE_SECONDS))


def add_found(database: Database, study: Study, found: Sequence[Retrieval]) -> list[Retrieval]:
    """Gives all that is now known, or nothing if the round of `study` is over."""
    with database.writing() as session:
        if not (current := _in_round(session, study)):
            return []
        for retrieval in found:
            known = next((known for known in current.retrievals if known.series_uid == retrieval.series_uid), None)
            if known is None:
                current.retrievals.append(retrieval)
            elif retrieval.archive:
                known.archive, known.own_issuer = retrieval.archive, retrieval.own_issuer
                known.instances = retrieval.instances
            elif retrieval.state == RetrievalState.FETCHED and known.state in OUTSTANDING:
                known.state, known.rank = RetrievalState.FETCHED, OWN_RANK
        return list(current.retrievals)


def mark(session: Session, retrieval: Retrieval, state: RetrievalState, reason: str | None = None) -> None:
    """A series that failed goes behind the others of its study."""
    if (state, reason) != (retrieval.state, retrieval.reason) and not (state in OUTSTANDING and retrieval.reason):
        what = f"Prior series {retrieval.id} from {retrieval.archive or 'this node'}: {state}. {reason or ''}"
        record(session, retrieval.study_id, what.strip())
    retrieval.state, retrieval.reason = state, reason or retrieval.reason
    if state == RetrievalState.FAILED:
        retrieval.rank += 1000
    values = {name: getattr(retrieval, name) for name in ("state", "reason", "rank", "partial")}
    same = {"study_id": retrieval.study_id, "series_uid": retrieval.series_uid}  # a deleted row's number is reused
    session.execute(update(Retrieval).filter_by(**same).values(values))


def note_overdue(database: Database, study_id: int, reason: str) -> None:
    """The exam is reported with what is here, while the search goes on."""
    with database.writing() as session:
        if current := locked(session, study_id):
            _release_deliveries(current)
            if current.search == SearchState.PENDING:
                current.search, current.search_reason = SearchState.UNAVAILABLE, reason
                record(session, current.id, reason)
                if current.state == StudyState.AWAITING_PRIOR:
                    advance_exam(current, ExamEvent.PRIORS_CHANGED)


def finish(database: Database, study: Study, outcome: Outcome) -> None:
    """An archive that is away takes nothing from an answer that it gave before."""
    with database.writing() as session:
        if not (current := _in_round(session, study)):
            return
        in_doubt = outcome.fault and (outcome.lacking or not current.answered)
        state = SearchState.UNAVAILABLE if in_doubt else SearchState.ANSWERED
        current.answered |= outcome.fault is None
        current.search_reason = outcome.fault if in_doubt else None
        current.search_due_at = _next_round(current, outcome)
        _release_deliveries(current)
        if state == current.search and not outcome.gained:
            return
        current.search, current.search_round = state, current.search_round + 1
        failure = f"The search for priors failed: {outcome.fault}"
        record(session, current.id, failure if outcome.fault else "The search for priors is done.")
        if current.state in (StudyState.AWAITING_PRIOR, StudyState.REPORTED):
            advance_exam(current, ExamEvent.PRIORS_CHANGED)


def _in_round(session: Session, study: Study) -> Study | None:
    current = locked(session, study.id)
    return current if current and current.search_round == study.search_round else None


def _release_deliveries(study: Study) -> None:
    for delivery in study.result.deliveries if study.result else ():
        delivery.awaits_search = False


def _next_round(study: Study, outcome: Outcome) -> float | None:
    waited = clock.now() - study.search_since
    has_no_use = study.state in SETTLED and (study.state != StudyState.REPORTED or study.series_uid is None)
    if outcome.final or has_no_use:
        return None
    if outcome.fault and (outcome.lacking or not study.answered) and waited < RETRY_FOR_SECONDS:
        return clock.now() + backoff(waited)
    age = clock.now() - (study.listed_at or study.search_since)
    if (outcome.complete and not outcome.fault) or study.backfill or age > _LOOK_OUT_SECONDS:
        return None
    return clock.now() + max(age, _FIRST_LOOK_SECONDS)  # an outside exam may be imported later
