"""Each image row of what goes wrong at real sites."""

import random

import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, generate_frames

from dicom_node.assemble.exam import assemble, read_folder
from inference.refusal import NotAChestCT, Refusal
from tests.support import needs
from tests.support.servers import run
from tests.support.studies import (
    abdomen_of,
    as_series,
    as_study,
    changed,
    enhanced,
    exam_of,
    save,
    scout,
    set_pixels,
    solid,
    turned,
)


@pytest.fixture(scope="module")
def clean(chest, tmp_path_factory):
    return exam_of(chest, tmp_path_factory.mktemp("clean")).chest


def reordered(images):
    copies = changed(images)
    random.Random(0).shuffle(copies)
    for number, image in enumerate(copies):
        image.InstanceNumber = number
    return copies


def rescaled(images):
    copies = changed(images)
    for at, image in enumerate(copies):
        set_pixels(image, (image.pixel_array.astype(np.int16) + at - 50) * 2)
        image.RescaleSlope, image.RescaleIntercept = 0.5, -1024 - at + 50
    return copies


def padded_and_signed_as_unsigned(images):
    copies = changed(images)
    for image in copies:
        set_pixels(image, np.where(image.pixel_array == 0, -2000, image.pixel_array.astype(np.int16)).view(np.uint16))
    return copies


def second_acquisition(images):
    others = changed(images[20:90], AcquisitionNumber=2)
    for image in others:
        image.SOPInstanceUID = uid.generate_uid()
        set_pixels(image, image.pixel_array + 40)
    return changed(images, AcquisitionNumber=1) + others


def step_and_shoot(images):
    return [changed([image], AcquisitionNumber=at // 16)[0] for at, image in enumerate(images)]


def with_other_series(images):
    thick = as_series(images[::2], SliceThickness=5)
    coronal = as_series(images, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    projection = as_series(images, SliceThickness=1, ImageType=["DERIVED", "SECONDARY", "MIP"])
    return [*thick, *coronal, *projection, *as_series(images[:34], SliceThickness=2.4), *images]


VARIANTS = {
    "reordered": reordered,
    "rescaled per slice": rescaled,
    "padded, signed as unsigned": padded_and_signed_as_unsigned,
    "prone": lambda images: turned(images, 2),
    "on the side": lambda images: turned(images, 1),
    "scout inside": lambda images: [scout(images), *images],
    "sent twice": lambda images: images + images,
    "second acquisition": second_acquisition,
    "step and shoot": step_and_shoot,
    "other series": with_other_series,
    "enhanced": enhanced,
    "no thickness": lambda images: changed(images, SliceThickness=None, FrameOfReferenceUID=None, InstanceNumber=None),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_the_same_volume_however_it_is_stored(name, chest, clean, tmp_path):
    other = exam_of(VARIANTS[name](chest), tmp_path).chest
    assert other.fingerprint == clean.fingerprint
    assert other.limitations == ()


@pytest.mark.parametrize(
    "tool",
    [
        ("dcmconv", "+ti"),
        ("dcmconv", "+tb"),
        ("dcmconv", "+td"),
        ("dcmcrle",),
        ("dcmcjpeg", "+e1"),
        ("dcmcjpeg", "+el"),
        ("dcmcjpls",),
        (),
    ],
)
def test_every_lossless_syntax_decodes(tool, chest, clean, tmp_path):
    images = changed(chest)
    if not tool:
        images[60].compress(uid.JPEG2000Lossless, generate_instance_uid=False)
    path = save(images, tmp_path) / "0060.dcm"
    if tool:
        run(needs.program(tool[0]), *tool[1:], path, path, check=True)
    assert assemble(read_folder(tmp_path)).chest.fingerprint == clean.fingerprint


@pytest.mark.parametrize("tool", ["dcmcjpeg", "dcmcjpls"])
def test_a_compressed_frame_cut_short_is_a_lost_slice(tool, chest, tmp_path):
    path = save(changed(chest), tmp_path) / "0060.dcm"
    run(needs.program(tool), path, path, check=True)
    image = dcmread(path)
    (frame,) = generate_frames(image.PixelData, number_of_frames=1)
    image.PixelData = encapsulate([frame[: len(frame) // 4 * 2]])
    image.save_as(path)
    assert "missing" in assemble(read_folder(tmp_path)).chest.limitations[0]


def test_a_tilted_gantry_keeps_positions_and_volumes(chest, clean, tmp_path):
    cos, sin = np.cos(0.2), np.sin(0.2)
    tilted = exam_of(changed(chest, ImageOrientationPatient=[1, 0, 0, 0, round(cos, 6), round(sin, 6)]), tmp_path).chest
    expected = np.array(chest[50].ImagePositionPatient) + 1.25 * np.array([7, 100 * cos, 100 * sin])
    assert tilted.volume.grid.to_patient((50, 100, 7)) == pytest.approx(expected, abs=1e-3)
    assert tilted.volume.grid.voxel_mm3 == pytest.approx(clean.volume.grid.voxel_mm3 * cos, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda images: images[:60] + images[61:], "missing"),
        (lambda images: images[:80], "apices are cut off"),
        (lambda images: images[45:], "bases are cut off"),
        (lambda images: changed(images[::2], SliceThickness=5), "5.0 mm"),
        (lambda images: changed(images, SliceThickness=1), "thinner than their spacing"),
        (lambda images: [*images[:60], *changed(images[60:61], PixelData=b"\0\0"), *images[61:]], "missing"),
    ],
)
def test_an_incomplete_exam_is_limited(change, words, chest, tmp_path):
    (limitation,) = exam_of(change(chest), tmp_path).chest.limitations
    assert words in limitation


def test_a_gap_outside_the_lungs_limits_nothing_and_moves_nothing(chest, clean, tmp_path):
    other = exam_of(chest[:1] + chest[2:], tmp_path).chest
    assert other.limitations == ()
    assert np.array_equal(other.volume.hu[2:], clean.volume.hu[2:])


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda images: solid(images, 65), NotAChestCT, "head"),
        (abdomen_of, NotAChestCT, "abdomen"),
        (lambda images: [scout(images)], NotAChestCT, "scout"),
        (lambda images: changed(images, RescaleIntercept=0), NotAChestCT, "Hounsfield"),
        (lambda images: images[::3], Refusal, "7.5 mm apart"),
        (lambda images: images[:5], Refusal, "no axial CT series"),
        (lambda images: changed(images, ImagePositionPatient=None), Refusal, "position"),
        (lambda images: changed(images, PixelSpacing=[40, 40]), Refusal, "pixel spacing"),
        (lambda images: changed(images, PixelData=b"\0\0"), Refusal, "cannot be decoded"),
        (lambda images: changed(images, Rows=60000, Columns=60000), Refusal, "voxels"),
        (lambda images: images[1:] + changed(images[:1], PatientID="OTHER"), Refusal, "more than one patient"),
        (lambda images: images[1:] + changed(images[:1], PatientSex="M"), Refusal, "disagree"),
        (lambda images: images + as_study(images[:1]), Refusal, "more than one study"),
    ],
)
def test_refusals_name_their_cause(change, kind, words, chest, tmp_path):
    with pytest.raises(kind, match=words):
        exam_of(change(chest), tmp_path)
