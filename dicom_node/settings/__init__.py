"""The configuration file. Each field's description is its documentation."""

from dicom_node.settings.dimse import Archive, Destination, Pacs, Peer, Sender
from dicom_node.settings.hl7 import CHARSETS, Hl7, Hl7Destination
from dicom_node.settings.loading import load_settings, subsections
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
from dicom_node.settings.values import DEFAULT_KINDS, SHORTEST_PASSWORD, Kind, Section, tag_of
from dicom_node.settings.web import FhirDestination, WebArchive, WebDestination, WebPeer
from dicom_node.settings.whole import AnyDestination, Settings, stray_variables

__all__ = [
    "CHARSETS",
    "DEFAULT_KINDS",
    "SHORTEST_PASSWORD",
    "Analysis",
    "AnyDestination",
    "Archive",
    "Cluster",
    "Console",
    "Destination",
    "FhirDestination",
    "Hl7",
    "Hl7Destination",
    "Kind",
    "Node",
    "Oidc",
    "Pacs",
    "Peer",
    "Priors",
    "Programme",
    "Retention",
    "Review",
    "Section",
    "Sender",
    "Settings",
    "Tls",
    "WebArchive",
    "WebDestination",
    "WebPeer",
    "load_settings",
    "stray_variables",
    "subsections",
    "tag_of",
]
