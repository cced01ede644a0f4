"""Who may open an association."""

from enum import Enum

from dicom_node.network import is_from
from dicom_node.settings import Settings


class Fault(Enum):
    """Each value completes "Rejected ...:"."""

    CALLED_TITLE = "it called another AE title than this node's"
    CALLING_TITLE = "that title is not in the configuration"
    ADDRESS = "that title is tied to another address"


def faults(settings: Settings, calling: str, called: str, address: str) -> list[Fault]:
    """Empty for a caller that is admitted."""
    found = [] if called == settings.node.ae_title else [Fault.CALLED_TITLE]
    if not (allowed := settings.addresses_of(calling)):
        found.append(Fault.CALLING_TITLE)
    elif not any(is_from(one, address) for one in allowed):
        found.append(Fault.ADDRESS)
    return found
