"""Read a cohort's CSV, as a spreadsheet saves it."""

import re
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

import numpy as np

from dicom_node.errors import UserError
from dicom_node.spreadsheets import read_sheet
from inference.volume import Array

_REQUIRED = ("patient", "exam", "label")
_NAMES = {
    "patientid": "patient",
    "examfolder": "exam",
    "priorfolder": "prior",
    "box": "boxes",
    "samplingweight": "weight",
}
_KNOWN = {*_REQUIRED, "prior", "weight", "boxes", "split"}
_LABELS = {"1": True, "yes": True, "true": True, "0": False, "no": False, "false": False}
SPLITS = ("train",) * 14 + ("validation",) * 3 + ("test",) * 3


@dataclass(frozen=True)
class Row:
    line: int
    patient: str
    exam: Path
    prior: Path | None
    label: bool
    weight: float
    boxes: tuple[Array, ...]  # each two opposite corners, in patient coordinates
    split: str


def read_cohort(path: Path) -> list[Row]:
    sheet, rows = read_sheet(path.read_bytes(), str(path), _name, _KNOWN, _REQUIRED), []
    for line in sheet.lines:
        try:
            if line.fault:
                raise ValueError(line.fault)
            rows.append(_row(line.number, line.cells, path.parent, sheet.delimiter))
        except ValueError as error:
            raise UserError(f"{path}, line {line.number}: {error}.") from error
    first: dict[object, Row] = {}
    for row in rows:
        if (other := first.setdefault(row.patient, row)).split != row.split:
            raise UserError(f"{path}: lines {other.line} and {row.line} put one patient in two splits.")
        if (other := first.setdefault(row.exam, row)) is not row:
            raise UserError(
                f"{path}: lines {other.line} and {row.line} name the same exam. Use `weight` to count it twice."
            )
    return rows


def _name(cell: str) -> str:
    plain = re.sub(r"[^a-z]", "", cell.lower())
    return _NAMES.get(plain, plain)


def _row(line: int, cells: dict[str, str], base: Path, delimiter: str) -> Row:
    def folder(name: str) -> Path:
        if not cells.get(name) or not (path := base / cells[name].replace("\\", "/")).is_dir():
            raise ValueError(f"{name} is not a folder; a relative path starts at the CSV's own folder")
        return path.resolve()

    patient = cells.get("patient", "").casefold().lstrip("0") or cells.get("patient")  # spreadsheets drop zeros
    if not patient:
        raise ValueError("patient is empty")
    label = _LABELS.get(re.sub(r"[.,]0+$", "", cells.get("label", "").lower()))
    if label is None:
        raise ValueError(f"label is {cells.get('label', '')!r}; write 1 or 0")
    split = cells.get("split", "").lower() or SPLITS[crc32(patient.encode()) % len(SPLITS)]
    if split not in SPLITS:
        raise ValueError(f"split is {split!r}; write train, validation or test")
    marks = "," if delimiter == "," else ",."  # a file with another separator may be from where 1.200 is 1200
    if re.fullmatch(rf"[1-9]\d{{0,2}}[{marks}]\d{{3}}", cells.get("weight", "")):
        raise ValueError(f"weight is {cells['weight']!r}, which may have decimals or thousands; write 1.2 or 1200")
    weight = _number(cells.get("weight") or "1", "weight")
    if weight <= 0:
        raise ValueError("weight must be above 0")
    corners = [_number(word, "boxes") for word in cells.get("boxes", "").split()]
    if len(corners) % 6:
        raise ValueError("each box is six numbers with spaces between: x y z of one corner, then of the opposite one")
    prior = folder("prior") if cells.get("prior") else None
    return Row(line, patient, folder("exam"), prior, label, weight, tuple(np.reshape(corners, (-1, 2, 3))), split)


def _number(word: str, column: str) -> float:
    plain = word.replace(",", ".").replace("−", "-")
    if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", plain):
        raise ValueError(f"{column} holds {word!r}, which is not a number")
    return float(plain)
