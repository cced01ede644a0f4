"""The sections about the node itself."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, IPvAnyAddress, SecretStr

from dicom_node.settings.values import SHORTEST_PASSWORD, AETitle, Pattern, Port, Section, TagPatterns, WebAddress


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
    warn_free_mb: int | None = Field(default=None, ge=0)
    """With less than this, the node warns. Without it, twice `min_free_mb`, and at least 10,000 more than that."""
    max_associations: int = Field(default=64, ge=1)
    """Incoming associations at one time."""
    database_url: SecretStr | None = None
    """A PostgreSQL URL, such as `postgresql+psycopg://user:password@host/name`. Without it, SQLite."""

    @property
    def low_free_mb(self) -> int:
        if self.warn_free_mb is None:
            return self.min_free_mb + max(self.min_free_mb, 10_000)
        return max(self.warn_free_mb, self.min_free_mb)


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
    """What is deleted. Findings, the SR and a small copy of the lungs stay until a patient is purged."""

    image_days: float = Field(default=7, ge=0)
    """Images are deleted this long after they came, unless the exam, its signing or a delivery is still to come."""
    result_days: float = Field(default=90, ge=0)
    """A result's pictures, outlines and PDF are deleted this long after it was made, if it has been delivered."""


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
    proxy: IPvAnyAddress | None = None
    """The IP address of the TLS proxy, whose `X-Forwarded-For` and `X-Forwarded-Proto` are then believed."""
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
