"""From fields to the text of a message. Every value passes through `segment`, so none can break out of its field."""

import re
from collections.abc import Mapping
from datetime import datetime

Value = str | tuple[str, ...]  # a tuple holds a field's components
_ESCAPES = {"|": "\\F\\", "^": "\\S\\", "&": "\\T\\", "~": "\\R\\", "\\": "\\E\\", "\n": "\\.br\\"}


def escaped(text: str) -> str:
    """The library's `escape` writes an accent as a Latin-1 byte, which is wrong in UTF-8."""
    return re.sub(r"[|^&~\\\x00-\x1f]", lambda found: _ESCAPES.get(found[0], " "), re.sub(r"\r\n?", "\n", text))


def segment(name: str, fields: Mapping[int, Value], *, parts: Mapping[int, tuple[str, ...]] | None = None) -> str:
    """`parts` gives a field's first component as subcomponents."""
    written = {
        at: "^".join(map(escaped, (value,) if isinstance(value, str) else value)).rstrip("^")
        for at, value in fields.items()
    }
    written |= {at: "&".join(map(escaped, value)).rstrip("&") for at, value in (parts or {}).items()}
    opening, first = ("MSH|^~\\&", 3) if name == "MSH" else (name, 1)
    return "|".join([opening, *(written.get(at, "") for at in range(first, max(written) + 1))]).rstrip("|") + "\r"


def timestamp(when: datetime) -> str:
    return f"{when:%Y%m%d%H%M%S%z}"
