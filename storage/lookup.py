"""Find exams by what people type. Names and numbers are folded in Python, since SQL folds too little."""

import re
import unicodedata
from calendar import monthrange
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta

from sqlalchemy import ColumnElement, and_, false, or_

from storage.tables.exams import Study

_MOST_WORDS, _LONGEST_WORD = 8, 200
# Letters that Unicode does not take apart, and apostrophes that it counts as letters.
_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th", "ʼ": "", "ʻ": ""}
)
_SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_MONTHS = ("%Y %m", "%m %Y", "%b %Y", "%B %Y")


def words_of(typed: str) -> list[str]:
    return [word[:_LONGEST_WORD] for word in re.findall(r"[^\s\0^,]+", typed)[:_MOST_WORDS]]


def folded(text: str) -> str:
    """In lower case, without accents, and without the signs that people leave out. A % stays, and is no wildcard."""
    plain = unicodedata.normalize("NFKD", text).casefold().translate(_LETTERS)
    return "".join(letter for letter in plain if letter.isalnum() or letter == "%")


def search_text(numbers: Iterable[str], names: Iterable[str]) -> str:
    """What `matching` looks in. `numbers` are patient IDs and accession numbers, and `names` DICOM person names."""
    forms = [form for number in numbers if folded(number) for form in (folded(number), _whole(number))]
    forms += [form for name in names for part in re.split(r"[\^=]", name) for form in _spellings(part)]
    return " ".join(dict.fromkeys(forms))


def matching(words: Sequence[str]) -> ColumnElement[bool]:
    """Each word is part of a name or a number, or is the study's UID. A date, which may take up to three words,
    is that of the study or of the patient's birth.
    """
    conditions, left = [], [word for word in words if folded(word)]
    while left:
        size = next((size for size in (3, 2) if _spans(" ".join(left[:size]))), 1)
        conditions.append(_matches(left[:size]))
        left = left[size:]
    return and_(*conditions) if conditions else false()


def numbered(words: Sequence[str]) -> ColumnElement[bool]:
    """The words are the exam's whole patient ID or accession number, but for signs and leading zeros."""
    return Study.search_text.contains(_whole("".join(words)), autoescape=True)


def _matches(phrase: Sequence[str]) -> ColumnElement[bool]:
    """A day written with signs is not looked for inside longer numbers, which often hold another day's digits."""
    spans = _spans(" ".join(phrase))
    days = [first for first, last in spans if first == last]
    is_only_a_day = days and not phrase[0].isalnum()
    return or_(
        numbered(phrase) | (Study.study_uid == phrase[0]) if is_only_a_day else and_(*map(_holds, phrase)),
        *(Study.day.between(*span) for span in spans),
        *(Study.birth_date == day for day in days),
    )


def _holds(word: str) -> ColumnElement[bool]:
    forms = [Study.search_text.contains(form, autoescape=True) for form in _spellings(word)]
    if any(map(str.isdecimal, word)):
        forms += [numbered([word]), Study.study_uid == word]
    return or_(*forms)


def _whole(number: str) -> str:
    return f"[{re.sub(r'(?<!\d)0+(?=\d)', '', folded(number))}]"


def _spellings(name: str) -> list[str]:
    """Müller is also written Muller and Mueller."""
    spelt_out = unicodedata.normalize("NFC", name).casefold().translate(_SPELT_OUT)
    return [form for form in dict.fromkeys(map(folded, (name, spelt_out))) if form]


def _spans(typed: str) -> set[tuple[date, date]]:
    """The first and the last day of each day, month or year that it may mean."""
    if (days_ago := {"today": 0, "yesterday": 1}.get(typed.lower())) is not None:
        return {(day := date.today() - timedelta(days_ago), day)}
    if re.fullmatch(r"(19|20)[0-9]{2}", typed):
        return {(date(int(typed), 1, 1), date(int(typed), 12, 31))}
    typed = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", typed)
    parts = " ".join(re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", typed)))
    days = {(day, day) for day in _read(parts, (*_DAYS, *_DAY_FIRST, *(() if "." in typed else _MONTH_FIRST)))}
    return days | {
        (first, first.replace(day=monthrange(first.year, first.month)[1])) for first in _read(parts, _MONTHS)
    }


def _read(text: str, formats: Iterable[str]) -> Iterator[date]:
    for form in formats:
        with suppress(ValueError):
            if 1900 <= (day := date.strptime(text, form)).year < 2200:
                yield day
