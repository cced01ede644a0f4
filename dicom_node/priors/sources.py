"""Where priors come from. The node's own history is the first source, and each archive is another."""

from dataclasses import dataclass
from typing import Protocol

from dicom_node.assemble.identity import Identity
from dicom_node.errors import PeerError
from dicom_node.priors.search import Search
from dicom_node.site import Site
from storage import history
from storage.tables.exams import OWN_RANK, Retrieval
from storage.tables.states import RetrievalState


class PriorSource(Protocol):
    @property
    def name(self) -> str: ...

    def find(self, search: Search, seconds: float) -> list[Retrieval]:
        """Raises PeerError if there is no answer within `seconds`."""

    def retrieve(self, series: Retrieval) -> None:
        """Brings the whole series into the spool's `priors`, or raises PeerError."""


@dataclass(frozen=True)
class OwnHistory:
    site: Site
    name: str = ""

    def find(self, search: Search, seconds: float) -> list[Retrieval]:
        own_issuer = self.site.settings.own_issuer
        return [
            Retrieval(
                archive=self.name,
                own_issuer=own_issuer,
                study_uid=exam.study_uid,
                series_uid=exam.series_uid,
                day=exam.day,
                rank=OWN_RANK if exam.is_at_hand else 0,
                state=RetrievalState.FETCHED if exam.is_at_hand else RetrievalState.FOUND,
            )
            for exam in history.own_exams(self.site.database, self.site.spool, search.patient.aliases)
            if exam.day < search.before
            and exam.study_uid != search.study_uid
            and search.patient.may_be(Identity(*exam.who, birth=None, sex=None), own_issuer)
        ]

    def retrieve(self, series: Retrieval) -> None:
        raise PeerError("The node reported an earlier exam, but its images are gone and no archive offers it.")
