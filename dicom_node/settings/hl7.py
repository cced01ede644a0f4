"""The `[hl7]` section: the listener, and the destinations."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from dicom_node.settings.values import Address, Label, Pattern, Port, Section

CHARSETS = {"UNICODE UTF-8": "utf-8", "ASCII": "ascii", "GB 18030-2000": "gb18030"} | {
    f"8859/{part}": f"iso8859-{part}" for part in (*range(1, 10), 15)
}


def _charset(value: str) -> str:
    if value.upper() not in CHARSETS:
        raise ValueError(f"give one of {', '.join(CHARSETS)}")
    return value.upper()


Charset = Annotated[str, AfterValidator(_charset)]


class Hl7Destination(Section):
    """A system that receives each result as an ORU^R01 over MLLP."""

    host: str = Field(min_length=1)
    """Its host name or IP address."""
    port: Port
    """Its MLLP port."""
    label: Label | None = None
    """Its name in the console and the queue. Without it, `HL7 host:port`. Give one if the address may change."""
    tls: bool = False
    """Connect to it with TLS, using the `[tls]` section."""
    application: str = ""
    """The receiving application, MSH-5."""
    facility: str = ""
    """The receiving facility, MSH-6."""
    preliminary_status: Literal["R", "P"] = "R"
    """OBR-25 of an unsigned result. Some systems file `P` as verified."""
    charset: Charset = "UNICODE UTF-8"
    """The character set, as MSH-18 names it."""
    timeout_seconds: float = Field(default=30, gt=0, le=100)
    """How long its ACK may take."""

    @property
    def name(self) -> str:
        return self.label or f"HL7 {self.host}:{self.port}"


class Hl7(Section):
    """HL7 v2: patient updates, merges and orders come in, and results go out."""

    port: Port | None = None
    """The MLLP port for incoming messages. Without it, nothing listens."""
    senders: tuple[Address, ...] = ()
    """The IP addresses, networks or host names that may connect to that port."""
    bind: str | None = None
    """The address to listen on. Without it, `node.bind`."""
    tls: bool = False
    """Require TLS on that port, using the `[tls]` section."""
    issuer: str = ""
    """The assigning authority (PID-3.4) of IDs whose images name no issuer. Without it, the first archive's."""
    facility: str = ""
    """The sending facility, MSH-4. The sending application is the node's AE title."""
    charsets: dict[Address, Charset] | None = None
    """For each sender that leaves MSH-18 empty, its character set. Without it, UTF-8, which includes ASCII."""
    screens: Pattern | None = None
    """An order is for a screen if its procedure's code or name matches. Without it, the node goes by their words."""
    destinations: tuple[Hl7Destination, ...] = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.port) != bool(self.senders):
            raise ValueError("to take messages in, give both port and senders")
        return self
