"""What a person can do to an exam. Each says what will happen, or raises NotAllowed."""

from collections.abc import Callable, Collection

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from storage import history, orders, patients, revisions, searches
from storage.database import Database, record
from storage.errors import NotAllowed
from storage.lifecycle import DeliveryEvent, ExamEvent, advance_delivery, advance_exam, exam_allows
from storage.patients import PatientId
from storage.spool import Spool
from storage.tables.exams import Delivery, KeptExam, Rejection, StoredAnalysis, Study
from storage.tables.states import SET_APART, DeliveryState, RetrievalState, SearchState, StudyState

Intervention = Callable[[Session, Study], str]
_UNFINISHED = (DeliveryState.PENDING, DeliveryState.PARTIAL, DeliveryState.FAILED)


def apply(database: Database, exam: int, intervention: Intervention, actor: str) -> str:
    """In one transaction with its line in the audit trail."""
    with database.writing() as session:
        outcome = intervention(session, find(session, exam, lock=True))
        record(session, exam, outcome, actor)
        return outcome


def find(session: Session, exam: int, *, lock: bool = False) -> Study:
    study = session.get(Study, exam, with_for_update=lock or None) if 0 < exam < 2**31 else None
    if study is None:
        raise NotAllowed(f"There is no exam {exam}.")
    return study


def retry(session: Session, study: Study) -> str:
    if study.state in (StudyState.FAILED, *SET_APART):
        return reanalyse(session, study)
    steps = []
    for delivery in study.result.deliveries if study.result else ():
        if delivery.state in _UNFINISHED:
            advance_delivery(delivery, DeliveryEvent.RESTARTED)
            steps.append(f"delivery to {delivery.destination}")
    if study.search == SearchState.UNAVAILABLE and history.can_be_assessed(session, study):
        study.search_due_at = 0.0
        steps.append("the search for priors")
    if not steps:
        raise NotAllowed(f"Exam {study.id} has nothing to retry.")
    return f"Trying again: {', '.join(steps)}."


def reanalyse(session: Session, study: Study) -> str:
    _queue(session, study, ExamEvent.REQUESTED)
    if study.pruned:  # the analysis of the images themselves is better than one of the kept copy
        return (
            "Its images have been deleted, so its nodules are compared again. A new revision is sent if that differs."
        )
    session.execute(delete(StoredAnalysis).where(StoredAnalysis.study_id == study.id))
    return "Queued to be analysed again. A new revision is sent if the findings differ."


def resend(session: Session, study: Study, destinations: Collection[str], *, only_signed: bool = False) -> str:
    if study.state in SET_APART or (revision := study.result) is None:
        raise NotAllowed(f"Exam {study.id} is {study.state}, and has no current result.")
    if only_signed and not study.is_signed:
        raise NotAllowed(f"Exam {study.id} is not signed, and this site sends only signed results.")
    was_held_back, study.deliver = not revision.deliveries, True
    for delivery in revision.deliveries:
        if delivery.destination in destinations:
            advance_delivery(delivery, DeliveryEvent.RESTARTED)
            delivery.sent = []
    known = {delivery.destination for delivery in revision.deliveries}
    revision.deliveries += [Delivery(destination=name) for name in destinations if name not in known]
    if revision.pruned:
        return f"Revision {revision.number} will be sent again without its pictures and outlines, which were deleted."
    return f"Revision {revision.number} {'is released' if was_held_back else 'will be sent again'}."


def choose_series(session: Session, study: Study, name: str) -> str:
    """`name` is a series' number or UID, or `auto`."""
    named = [series for series in study.series if name in (series["number"], series["uid"])]
    if name != "auto" and len(named) != 1:
        raise NotAllowed(
            f"That names {len(named)} series of exam {study.id}. Give a number or a UID that `show` lists."
        )
    if not study.has_images:
        raise NotAllowed(f"The images of exam {study.id} have been deleted. Send the study again.")
    _queue(session, study, ExamEvent.REQUESTED)
    study.chosen_series = named[0]["uid"] if named else None
    if not named:
        return "Queued, to be read from the best series."
    return f"Queued, to be read from entry {study.series.index(named[0]) + 1} of its list of series."


def choose_prior(session: Session, study: Study, name: str, *, use: bool | None) -> str:
    """`name` is an earlier study's date or UID. `use` is None to leave the choice to the node again."""
    known = {r.study_uid for r in study.retrievals if name in (r.study_uid, r.day.isoformat(), f"{r.day:%Y%m%d}")}
    known |= {name}.intersection([*study.chosen_priors, *study.excluded_priors])
    if len(known) != 1:
        raise NotAllowed(f"That names {len(known)} priors of exam {study.id}. Give a date or a UID that `show` lists.")
    number = min((retrieval.id for retrieval in study.retrievals if retrieval.study_uid in known), default="?")
    _queue(session, study, ExamEvent.REQUESTED)
    study.chosen_priors = sorted(set(study.chosen_priors) - known | (known if use else set()))
    study.excluded_priors = sorted(set(study.excluded_priors) - known | (known if use is False else set()))
    what = {True: "is chosen", False: "is excluded", None: "is left to the node"}[use]
    return f"The study of prior series {number} {what}, and the exam is assessed again."


def link(session: Session, study: Study, other: PatientId) -> str:
    who = PatientId(study.patient_id, study.issuer)
    if not study.patient_id or other in patients.aliases(session, who):
        raise NotAllowed("This exam has no patient ID, or that ID is this patient's already.")
    patients.merge(session, who, other)
    theirs = history.studies_of(session, patients.aliases(session, who))
    for exam in theirs:
        exam.answered = False  # no archive has been asked for the other ID
        searches.forget(exam, [one for one in exam.retrievals if one.state == RetrievalState.REJECTED])
    history.assess_again(session, theirs)
    return "Linked to another ID. The patient's exams are assessed again."


def unlink(session: Session, study: Study, other: PatientId) -> str:
    who = PatientId(study.patient_id, study.issuer)
    theirs = history.studies_of(session, patients.aliases(session, who))
    if not patients.unmerge(session, who, other):
        raise NotAllowed("That ID and issuer are not linked to this patient.")
    for exam in theirs:
        history.forget_whose_priors(session, exam)
    history.assess_again(session, theirs)
    return "Unlinked from another ID. The exams of both are assessed again."


def dismiss(session: Session, study: Study) -> str:
    advance_exam(study, ExamEvent.DISMISSED, "Dismissed by a person.")
    revisions.cancel_deliveries(study)
    history.exam_changed(session, study)
    return "Dismissed. Its result is withdrawn where the node can do that; remove it from any other PACS there."


def reinstate(session: Session, study: Study) -> str:
    if not exam_allows(study, ExamEvent.REINSTATED) and study.outdated:
        study.outdated = []
        return "An earlier copy of the study is accepted again. Send it once more."
    _queue(session, study, ExamEvent.REINSTATED)
    study.replaced_by = None
    for other in revisions.copies(session, study):
        revisions.replace(session, other, study, f"A person reinstated exam {study.id} in its place.")
    history.exam_changed(session, study)
    return "Reinstated, and queued."


def remove(session: Session, study: Study, spool: Spool) -> str:
    spool.erase([study.key])  # files first: a crash in between leaves the rows, and so it can be repeated
    session.execute(delete(KeptExam).where(KeptExam.key == study.key))
    history.exam_changed(session, study)
    session.delete(study)
    return "Deleted from the node, with its images and results."


def purge(
    database: Database,
    spool: Spool,
    patient_id: str,
    issuer: str | None,
    folders_of: Callable[[Collection[PatientId]], Collection[str]],
    actor: str,
) -> int:
    """Under all the patient's aliases. `folders_of` gives the keys of their images that no record names."""
    with database.writing() as session:
        named = [PatientId(patient_id, one) for one in patients.issuers(session, patient_id) if issuer in (None, one)]
        whom = {alias for who in named[:1] for alias in patients.aliases(session, who)}
        if not whom.issuperset(named):
            raise NotAllowed("That ID is known under several issuers. Name one with --issuer.")
        if not whom:
            raise NotAllowed("The node holds no exam of that patient.")
        studies = [one for one in history.studies_of(session, whom) if PatientId(one.patient_id, one.issuer) in whom]
        priors = {retrieval.study_uid for study in studies for retrieval in study.retrievals}
        priors |= orders.requested_studies(session, whom)
        own_keys = {study.key for study in studies}
        strangers = set(session.scalars(select(Study.key).where(Study.study_uid.in_(priors)))) - own_keys
        kept = session.scalars(select(KeptExam).where(KeptExam.patient_id.in_(who.patient_id for who in whom))).all()
        kept = [one for one in kept if PatientId(one.patient_id, one.issuer) in whom or one.study_uid in priors]
        keys = {*own_keys, *folders_of(whom), *(one.key for one in kept)}
        keys = keys.union(*(spool.keys("priors", study_uid) for study_uid in priors)) - strangers
        spool.erase(keys)
        session.execute(delete(KeptExam).where(KeptExam.key.in_(keys)))
        gone = {*priors, *(study.study_uid for study in studies)}
        for study in studies:
            record(session, study.id, "Purged.", actor)
            session.delete(study)
        session.execute(
            delete(Rejection).where(Rejection.study_uid.in_(gone), Rejection.study_uid.not_in(select(Study.study_uid)))
        )
        patients.forget(session, whom)
    database.forget_deleted()
    return len(studies)


def _queue(session: Session, study: Study, event: ExamEvent) -> None:
    if exam_allows(study, event) and not (study.has_images or history.can_be_assessed(session, study)):
        raise NotAllowed(f"The images of exam {study.id} have been deleted. Send the study again.")
    advance_exam(study, event)
    searches.reconsider(study)
