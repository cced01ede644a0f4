"""A patient's course through the programme, as a pure function of their exams and entries."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from inference.findings import BENIGN, FINAL
from storage.tables.programme import Entry, EntryKind

RANKS = ("1", "2", "3", "0", "4A", "4B", "4X")  # who is called first comes last
FOLLOWED_UP, SAME_DAY, CANCER = "followed up", "another exam that day", "lung cancer"
EXCUSED = ("died", "moved away", "no longer eligible")

_ANNUAL, _WORK_UP = ("Screening LDCT", 365), ("Diagnostic CT, PET/CT, biopsy or referral", 0)
_NEXT_STEP = ("Decide the next step", 30)
_UNREAD = ("Read the exam elsewhere, or repeat it", 30)
_WHOSE = ("Check whose exams these are: the birth dates differ", 30)
# What is due, and after how many days.
_FOLLOW_UP = {
    "0": ("Complete, review or repeat the exam", 30),
    "1": _ANNUAL,
    "2": _ANNUAL,
    "3": ("6-month LDCT", 182),
    "4A": ("3-month LDCT", 91),
    "4B": _WORK_UP,
    "4X": _WORK_UP,
}
_PLANNED = "As planned"
ADHERENCE_MONTHS = {"1": 15, "2": 15, "3": 9, "4A": 5, "4B": 3, "4X": 3}  # Lin et al., JAMA Netw Open 2023
_TESTS = (EntryKind.WORK_UP, EntryKind.BIOPSY)


@dataclass(frozen=True)
class Exam:
    """Without a category it is no screen, unless it is unread."""

    id: int
    day: date
    category: str | None
    provisional: bool = False
    is_clear: bool = True  # of one that is no screen: it shows nothing that would be category 3 or more
    had_prior: bool = False
    compared_on: date | None = None  # by a screen with the same ID and chest, whose issuer is not linked to this one
    birth_date: date | None = None
    is_unread: bool = False  # refused or failed


@dataclass
class Recall:
    """What an exam calls for. A diagnostic CT that answers a screen carries its category on, for its rank."""

    exam: Exam
    category: str
    advice: str = ""
    due: date = date.min
    closed_on: date | None = None
    closed_by: str | None = None

    def call_for(self, follow_up: tuple[str, int], since: date) -> None:
        self.advice, days = follow_up
        self.due = date.fromordinal(min(since.toordinal() + days, date.max.toordinal()))

    def is_answered_on(self, day: date) -> bool:
        """A test that comes before half the interval has passed cannot show that a nodule is stable."""
        at_any_time = self.category == "0" or self.advice == _NEXT_STEP[0] or self.category in FINAL
        return at_any_time or day - self.exam.day >= (self.due - self.exam.day) / 2


@dataclass(frozen=True)
class Outcome:
    """What followed a screen."""

    is_baseline: bool
    cancer: bool  # proven within 12 months
    adhered: bool | None  # none if nothing could be asked of the patient
    window_end: date | None


def months_after(day: date, months: int) -> date:
    year, month = divmod(12 * day.year + day.month - 1 + months, 12)
    if year > date.max.year:
        return date.max
    return date(year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1]))


def recalls(exams: Sequence[Exam], entries: Sequence[Entry]) -> list[Recall]:
    """Oldest first. Only the last can be open."""
    proofs, made = _proofs_of_cancer(entries), list[Recall]()
    events: list[Exam | Entry] = [*_one_a_day(exams), *entries]
    for event in sorted(events, key=lambda event: (event.day, isinstance(event, Entry), event.id)):
        current = made[-1] if made and made[-1].closed_on is None else None
        if isinstance(event, Exam) and event.is_unread:  # it closes nothing, but leaves nobody off the list
            if not current and not any(proof.day <= event.day for proof in proofs):
                made.append(unread := Recall(event, "0"))
                unread.call_for(_UNREAD, event.day)
        elif isinstance(event, Exam):
            if following := _after_exam(current, event):
                made.append(following)
                if current:
                    _doubt_identity(current, following)
                    current.closed_on, current.closed_by = event.day, FOLLOWED_UP
        elif current and event in proofs:
            current.closed_on, current.closed_by = event.day, CANCER
        elif current:
            _apply(current, event)
    if made and made[-1].closed_on is None and made[-1].exam.compared_on:
        made[-1].closed_on, made[-1].closed_by = made[-1].exam.compared_on, FOLLOWED_UP
    return made


def outcomes(exams: Sequence[Exam], entries: Sequence[Entry]) -> dict[int, Outcome]:
    """By exam, for the screens that count in the figures: one a day, until lung cancer is proven."""
    exams = [exam for exam in exams if not exam.is_unread]
    cancer_on = min((entry.day for entry in _proofs_of_cancer(entries)), default=None)
    screens = [exam for exam in _one_a_day(exams) if exam.category and exam.day <= (cancer_on or date.max)]
    work_ups = [exam.day for exam in exams if not exam.category]
    work_ups += [entry.day for entry in entries if entry.kind in (*_TESTS, EntryKind.DIAGNOSIS)]
    excuses = [entry.day for entry in entries if entry.kind == EntryKind.LEFT and entry.value in EXCUSED]
    found = {}
    for screen in screens:
        adhered = window_end = None
        if months := ADHERENCE_MONTHS.get(screen.category or ""):
            window_end = months_after(screen.day, months)
            later = [day for exam in exams for day in (exam.day, exam.compared_on) if day and day > screen.day]
            rescreens = [] if screen.category in FINAL else later
            if any(screen.day <= day <= window_end for day in (*work_ups, *rescreens)):
                adhered = True
            elif not any(screen.day <= day <= window_end for day in excuses):
                adhered = False
        cancer = cancer_on is not None and cancer_on <= months_after(screen.day, 12)
        found[screen.id] = Outcome(screen is screens[0] and not screen.had_prior, cancer, adhered, window_end)
    return found


def _one_a_day(exams: Sequence[Exam]) -> list[Exam]:
    """Exams of one day do not follow each other up. The most pressing stands for them all."""

    def pressing(exam: Exam) -> tuple[bool, int, bool, int]:
        rank = RANKS.index(_acted_on(exam)) if exam.category else -1
        return not exam.is_unread, rank, not exam.is_clear, exam.id

    by_day = groupby(sorted(exams, key=lambda exam: exam.day), lambda exam: exam.day)
    return [max(same_day, key=pressing) for _, same_day in by_day]


def _acted_on(screen: Exam) -> str:
    """A provisional 1 or 2 must not wait a year unread."""
    assert screen.category is not None
    return "0" if screen.provisional and screen.category in BENIGN else screen.category


def _after_exam(current: Recall | None, exam: Exam) -> Recall | None:
    """The recall that takes the current one's place. A diagnostic CT has no category, so a person must decide."""
    if exam.category:
        following = Recall(exam, _acted_on(exam))
        following.call_for(_FOLLOW_UP[following.category], exam.day)
        return following
    if current is None or (exam.is_clear and not current.is_answered_on(exam.day)):
        return None
    following = Recall(exam, current.category if exam.is_clear else max(current.category, "0", key=RANKS.index))
    is_routine = exam.is_clear and current.advice == _ANNUAL[0]
    following.call_for(_ANNUAL if is_routine else _NEXT_STEP, exam.day)
    return following


def _doubt_identity(current: Recall, following: Recall) -> None:
    """An ID may have been given to somebody else, whose exam must not put this patient's follow-up off."""
    exam = following.exam
    if len({current.exam.birth_date, exam.birth_date} - {None}) > 1 and not exam.had_prior:
        soonest = min(current.due, following.due)
        following.category = max(current.category, following.category, "0", key=RANKS.index)
        following.call_for(_WHOSE, exam.day)
        following.due = min(following.due, soonest)


def _apply(current: Recall, entry: Entry) -> None:
    if entry.kind == EntryKind.LEFT:
        current.closed_on, current.closed_by = entry.day, entry.value
    elif entry.kind == EntryKind.PLAN:
        # It lapses with another exam or category than the person knew, but not with a copy of that exam.
        if entry.due and (entry.exam_day, entry.value) == (current.exam.day, current.category):
            current.advice, current.due = _PLANNED, entry.due
    elif entry.kind == EntryKind.DIAGNOSIS and entry.value == "benign":
        current.call_for(_ANNUAL, current.exam.day)
        current.due = max(current.due, entry.day)
    elif entry.kind in _TESTS and current.is_answered_on(entry.day):
        current.call_for(_NEXT_STEP, entry.day)


def _proofs_of_cancer(entries: Sequence[Entry]) -> list[Entry]:
    """A malignant biopsy is one, unless it was put down to another cancer."""
    diagnoses = [entry for entry in entries if entry.kind == EntryKind.DIAGNOSIS]
    proofs = [entry for entry in diagnoses if entry.value == CANCER]
    for biopsy in (entry for entry in entries if entry.kind == EntryKind.BIOPSY and entry.value == "malignant"):
        verdict = min((one for one in diagnoses if one.day >= biopsy.day), key=lambda one: one.day, default=None)
        if verdict is None or verdict.value != "other cancer":
            proofs.append(biopsy)
    return proofs
