"""The peers that speak DIMSE."""

from typing import Literal

from pydantic import Field

from dicom_node.settings.values import DEFAULT_KINDS, Address, AETitle, Kind, Port, Section


class Sender(Section):
    """A system that may send images. Archives and destinations may too."""

    ae_title: AETitle
    """Its AE title."""
    address: Address | None = None
    """The IP address, network or host name that it must connect from, or `any`. Without it, only this machine."""


class Peer(Sender):
    address: Address | None = None
    """The IP address, network or host name that it must connect from, or `any`. Without it, its `host`."""
    host: str = Field(min_length=1)
    """Its host name or IP address."""
    port: Port
    """Its DICOM port."""
    tls: bool = False
    """Connect to it with TLS, using the `[tls]` section."""

    @property
    def name(self) -> str:
        return self.ae_title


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
    rejection_notes: bool = False
    """Take superseded and withdrawn results back with a rejection note (IOCM), and check that they are gone."""


class Pacs(Archive, Destination):
    """A sender, an archive and a destination in one."""
