"""The configuration file. Each field's description is its documentation."""

import difflib
import os
import re
import tomllib
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, ValidationError, model_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError
lazy from pydicom import datadict

from dicom_node.errors import UserError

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


def _web_address(value: str) -> str:
    parts = urlsplit(value)
    is_local = parts.scheme == "http" and parts.hostname in ("localhost", "127.0.0.1", "::1")
    if not (is_local or (parts.scheme == "https" and parts.hostname)):
        raise ValueError("give an address that starts with https://")
    return value.rstrip("/")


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
Pattern = Annotated[str, AfterValidator(_pattern)]
TagPatterns = dict[Annotated[str, AfterValidator(_tag_name)], Pattern]
WebAddress = Annotated[str, AfterValidator(_web_address)]
Port = Annotated[int, Field(ge=1, le=65535)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )


class Node(Section):
    """This node."""

    ae_title: AETitle = "LDCT"
    """The title that senders must call, and that the node calls others with."""
    port: Port = 11112
    """The DICOM port."""
    bind: str = "0.0.0.0"  # noqa: S104 - the PACS is on another machine
    """The address to listen on."""
    data_dir: Path
    """Holds images, results and the SQLite database. A relative path starts at this file's folder."""
    quiet_seconds: float = Field(default=20, ge=0.1)
    """A study counts as complete after this long without a new image."""
    shadow: bool = False
    """Analyse, but deliver nothing."""
    workers: int = Field(default=1, ge=0)
    """Analysis processes on this machine."""
    min_free_mb: int = Field(default=2048, ge=0)
    """With less free disk than this, images are refused as out of resources."""
    max_associations: int = Field(default=64, ge=1)
    """Incoming associations at one time."""
    database_url: SecretStr | None = None
    """A PostgreSQL URL, such as `postgresql+psycopg://user:password@host/name`. Without it, SQLite."""


class Sender(Section):
    """A system that may send images. Archives and destinations may too."""

    ae_title: AETitle
    """Its AE title."""
    address: str | None = None
    """The IP address, network or host name that it must connect from. Without it, any."""


class Peer(Sender):
    host: str = Field(min_length=1)
    """Its host name or IP address."""
    port: Port
    """Its DICOM port."""
    tls: bool = False
    """Connect to it with TLS, using the `[tls]` section."""


class Archive(Peer):
    """A system to search for priors."""

    retrieve: Literal["move", "get"] = "move"
    """C-MOVE, which needs this node registered in the archive, or C-GET."""
    issuer: str = ""
    """The Issuer of Patient ID that the archive means when it gives none."""


class Destination(Peer):
    """A system that receives results."""

    results: tuple[Kind, ...] = Field(default=DEFAULT_KINDS, min_length=1)
    """Any of `summary`, `sr`, `seg`, `gsps` and `pdf`."""


class Pacs(Archive, Destination):
    """A sender, an archive and a destination in one."""


class Analysis(Section):
    """Which exams are analysed, and how."""

    only: Pattern | None = None
    """Analyse only studies whose description, or a series' description or protocol, matches. Case is ignored."""
    never: Pattern | None = None
    """Skip studies that match, in the same way."""
    accept: TagPatterns | None = None
    """Analyse only studies with a CT series that matches all of these: a pattern for each DICOM keyword or tag."""
    exclude: TagPatterns | None = None
    """Skip studies with a CT series that matches any of these. A tag that is absent counts as empty."""
    context: Literal["auto", "screening", "diagnostic"] = "auto"
    """What every exam is taken for. With `auto`, its headers decide."""
    weights_dir: Path | None = None
    """A folder written by `ldct-node train`. Without it, the shipped weights."""
    risk_dir: Path | None = None
    """A risk model that the site trained on outcomes and calibrated. Without it, the risk is Brock's."""
    device: str = Field(default="auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    """`auto`, `cpu`, `cuda` or `cuda:N`."""
    min_confidence: float | None = Field(default=None, ge=0, le=1)
    """Report nodules from this confidence up, and fainter ones as doubtful. Without it, the weights' card decides."""
    time_limit_seconds: float = Field(default=900, gt=0)
    """An analysis that takes longer is stopped, and tried again."""


class Priors(Section):
    """The search for earlier exams."""

    deadline_seconds: float = Field(default=120, gt=0)
    """After this long the exam is reported without its prior. A retrieval ends after as long without an image."""


class Review(Section):
    """Reading and signing in the console."""

    required: bool = False
    """Every exam is to be signed. It stays on the worklist, and keeps its images, until it is signed or dismissed."""
    send_preliminary: bool = True
    """Deliver results before they are signed. With `false`, only signed ones are delivered, and signing is required."""
    organization: str | None = Field(default=None, pattern=r"^[^\\\x00-\x1f]+$", max_length=64)
    """The organization that a signed report names. Without it, the node's AE title."""

    @property
    def is_required(self) -> bool:
        return self.required or not self.send_preliminary


class Programme(Section):
    """Recall, and the alerts that go with it."""

    grace_days: int = Field(default=30, ge=0)
    """A patient is overdue this long after the follow-up was due."""
    webhook: SecretStr | None = None
    """An address that is told of each 4B or 4X and of each overdue patient. Best given as `LDCT_PROGRAMME__WEBHOOK`."""
    console_url: WebAddress | None = None
    """The console's address in a browser, for the link in an alert."""


class Retention(Section):
    """What is deleted. Findings, results and a small copy of the lungs stay until a patient is purged."""

    image_days: float = Field(default=7, ge=0)
    """Images are deleted this long after they came, unless the exam, its signing or a delivery is still to come."""


class Tls(Section):
    """DICOM TLS. Both sides must show a certificate."""

    certificate: Path
    """This node's certificate, in PEM."""
    key: Path
    """Its private key, in PEM and without a passphrase."""
    trusted: Path
    """The peers' certificates, or their authority's, in one PEM file."""
    incoming: bool = True
    """Require TLS on the node's own port."""


class Console(Section):
    """The web console, and the health and metrics endpoints."""

    bind: str = "127.0.0.1"
    """The address to listen on. Put a TLS proxy in front before opening it to the network."""
    port: Port = 8104
    """The HTTP port."""
    user: str = "admin"
    """The name of the admin whose password is given here."""
    password: Annotated[SecretStr, Field(min_length=SHORTEST_PASSWORD)] | None = None
    """The console is off until this or `[oidc]` is set, or a user is added. Best given as `LDCT_CONSOLE__PASSWORD`."""


class Oidc(Section):
    """Single sign-on through the site's OpenID Connect provider."""

    issuer: WebAddress
    """The provider's address, under which it serves `/.well-known/openid-configuration`."""
    client_id: str = Field(min_length=1)
    """This node's name at the provider."""
    client_secret: SecretStr
    """Best given as `LDCT_OIDC__CLIENT_SECRET`."""
    console_url: WebAddress
    """The console's address in a browser. The redirect URI to register is this, with `/login/oidc/callback`."""
    scopes: tuple[str, ...] = ("profile", "email")
    """What to ask for besides `openid`. Some providers give groups only with the scope `groups`."""
    roles_claim: str = "groups"
    """The claim that lists a person's groups. Dots reach inside a claim, as in `realm_access.roles`."""
    radiologists: tuple[str, ...] = ()
    """The groups whose members are radiologists."""
    coordinators: tuple[str, ...] = ()
    """The groups whose members are coordinators."""
    admins: tuple[str, ...] = ()
    """The groups whose members are admins."""


class Cluster(Section):
    """Several machines over one shared data folder and one PostgreSQL database."""

    broker_url: SecretStr | None = None
    """A Redis URL for Celery, such as `redis://host:6379/0`."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LDCT_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True)

    node: Node
    pacs: Pacs | None = None
    senders: tuple[Sender, ...] = ()
    archives: tuple[Archive, ...] = ()
    destinations: tuple[Destination, ...] = ()
    analysis: Analysis = Analysis()
    priors: Priors = Priors()
    review: Review = Review()
    programme: Programme = Programme()
    retention: Retention = Retention()
    tls: Tls | None = None
    console: Console = Console()
    oidc: Oidc | None = None
    cluster: Cluster = Cluster()

    @classmethod
    def settings_customise_sources(  # type: ignore[override]
        cls,
        _: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        **__: Any,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings

    @property
    def all_archives(self) -> dict[str, Archive]:
        return {peer.ae_title: peer for peer in (self.pacs, *self.archives) if peer}

    @property
    def all_destinations(self) -> dict[str, Destination]:
        return {peer.ae_title: peer for peer in (self.pacs, *self.destinations) if peer}

    @property
    def recipients(self) -> list[str]:
        """The destinations that a new result goes to."""
        return [] if self.node.shadow else list(self.all_destinations)

    @property
    def all_peers(self) -> list[Peer]:
        return [peer for peer in (self.pacs, *self.archives, *self.destinations) if peer]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.all_peers and not self.senders:
            raise ValueError("nobody may send images: add [pacs] or [[senders]]")
        for name, peers in (("archives", self.archives), ("destinations", self.destinations)):
            titles = [peer.ae_title for peer in (self.pacs, *peers) if peer]
            if twice := next((title for title in titles if titles.count(title) > 1), None):
                raise ValueError(f"{name}: the AE title {twice} is given twice, counting [pacs]")
        if self.tls is None and any(peer.tls for peer in self.all_peers):
            raise ValueError("a peer has tls = true, but there is no [tls] section")
        if self.cluster.broker_url and not self.node.database_url:
            raise ValueError("cluster.broker_url needs node.database_url, since machines cannot share SQLite")
        return self


_PATHS = {"node": ["data_dir"], "analysis": ["weights_dir", "risk_dir"], "tls": ["certificate", "key", "trusted"]}


def load_settings(path: Path) -> Settings:
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}. `ldct-node init` writes one.") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8. Save it again with that encoding.") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and use / in paths."
        ) from error
    for section, keys in _PATHS.items():
        for key in keys:
            if isinstance(values.get(section), dict) and isinstance(values[section].get(key), str):
                values[section][key] = path.absolute().parent / os.path.expanduser(values[section][key])
    problems = [_unknown((key,)) for key in values if key not in Settings.model_fields]
    try:
        if not problems:
            return Settings(**values)
    except ValidationError as error:
        problems = [_explain(problem) for problem in error.errors()]
    except SettingsError as error:
        problems = [f"{error}: give a list as JSON"]
    raise UserError("\n  ".join([f"{path} has mistakes:", *problems]))


def section_of(name: str) -> type[Section]:
    annotation = Settings.model_fields[name].annotation
    section: type[Section] = (get_args(annotation) or (annotation,))[0]
    return section


def _key(place: tuple[int | str, ...]) -> str:
    place = tuple(part for part in place if part != "[key]")
    return "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")


def _unknown(place: tuple[int | str, ...]) -> str:
    name = str(place[-1]).lower()
    known = Settings.model_fields if len(place) == 1 else section_of(str(place[0])).model_fields
    homes = [f"[{section}]" for section in Settings.model_fields if name in section_of(section).model_fields]
    if homes and name not in known:
        return f"{_key(place)}: unknown key here. It belongs under {' or '.join(homes)}."
    return f"{_key(place)}: unknown key. Did you mean {difflib.get_close_matches(name, known, 1, 0)[0]}?"


def _explain(problem: ErrorDetails) -> str:
    place = problem["loc"]
    if problem["type"] == "extra_forbidden":
        return _unknown(place)
    cause = {
        "missing": "is required",
        "tuple_type": f"must be a list: write {f'[[{place[0]}]]' if len(place) == 1 else 'it in square brackets'}",
    }.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{_key(place)}: {cause}" if place else cause
