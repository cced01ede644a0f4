"""From the bytes of a message to its fields."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime

import hl7

from dicom_node.settings import CHARSETS

_MOST_SEGMENTS = 5000
_HEADER = re.compile(rb"MSH[!-/:-@[-`{-~]{5}")
_BOM = b"\xef\xbb\xbf"


class Unusable(Exception):
    """What is wrong with a message, in words for its sender that hold nothing of the patient."""


@dataclass(frozen=True)
class Segment:
    message: hl7.Message
    fields: hl7.Segment

    @property
    def name(self) -> str:
        return str(self.fields[0])

    def get(self, field: int, component: int = 1, *, repeat: int = 1, part: int = 1) -> str:
        """On one line, and empty if it is absent or null. Each number counts from 1."""
        value = self.fields[field] if field < len(self.fields) else ""
        for at in (repeat, component, part):
            parts = [value] if isinstance(value, str) else value
            value = parts[at - 1] if at <= len(parts) else ""
        text = re.sub(r"[\x00-\x1f]", " ", self.message.unescape(value, {"H": "", "N": ""}))
        return "" if text == '""' else text.strip()

    def repeats(self, field: int) -> range:
        return range(1, len(self.fields[field]) + 1 if field < len(self.fields) else 1)

    def day(self, field: int, component: int = 1) -> date | None:
        try:
            return (
                datetime.strptime(digits, "%Y%m%d").date()
                if len(digits := self.get(field, component)[:8]) == 8
                else None
            )
        except ValueError:
            return None

    def moment(self, field: int) -> float | None:
        """Seconds since the epoch. A time with no zone is this machine's."""
        try:
            when: datetime | None = hl7.parse_datetime(self.get(field))
            return when.timestamp() if when else None
        except ValueError, OverflowError:
            return None


def header_of(content: bytes) -> Segment:
    """MSH alone, byte for byte, so that even a message that cannot be read gets its answer."""
    first = re.split(rb"[\r\n]", content.removeprefix(_BOM)[:4096], maxsplit=1)[0]
    return next(_segments(first.decode("latin-1") if _HEADER.match(first) else "MSH|^~\\&"))


def parse(content: bytes, charset: str) -> list[Segment]:
    """`charset` is for a message that names none. Raises Unusable."""
    header = header_of(content)
    if not header.get(9):
        raise Unusable("This is not an HL7 v2 message: it needs an MSH segment with a message type.")
    named = header.get(18).upper().replace("ISO-8859-", "8859/") or charset
    if (codec := CHARSETS.get("UNICODE UTF-8" if named in ("UTF-8", "UTF8", "UNICODE") else named)) is None:
        raise Unusable(f"MSH-18 is none of these: {', '.join(CHARSETS)}.")
    try:
        text = content.removeprefix(_BOM).decode(codec)
    except UnicodeDecodeError as error:
        raise Unusable(f"The text is not {named}. Name its character set in MSH-18, or in hl7.charsets.") from error
    return _split(text)


def parse_answer(content: bytes) -> list[Segment]:
    """For an ACK, of which only the codes are read, whatever its character set. Empty if it is no message."""
    return _split(content.removeprefix(_BOM).decode("latin-1")) if _HEADER.match(content.removeprefix(_BOM)) else []


def _split(text: str) -> list[Segment]:
    # A line break ends a segment only before another's name; any other is inside a field.
    name = re.compile(rf"[A-Z][A-Z0-9]{{2}}{re.escape(text[3])}")
    lines = (f"{'\r' if name.match(line) else ' '}{line}" for line in re.split(r"[\r\n]+", text.strip()))
    joined = "".join(lines).strip()
    if joined.count("\r") >= _MOST_SEGMENTS:
        raise Unusable(f"The message has more than {_MOST_SEGMENTS} segments.")
    return list(_segments(joined))


def _segments(text: str) -> Iterator[Segment]:
    message = hl7.parse(text)
    return (Segment(message, fields) for fields in message)
