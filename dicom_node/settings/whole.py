"""All the sections together."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self, get_origin

from pydantic import model_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, PydanticBaseSettingsSource, SettingsConfigDict

from dicom_node.settings.dimse import Archive, Destination, Pacs, Peer, Sender
from dicom_node.settings.hl7 import Hl7, Hl7Destination
from dicom_node.settings.sections import (
    Analysis,
    Cluster,
    Console,
    Node,
    Oidc,
    Priors,
    Programme,
    Retention,
    Review,
    Tls,
)
from dicom_node.settings.web import Dicomweb, Fhir, FhirDestination, WebArchive, WebDestination

AnyDestination = Destination | WebDestination | Hl7Destination | FhirDestination


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="LDCT_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True)

    node: Node
    pacs: Pacs | None = None
    senders: tuple[Sender, ...] = ()
    archives: tuple[Archive, ...] = ()
    destinations: tuple[Destination, ...] = ()
    hl7: Hl7 = Hl7()
    fhir: Fhir = Fhir()
    dicomweb: Dicomweb = Dicomweb()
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
        env_settings: EnvSettingsSource,
        **__: Any,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        stray = {name.lower() for name in stray_variables()}
        env_settings.env_vars = {name: value for name, value in env_settings.env_vars.items() if name not in stray}
        return env_settings, init_settings

    @property
    def all_archives(self) -> dict[str, Archive | WebArchive]:
        return {peer.name: peer for peer in (self.pacs, *self.archives, *self.dicomweb.archives) if peer}

    @property
    def all_destinations(self) -> dict[str, Destination | WebDestination]:
        """Those that take DICOM objects."""
        return {peer.name: peer for peer in (self.pacs, *self.destinations, *self.dicomweb.destinations) if peer}

    @property
    def every_destination(self) -> dict[str, AnyDestination]:
        """With those that take a report as a message."""
        return {**self.all_destinations, **{peer.name: peer for peer in self._message_destinations}}

    @property
    def _message_destinations(self) -> tuple[Hl7Destination | FhirDestination, ...]:
        return *self.hl7.destinations, *self.fhir.destinations

    @property
    def recipients(self) -> list[str]:
        """The destinations that a new result goes to."""
        return [] if self.node.shadow else list(self.every_destination)

    @property
    def all_peers(self) -> list[Peer]:
        """Those that speak DIMSE."""
        return [peer for peer in (self.pacs, *self.archives, *self.destinations) if peer]

    def addresses_of(self, ae_title: str) -> list[str]:
        """Where that title may connect from. Empty if it may not at all."""
        named = [peer for peer in (*self.senders, *self.all_peers) if peer.ae_title == ae_title]
        tied = [peer.address or (peer.host if isinstance(peer, Peer) else None) for peer in named]
        return list(dict.fromkeys(filter(None, tied))) or (["localhost"] if named else [])

    @property
    def own_issuer(self) -> str:
        """Whose patient IDs they are, where images name no issuer. Empty if the site has not said."""
        return self.hl7.issuer or next((archive.issuer for archive in self.all_archives.values()), "")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.all_peers and not self.senders:
            raise ValueError("nobody may send images: add [pacs] or [[senders]]")
        web = self.dicomweb
        receivers: Sequence[AnyDestination] = (*self.destinations, *web.destinations, *self._message_destinations)
        archives: Sequence[Archive | WebArchive] = (*self.archives, *web.archives)
        for kind, names in (
            ("archives", [peer.name for peer in archives]),
            ("destinations", [peer.name for peer in receivers]),
        ):
            names += [self.pacs.name] if self.pacs else []
            if twice := next((name for name in names if names.count(name) > 1), None):
                raise ValueError(f"{kind}: the AE title or name {twice} is given twice, counting [pacs]")
        others = (self.hl7, *self._message_destinations, *web.archives, *web.destinations)
        if self.tls is None and any(peer.tls for peer in (*self.all_peers, *others)):
            raise ValueError("a peer has tls = true, but there is no [tls] section")
        if self.cluster.broker_url and not self.node.database_url:
            raise ValueError("cluster.broker_url needs node.database_url, since machines cannot share SQLite")
        return self


def stray_variables() -> list[str]:
    """Those that have a section's name, such as LDCT_NODE, but do not hold that section. They are someone else's."""
    sections = {f"LDCT_{name.upper()}": field for name, field in Settings.model_fields.items()}
    return [
        name
        for name, value in os.environ.items()
        if value and (field := sections.get(name.upper())) and not _holds_section(value, field.annotation)
    ]


def _holds_section(value: str, annotation: object) -> bool:
    """What starts like a list is meant for one, so a mistake in it is reported."""
    if get_origin(annotation) is tuple:
        return value.lstrip().startswith(("[", "{"))
    with suppress(ValueError):
        return isinstance(json.loads(value), dict)
    return False
