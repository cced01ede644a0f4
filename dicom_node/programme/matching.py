"""Whose row of a spreadsheet it is. A spreadsheet takes an ID for a number, and so may have changed it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import date

from dicom_node.errors import UserError
from storage.patients import PatientId
from storage.programme.standings import AnyRow

_EXACT_DIGITS = 15  # a spreadsheet turns any further digit into 0


class Register:
    """The IDs that the node knows."""

    def __init__(self, aliases: Iterable[AnyRow]) -> None:
        self._alike: dict[str, list[AnyRow]] = defaultdict(list)
        self._births: dict[int, set[date]] = defaultdict(set)
        for alias in aliases:
            self._alike[_as_number(alias.patient_id)].append(alias)
            if alias.birth_date:
                self._births[alias.patient].add(alias.birth_date)

    def find(self, cell: str, issuer: str, birth: date | None) -> tuple[int, PatientId]:
        """The patient, and the alias that the row names. Raises UserError unless only one patient can be meant."""
        written = _unwrapped(cell)
        aliases = self._candidates(written)
        if issuer:
            aliases = [one for one in aliases if one.issuer.casefold() == issuer.casefold()] or [
                one for one in aliases if not any(other.issuer for other in aliases)
            ]
        if not aliases:
            raise UserError(f"The node knows no patient with this ID{' and issuer' if issuer else ''}.")
        if birth:
            aliases = [one for one in aliases if birth in (self._births[one.patient] or {birth})]
            if not aliases:
                raise UserError("The birth date is not that of the patient with this ID.")
        if len({one.patient for one in aliases}) > 1:
            if len({one.patient_id for one in aliases}) == 1:
                raise UserError(
                    "This ID is known under several issuers. Add a column for the issuer or the birth date."
                )
            raise UserError(
                "This ID may have lost leading zeros, or changed case, and several patients have such an ID."
                " Add a column for the birth date, or type the row in on the patient's page."
            )
        alias = min(aliases, key=lambda one: (one.patient_id != written, not one.issuer))
        return alias.patient, PatientId(alias.patient_id, alias.issuer)

    def _candidates(self, written: str) -> list[AnyRow]:
        if not written:
            raise UserError("The patient ID is empty.")
        if re.fullmatch(r"\d([.,]\d+)?[eE][+-]\d+", written) or (
            re.fullmatch(rf"[1-9]\d{{{_EXACT_DIGITS - 1}}}0+", written) and self._has_others_like(written)
        ):
            raise UserError(
                "The spreadsheet has rounded this ID as a number. Format the column as text, and fill it again."
            )
        alike = self._alike.get(_as_number(written), [])
        if not alike and (whole := re.fullmatch(r"(\d+)[.,]00?", written)):
            return self._candidates(whole[1])
        if written.isdecimal():  # one that starts with a zero has lost none
            return [one for one in alike if one.patient_id == written or not written.startswith("0")]
        return [one for one in alike if one.patient_id == written] or alike

    def _has_others_like(self, written: str) -> bool:
        start = written[: _EXACT_DIGITS - 1]
        return any(known.startswith(start) and known != written for known in self._alike)


def _as_number(patient_id: str) -> str:
    return patient_id.lstrip("0") if patient_id.isdecimal() else patient_id.casefold()


def _unwrapped(cell: str) -> str:
    """Without the marks by which people keep an ID as text."""
    marked = re.fullmatch(r'="(.*)"|\'(.*)', cell)
    return (marked[1] or marked[2] or "").strip() if marked else cell
