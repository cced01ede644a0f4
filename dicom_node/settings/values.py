"""The kinds of value that settings have, and what all sections share."""

import difflib
import ipaddress
import re
from contextlib import suppress
from functools import cache
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
lazy from pydicom import datadict

from dicom_node.network import ANY

Kind = Literal["summary", "sr", "seg", "gsps", "pdf"]
DEFAULT_KINDS: tuple[Kind, ...] = ("summary", "sr", "seg")
SHORTEST_PASSWORD = 8


def _ae_title(value: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", value.strip()):
        raise ValueError("an AE title is 1 to 16 plain ASCII characters, with no backslash")
    return value.strip()


def _pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from error
    return value


def _address(value: str) -> str:
    value = value.strip()
    with suppress(ValueError):
        ipaddress.ip_network(value, strict=False)
        return value
    if not re.fullmatch(r"[\w.-]*[A-Za-z][\w.-]*", value):
        raise ValueError(f'give an IP address, a network such as 192.0.2.0/24, a host name, or "{ANY}"')
    return ANY if value.lower() == ANY else value


def is_private(url: str) -> bool:
    """Whether nobody on the network can read what is sent there."""
    parts = urlsplit(url)
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    return is_local or (parts.scheme == "https" and bool(parts.hostname))


def _web_address(value: str) -> str:
    if not is_private(value):
        raise ValueError("give an address that starts with https://")
    return value.rstrip("/")


def _label(value: str) -> str:
    if not re.fullmatch(r"\w[\w .-]{0,31}", value):
        raise ValueError("a label is 1 to 32 letters, digits, spaces, dots and hyphens")
    return value


def tag_of(name: str) -> int:
    """From a DICOM keyword in any case, or from a tag such as `0018,1030` or `(0018,1030)`."""
    if digits := re.fullmatch(r"\(?([0-9a-fA-F]{4}) ?,? ?([0-9a-fA-F]{4})\)?", name.strip()):
        return int(digits[1] + digits[2], 16)
    tags = _tags_by_keyword()
    if (plain := name.replace(" ", "").lower()) in tags:
        return tags[plain]
    (nearest,) = difflib.get_close_matches(plain, tags, 1, 0)
    raise ValueError(f"not a DICOM keyword or tag. Did you mean {datadict.keyword_for_tag(tags[nearest])}?")


@cache
def _tags_by_keyword() -> dict[str, int]:
    return {keyword.lower(): tag for keyword, tag in datadict.keyword_dict.items() if keyword}


def _tag_name(name: str) -> str:
    tag_of(name)
    return name


AETitle = Annotated[str, AfterValidator(_ae_title)]
Address = Annotated[str, AfterValidator(_address)]
Pattern = Annotated[str, AfterValidator(_pattern)]
TagPatterns = dict[Annotated[str, AfterValidator(_tag_name)], Pattern]
WebAddress = Annotated[str, AfterValidator(_web_address)]
Label = Annotated[str, AfterValidator(_label)]
Port = Annotated[int, Field(ge=1, le=65535)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )
