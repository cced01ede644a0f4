"""The peers that speak HTTP: FHIR servers and DICOMweb archives."""

from pathlib import Path
from typing import Annotated, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from dicom_node.settings.values import DEFAULT_KINDS, Kind, Label, Section, WebAddress, is_private


def _base_url(value: str) -> str:
    parts = urlsplit(value.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("give an address that starts with https:// or http://")
    if parts.username or parts.query or parts.fragment:
        raise ValueError("give the base address alone, with no user, password or query")
    return parts.geturl().rstrip("/")


Uri = Annotated[str, Field(pattern=r"^[a-z]+:\S+$")]


class WebPeer(Section):
    protocol: ClassVar[str]

    url: Annotated[str, AfterValidator(_base_url)]
    """Its base address. Credentials need `https://`."""
    label: Label | None = None
    """Its name in the console and the queue. Without it, its address. Give one if that may change."""
    trusted: Path | None = None
    """Its certificate, or its authority's, in PEM. Without it, the public authorities."""
    tls: bool = False
    """Show it this node's certificate, and trust those of the `[tls]` section."""
    token: SecretStr | None = None
    """A bearer token."""
    token_file: Path | None = None
    """Or a file that holds one. It is read for each request, so another program may renew it."""
    token_url: WebAddress | None = None
    """Or the OAuth token endpoint, for the client credentials grant."""
    client_id: str | None = None
    """This node's name there. Without `token_url`, the user name for HTTP Basic."""
    client_secret: SecretStr | None = None
    """Its secret, or that user's password."""
    scope: str | None = None
    """The OAuth scopes to ask for, with spaces between them."""

    @property
    def name(self) -> str:
        return self.label or f"{self.protocol} {self.url.partition('://')[2]}"

    @model_validator(mode="after")
    def _check(self) -> Self:
        ways = sum(map(bool, (self.token, self.token_file, self.client_id)))
        if ways > 1:
            raise ValueError("give only one of token, token_file and client_id")
        if bool(self.client_id) != bool(self.client_secret) or (self.token_url and not self.client_id):
            raise ValueError("client_id and client_secret go together, and token_url needs both")
        if (ways and not is_private(self.url)) or ((self.tls or self.trusted) and not self.url.startswith("https")):
            raise ValueError("credentials and certificates need a url that starts with https://")
        return self


class FhirDestination(WebPeer):
    """A FHIR R4 server that receives each result as a DiagnosticReport with its Observations."""

    protocol = "FHIR"

    patient_system: Uri | None = None
    """The identifier system of the site's own patient IDs there. Without it, the node makes its own Patients."""
    issuer_systems: dict[str, Uri] | None = None
    """The same for each Issuer of Patient ID that images name."""


class WebArchive(WebPeer):
    """A DICOMweb archive to search for priors."""

    protocol = "DICOMweb"

    issuer: str = ""
    """The Issuer of Patient ID that the archive means when it gives none."""


class WebDestination(WebPeer):
    """A DICOMweb archive that receives results."""

    protocol = "DICOMweb"

    results: tuple[Kind, ...] = Field(default=DEFAULT_KINDS, min_length=1)
    """Any of `summary`, `sr`, `seg`, `gsps` and `pdf`."""
    rejection_notes: bool = False
    """Take superseded and withdrawn results back with a rejection note (IOCM), and check that they are gone."""


class Fhir(Section):
    destinations: tuple[FhirDestination, ...] = ()


class Dicomweb(Section):
    archives: tuple[WebArchive, ...] = ()
    destinations: tuple[WebDestination, ...] = ()
