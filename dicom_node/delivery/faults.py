"""How a destination says no. Any other PeerError leaves it open whether it has what was sent."""

from dicom_node.errors import PeerError


class TurnedAway(PeerError):
    """It answered, and has not taken it. That may pass, so it is tried for a week."""


class Refused(TurnedAway):
    """It finds fault with what was sent, and is soon believed."""
