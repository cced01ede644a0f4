"""What an admin should know of the node itself, before it costs an exam."""

from dicom_node.logs import log
from dicom_node.network import ANY
from dicom_node.settings import Node, Settings, stray_variables
from dicom_node.site import Site
from storage.programme import alerts


def disk(node: Node, free_bytes: int) -> str | None:
    if (free_mb := free_bytes >> 20) >= node.low_free_mb:
        return None
    cure = "Free some space in node.data_dir, or shorten [retention]."
    if free_mb < node.min_free_mb:
        return f"The disk is full: {free_mb:,} MB are free, under node.min_free_mb, so images are refused. {cure}"
    return (
        f"Disk space is low: {free_mb:,} MB are free, and images will be refused under {node.min_free_mb:,} MB. {cure}"
    )


def webhook(site: Site) -> str | None:
    waiting, why = alerts.stuck(site.database) if site.settings.programme.webhook else (0, None)
    return f"{waiting} alert(s) wait for the webhook. {why}" if waiting else None


def configuration(settings: Settings) -> list[str]:
    """What loads, but may not be what was meant."""
    found = [
        f"{name} in the environment is ignored. A setting is named as in LDCT_NODE__PORT, with two underscores."
        for name in stray_variables()
    ]
    return found + [
        f'The sender {sender.ae_title} has no address, so only this machine may use it. Give its address, or "{ANY}".'
        for sender in settings.senders
        if sender.address is None and settings.addresses_of(sender.ae_title) == ["localhost"]
    ]


class DiskWatch:
    """Tells the log and the audit trail each time that the disk gets lower, and when it has room again."""

    def __init__(self, site: Site) -> None:
        self.site, self.told = site, 0

    def look(self) -> None:
        node, free_bytes = self.site.settings.node, self.site.spool.free_bytes()
        stage = sum(free_bytes >> 20 < limit for limit in (node.low_free_mb, node.min_free_mb))
        if stage > self.told or (self.told and not stage):
            self.told = stage
            if what := disk(node, free_bytes):
                log.warning(what)
            self.site.database.note(None, what or "The disk has room again.")
