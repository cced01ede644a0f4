"""What an incoming message says: of a patient, of a merge, or of an order."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

from pydicom import Dataset

from dicom_node.assemble.descriptions import names_chest, words
from dicom_node.assemble.identity import Identity, is_uid
from dicom_node.assemble.purpose import context_of
from dicom_node.hl7.reading import Segment, Unusable
from storage.admissions import Death
from storage.orders import Placed
from storage.patients import PatientId
from storage.registry import Person

_LONGEST = 64  # as in DICOM
_RECORD_NUMBERS = ("MR", "PI")
_SCREEN = re.compile(r"\b(79086-5|71271|g0297|ldct|lcs)\b|lung.?rads|lung health check")
_CT_OR_SCREEN = re.compile(r"\b(ct|tdm|tc|tac)|ct\b|computed|screen|low.?dose|d[eé]pistage|fr(ü|ue)herkennung|cribado")
_OTHER_MODALITY = re.compile(r"\b(xr|cr|dx|cxr|x.?ray|radiograph|mri?|us|ultrasound|nm|pt|mg|mammo\w*)\b")


@dataclass(frozen=True)
class OrderEvent:
    placed: Placed
    is_cancelled: bool
    procedure: str  # its codes and names
    modality: str


def groups(segments: Sequence[Segment], leader: str) -> Iterator[dict[str, Segment]]:
    """Each segment of that name, with the first of each kind that follows it."""
    starts = [at for at, segment in enumerate(segments) if segment.name == leader]
    if not starts:
        raise Unusable(f"The message has no {leader} segment.")
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        yield {segment.name: segment for segment in reversed(segments[start:end])}


def patient_id(segment: Segment, field: int, is_ours: Callable[[str], bool]) -> PatientId:
    """From a list, the ID that images carry. `is_ours` is asked of issuers. Raises Unusable if that is unclear."""
    place, listed = f"{segment.name}-{field}", {}
    for repeat in segment.repeats(field):
        if value := segment.get(field, repeat=repeat):
            issuer = segment.get(field, 4, repeat=repeat) or segment.get(field, 4, repeat=repeat, part=2)
            listed[PatientId(value, issuer)] = segment.get(field, 5, repeat=repeat)
    if not listed:
        raise Unusable(f"{place} holds no patient ID.")
    if len(listed) > 1:
        listed = {who: kind for who, kind in listed.items() if is_ours(who.issuer)} or listed
    chosen = [who for who, kind in listed.items() if len(listed) == 1 or kind in _RECORD_NUMBERS]
    if len(chosen) != 1:
        raise Unusable(
            f"{place} lists several IDs, and none is plainly the images'. Set hl7.issuer in the node's file."
        )
    if any(len(part) > _LONGEST or set(part) & set("*?\\") for part in chosen[0]):
        raise Unusable(f"An ID in {place} has over {_LONGEST} characters, or a *, ? or backslash.")
    return chosen[0]


def person(pid: Segment, is_ours: Callable[[str], bool]) -> Person:
    legal = next((repeat for repeat in pid.repeats(5) if pid.get(5, 7, repeat=repeat) == "L"), 1)
    parts = (re.sub(r"[\^=\\]", " ", pid.get(5, component, repeat=legal)) for component in (1, 2, 3, 5, 4))
    header = Dataset()
    header.PatientBirthDate = pid.day(7)
    return Person(
        *patient_id(pid, 3, is_ours),
        patient_name="^".join(parts).rstrip("^")[:_LONGEST],
        birth_date=Identity.of(header).birth,
        sex=Identity.sex_of(pid.get(8)),
    )


def death(pid: Segment) -> Death | None:
    """By PID-30, or else by a date in PID-29."""
    day, answer = pid.day(29), pid.get(30).upper()
    if answer not in ("Y", "N") and (answer or day is None):
        return None
    return Death(answer != "N", min(day or date.max, date.today()))


def order(group: dict[str, Segment]) -> OrderEvent | None:
    """None for a message about an order that neither places, changes nor ends it."""

    def first(*places: tuple[str, int] | tuple[str, int, int]) -> str:
        return next(filter(None, (group[name].get(*at) for name, *at in places if name in group)), "")

    control = group["ORC"].get(1)
    is_cancelled = control in ("CA", "DC", "OC", "OD", "CR", "DR") or group["ORC"].get(5) in ("CA", "DC")
    if not is_cancelled and control not in ("NW", "XO", "XX", "SN"):
        return None
    accession, study_uid = first(("IPC", 1), ("OBR", 18)), first(("IPC", 3), ("ZDS", 1))
    number = first(("ORC", 2), ("OBR", 2), ("ORC", 3), ("OBR", 3)) or accession or study_uid
    if not 0 < max(len(number), len(accession)) <= _LONGEST:
        raise Unusable(f"The order needs a number in ORC-2, ORC-3, OBR-18 or IPC-1, of at most {_LONGEST} characters.")
    times = (("TQ1", 7, 1), ("ORC", 7, 4), ("OBR", 27, 4), ("OBR", 36, 1))
    day = next(filter(None, (group[name].day(*at) for name, *at in times if name in group)), date.today())
    named = (first(("OBR", field, component)) for field in (4, 44) for component in (1, 2, 4, 5))
    return OrderEvent(
        Placed(number, accession, study_uid if is_uid(study_uid) else "", day),
        is_cancelled,
        procedure=" ".join(filter(None, named))[:1000],
        modality=first(("IPC", 5), ("OBR", 24)),
    )


def is_for_a_screen(event: OrderEvent, pattern: str | None) -> bool:
    """By the site's pattern, or else if it is a chest CT that the node would read as a screen."""
    if pattern:
        return re.search(pattern, event.procedure, re.IGNORECASE) is not None
    header = Dataset()
    header.ReasonForStudy = event.procedure.replace("\\", " ")
    described = words(header, "ReasonForStudy")
    with_modality = f"{described} {event.modality.lower()}"
    is_chest_ct = (
        names_chest(described) and _CT_OR_SCREEN.search(with_modality) and not _OTHER_MODALITY.search(with_modality)
    )
    return bool(_SCREEN.search(described) or is_chest_ct) and context_of(header)[0] == "screening"
