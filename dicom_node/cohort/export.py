"""Export the signed exams and the outcomes, without identifiers, as a data folder and a cohort for `train`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import Path
from zipfile import BadZipFile

from tqdm import tqdm

from dicom_node.cohort.anonymous import write_series
from dicom_node.cohort.table import SPLITS
from dicom_node.errors import UserError
from dicom_node.priors.choice import days_off_a_year
from dicom_node.programme.course import months_after
from dicom_node.programme.standings import catch_up
from dicom_node.site import Site
from dicom_node.spreadsheets import csv_lines
from dicom_node.workflow.cache import ImageCache
from dicom_node.workflow.filing import exam_at_hand
from inference.findings import BENIGN, Finding, Findings, Patient
from storage import studies
from storage.programme import pseudonyms
from storage.programme.pseudonyms import Participant
from storage.spool import digest
from storage.tables.programme import EntryKind, Standing
from storage.tables.states import SET_APART

_DAY_ZERO = date(2000, 1, 1)  # stands for the day of each patient's first exam
_PLACE = ("scan", "x", "y", "z", "diameter_mm")
_TABLES = {
    "labels/nodules.csv": (*_PLACE, "attenuation", "lung_rads", "added"),
    "labels/tumours.csv": _PLACE,
    "labels/ignore.csv": _PLACE,
    "labels/rejected.csv": _PLACE,
    "outcomes.csv": ("patient", "day", "kind", "value", "pack_years"),
    "cohort.csv": ("patient", "exam", "prior", "label", "split"),
    "scans.csv": ("name", "split", "labelled", "patient", "day", "lung_rads"),  # last: it marks a whole export
}
_OUTCOMES = (EntryKind.SMOKING, EntryKind.FAMILY_HISTORY, EntryKind.WORK_UP, EntryKind.BIOPSY, EntryKind.DIAGNOSIS)
_MERGED = "Its patient was merged from patients whom earlier exports put in different splits."


@dataclass
class Export:
    """The rows of each table, and why each exam is left out that is."""

    tables: dict[str, list[Sequence[object]]] = field(default_factory=lambda: defaultdict(list))
    left_out: dict[int, str] = field(default_factory=dict)


def export(site: Site, folder: Path) -> Export:
    """Safe while the node runs. Raises UserError unless the folder is new or empty."""
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty.")
    catch_up(site)
    participants, made = pseudonyms.participants(site.database, _assign_splits), Export()
    if not participants:
        raise UserError("No exam is signed yet, so there is nothing to export.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    (folder / "labels").mkdir()
    for participant in tqdm(sorted(participants, key=lambda one: one.name), "patients", disable=None):
        if len(participant.splits) > 1:
            made.left_out |= {one.study_id: _MERGED for one in participant.standings if one.is_signed}
        else:
            _export_patient(site, participant, folder, made)
    for name, columns in _TABLES.items():
        (folder / name).write_text(csv_lines([columns, *made.tables[name]]), "utf-8", newline="")
    return made


def _assign_splits(participants: Sequence[Participant]) -> None:
    """Each goes to the split that is furthest below its share, among those with cancer or those without."""
    for has_cancer in (True, False):
        alike = [one for one in participants if any(exam.cancer for exam in one.standings) == has_cancer]
        counts = Counter(split for one in alike for split in one.splits)
        for participant in (one for one in alike if not one.splits):
            due = {name: SPLITS.count(name) * (counts.total() + 1) - len(SPLITS) * counts[name] for name in SPLITS}
            participant.splits = {max(due, key=due.__getitem__)}
            counts.update(participant.splits)


def _export_patient(site: Site, participant: Participant, folder: Path, made: Export) -> None:
    patient, (split,), first_day = participant.name, participant.splits, participant.standings[0].day
    earlier: dict[date, str] = {}
    for standing in (one for one in participant.standings if one.is_signed):
        days = (standing.day - first_day).days
        try:
            name, findings = _write_scan(site, standing.study_id, folder / "scans", patient, days)
        except UserError as error:
            made.left_out[standing.study_id] = str(error)
            continue
        made.tables["scans.csv"].append((name, split, "yes", patient, days, findings.lung_rads))
        for table, row in _labels(name, findings):
            made.tables[table].append(row)
        if (label := _label(standing, participant)) is not None and not findings.limitations:
            compared = (day for day in findings.prior_dates if day in earlier)
            prior = min(compared, key=lambda day: days_off_a_year(day, standing.day), default=None)
            made.tables["cohort.csv"].append((patient, f"scans/{name}", prior and earlier[prior], int(label), split))
        earlier[standing.day] = f"scans/{name}"
    made.tables["outcomes.csv"] += [
        (patient, (entry.day - first_day).days, entry.kind, entry.value, entry.pack_years)
        for entry in participant.entries
        if earlier and entry.kind in _OUTCOMES
    ]


def _write_scan(site: Site, exam: int, scans: Path, patient: str, days: int) -> tuple[str, Findings]:
    """Its name changes with each signature, since `train` caches a scan's labels by its name."""
    study = studies.get(site.database, exam)
    if study is None or study.signed is None or study.state in SET_APART:
        raise UserError("It has just been withdrawn, dismissed or deleted.")
    if (revision := study.result) is None:
        raise UserError("It was signed under other UIDs. Sign its amendment.")
    try:
        images = exam_at_hand(site, ImageCache(site), study, revision.fingerprint)
    except BadZipFile, OSError:
        images = None
    if images is None:
        raise UserError("The images that were signed for cannot be read, and nor can a kept copy of them.")
    findings = Findings.model_validate_json(revision.findings)
    name = f"{patient}+{digest(patient, str(exam), repr(revision.created_at))[:8]}"
    person = findings.circumstances.patient if findings.circumstances else Patient()
    day = _DAY_ZERO + timedelta(min(days, (date.max - _DAY_ZERO).days))
    write_series(images.chest.volume, scans / name, patient, day, person)
    return name, findings


def _labels(name: str, findings: Findings) -> Iterator[tuple[str, Sequence[object]]]:
    """In a labelled scan, all that is neither a nodule nor ignored is a negative. So are the rejected findings."""

    def place(finding: Finding) -> Sequence[object]:
        return name, *finding.center_mm, finding.mean_diameter_mm

    for one in findings.nodules:
        yield "labels/nodules.csv", (*place(one), one.attenuation, one.lung_rads, "yes" if one.added else "no")
    yield from (("labels/ignore.csv", place(one)) for one in findings.doubtful)
    yield from (("labels/rejected.csv", place(one)) for one in findings.rejected)


def _label(screen: Standing, participant: Participant) -> bool | None:
    """Cancer within 12 months. It is unknown until those have passed, and for a positive screen never followed up."""
    if screen.is_baseline is None:
        return None
    if screen.cancer:
        return True
    if months_after(screen.day, 12) > date.today():
        return None
    since = (entry for entry in participant.entries if entry.day >= screen.day)
    is_settled = any(one.kind == EntryKind.DIAGNOSIS or one.value == "benign" for one in since)
    was_seen_again = participant.standings[-1].day > screen.day
    return False if screen.category in BENIGN or is_settled or was_seen_again else None
