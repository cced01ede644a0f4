"""How many things need the attention of whoever is asking. Every page shows it."""

from dataclasses import dataclass

from dicom_node.admin import notices
from dicom_node.console.guard import may
from dicom_node.site import Site
from storage import attention, senders


@dataclass(frozen=True)
class Attention:
    exams: int
    senders: int  # that were rejected
    disk: str | None
    webhook: str | None

    @property
    def count(self) -> int:
        return self.exams + self.senders + bool(self.disk) + bool(self.webhook)


def needing_attention(site: Site) -> Attention:
    return Attention(
        attention.count(site.database),
        senders.count(site.database) if may("system.page") else 0,
        notices.disk(site.settings.node, site.spool.free_bytes()),
        notices.webhook(site),
    )
