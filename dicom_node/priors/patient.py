"""The patient whose priors are sought, under each of their IDs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

from dicom_node.assemble.identity import Identity
from storage import patients, registry
from storage.database import Database
from storage.patients import PatientId
from storage.tables.exams import Study


@dataclass(frozen=True)
class KnownPatient:
    identities: tuple[Identity, ...]  # the exam's own comes first

    @classmethod
    def of(cls, database: Database, study: Study) -> Self:
        aliases = patients.aliases_of(database, PatientId(study.patient_id, study.issuer))
        return cls.corrected(database, aliases, study.birth_date, study.sex)

    @classmethod
    def corrected(cls, database: Database, aliases: Sequence[PatientId], birth: date | None, sex: str | None) -> Self:
        """Also with the birth date or sex that an update has corrected. The anatomy must still match."""
        versions = registry.births_and_sexes(database, aliases, (birth, sex))
        return cls(tuple(one for version in versions for one in cls.named(aliases, *version).identities))

    @classmethod
    def named(cls, aliases: Iterable[PatientId], birth: date | None, sex: str | None) -> Self:
        return cls(tuple(Identity(*alias, birth, Identity.sex_of(sex or "")) for alias in aliases))

    @property
    def aliases(self) -> list[PatientId]:
        return list(dict.fromkeys(PatientId(identity.patient_id, identity.issuer) for identity in self.identities))

    def may_be(self, earlier: Identity, own_issuer: str) -> bool:
        return not all(identity.is_other_record(earlier, own_issuer) for identity in self.identities)

    def doubt(self, earlier: Identity, own_issuer: str) -> str | None:
        """Why an earlier exam cannot be taken for this patient's, under any of their IDs."""
        fitting = [identity for identity in self.identities if not identity.is_other_record(earlier, own_issuer)]
        doubts = [identity.doubt(earlier, own_issuer) for identity in fitting or self.identities]
        return doubts[0] if all(doubts) else None
