"""Write a volume as a new CT series. No header is copied, so none can carry an identifier along."""

from datetime import date
from pathlib import Path

import imagecodecs
from pydicom import uid
from pydicom.encaps import encapsulate

from dicom_node.demo.series import ct_series
from inference.findings import Patient
from inference.volume import Volume

_OLDEST_YEARS = 90  # a greater age is rare enough to tell who it is


def write_series(volume: Volume, folder: Path, pseudonym: str, day: date, patient: Patient) -> None:
    """In lossless JPEG-LS. `day` is made up; age and sex are kept, since the models are scored beside Brock."""
    folder.mkdir(parents=True)
    images = ct_series(
        volume,
        day,
        PatientName=pseudonym,
        PatientID=pseudonym,
        PatientBirthDate="",
        PatientSex=patient.sex or "",
        PatientAge="" if patient.age_years is None else f"{min(patient.age_years, _OLDEST_YEARS):03}Y",
        AccessionNumber="",
        PatientIdentityRemoved="YES",
        DeidentificationMethod="Written anew from the voxels",
        LongitudinalTemporalInformationModified="MODIFIED",
    )
    for at, image in enumerate(images):
        image.PixelData = encapsulate([bytes(imagecodecs.jpegls_encode(image.pixel_array))])
        image["PixelData"].VR, image["PixelData"].is_undefined_length = "OB", True
        image.BitsStored, image.HighBit = 16, 15  # as the encoder takes them
        image.file_meta.TransferSyntaxUID = uid.JPEGLSLossless
        image.save_as(folder / f"{at:04}.dcm", enforce_file_format=True)
