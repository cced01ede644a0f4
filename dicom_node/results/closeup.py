"""One picture a nodule: three planes, now above the prior, and its figures."""

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from dicom_node.assemble.exam import Exam
from dicom_node.results import wording
from dicom_node.results.canvas import (
    BLACK,
    FAINT,
    LUNG_WINDOW,
    MARGIN,
    SOFT,
    WHITE,
    WIDTH,
    Canvas,
    banner,
    page,
    windowed,
)
from dicom_node.results.report import Placed, Report
from inference.findings import BENIGN, Finding, Point, Timepoint
from inference.sampling import resample
from inference.volume import Array, Volume

_TILE, _GAP = 336, 8
_ROWS = (210, 630)
_IN_PLANE_MM = 0.1
_FACTS_X = MARGIN + 3 * (_TILE + _GAP) + 20
# The array axis that each plane cuts, and the letters at its top and right edges.
_PLANES = {"Axial": (0, "A", "L"), "Coronal": (1, "H", "L"), "Sagittal": (2, "H", "P")}


def closeup(report: Report, placed: Placed) -> Image.Image:
    nodule, volume = placed.nodule, placed.exam.chest.volume
    canvas = page(report)
    among = ", not counted" if placed.is_doubtful else f" of {len(report.placed)}"
    title = f"{wording.name(nodule)}{among}: {nodule.mean_diameter_mm:.1f} mm"
    subtitle = f"{wording.site(nodule).capitalize()}  ·  {wording.kind(nodule)}  ·  {placed.key_frame.label}"
    title += f", {wording.own_category(nodule)}" if nodule.lung_rads else ""
    urgent = nodule in report.findings.suspicious_doubts if placed.is_doubtful else nodule.lung_rads not in BENIGN
    banner(canvas, report, title, subtitle, urgent=urgent)
    center, field_mm = _framing(placed)
    tiles = three_planes(volume, center, field_mm, nodule)
    tile_row(canvas, 0, f"Current, {placed.exam.day or 'undated'}", tiles)
    if earlier := _in_prior(report, nodule):
        prior, last, place = earlier
        there = prior.chest.volume.to_grid_mm(place)
        seen = (
            f"{last.size.mean_diameter_mm:.1f} mm, {last.size.attenuation}" if last.size else "no nodule at this place"
        )
        image = prior.stack.frame_at(place).label
        tiles = three_planes(prior.chest.volume, there, field_mm)
        tile_row(canvas, 1, f"Prior, {prior.day}: {seen} ({image})", tiles)
    else:
        tiles = three_planes(volume, center, field_mm)
        tile_row(canvas, 1, "Current, without markings (no prior shows this place)", tiles)
    if nodule.lung_rads_reason:
        reason = f"{'If real: ' if placed.is_doubtful else ''}Lung-RADS {nodule.lung_rads}. {nodule.lung_rads_reason}"
        canvas.paragraph((MARGIN, _ROWS[1] + _TILE + 8), reason, 19, WIDTH - 2 * MARGIN)
    _facts(canvas, nodule)
    _locator(canvas, placed, center, field_mm)
    return canvas.image


def axial_views(report: Report, placed: Placed) -> dict[str, Image.Image]:
    """Thumbnails. The nodule is outlined, and its place in the prior is ringed."""
    center, field_mm = _framing(placed)
    views = {"current": _tile(placed.exam.chest.volume, center, field_mm, "Axial", placed.nodule)}
    if earlier := _in_prior(report, placed.nodule):
        prior, last, place = earlier
        tile = Canvas(_tile(prior.chest.volume, prior.chest.volume.to_grid_mm(place), field_mm, "Axial"))
        radius = (placed.nodule.long_axis_mm / 2 + 2) * _TILE / field_mm
        angles = np.linspace(0, 2 * np.pi, 49)
        tile.line([(_TILE / 2 + radius * np.cos(angle), _TILE / 2 + radius * np.sin(angle)) for angle in angles])
        views[f"prior, {last.day}"] = tile.image
    return views


def _framing(placed: Placed) -> tuple[Array, float]:
    """The centre, on the key slice, and the side of the view."""
    nodule, volume = placed.nodule, placed.exam.chest.volume
    center = volume.to_grid_mm(nodule.center_mm)
    center[0] = volume.to_grid_mm(nodule.long_axis_ends)[:, 0].mean()
    return center, max(40.0, 2.4 * nodule.long_axis_mm)


def _in_prior(report: Report, nodule: Finding) -> tuple[Exam, Timepoint, Point] | None:
    for last in nodule.history[-1:]:
        for prior in report.priors:
            if prior.day == last.day and last.center_mm:
                return prior, last, last.center_mm
    return None


def tile_row(canvas: Canvas, row: int, caption: str, tiles: list[Image.Image]) -> None:
    canvas.text((MARGIN, _ROWS[row] - 38), caption, 25, bold=True)
    for at, tile in enumerate(tiles):
        canvas.image.paste(tile, (MARGIN + at * (_TILE + _GAP), _ROWS[row]))


def three_planes(volume: Volume, center: Array, field_mm: float, marked: Finding | None = None) -> list[Image.Image]:
    return [_tile(volume, center, field_mm, plane, marked) for plane in _PLANES]


def _section(voxels: Array, spacing: Array, center: Array, field_mm: float, axis: int, side: int = _TILE) -> Array:
    shape = np.where(np.arange(3) == axis, 1, side)
    first = center - (shape - 1) / 2 * field_mm / side
    plane = resample(voxels, first / spacing, field_mm / side / spacing, shape, torch.device("cpu")).squeeze().numpy()
    return plane[::-1] if axis else plane


def _tile(volume: Volume, center: Array, field_mm: float, plane: str, marked: Finding | None = None) -> Image.Image:
    axis, top, right = _PLANES[plane]
    pixels = np.array(windowed(_section(volume.hu, volume.spacing, center, field_mm, axis), *LUNG_WINDOW))
    if marked:
        corner = (np.array(marked.mask.start) - 2) * volume.spacing
        soft = ndimage.gaussian_filter(np.pad(marked.mask.voxels, 2).astype(np.float32), (0, 0.55, 0.55))
        inside = _section(soft, volume.spacing, center - corner, field_mm, axis) > 0.45
        outlined = _widened(_widened(_widened(inside)))
        pixels[_widened(outlined) & ~outlined] = BLACK
        pixels[outlined & ~inside] = WHITE
    tile = Canvas(Image.fromarray(pixels))
    scale = _TILE / field_mm
    for ends in (marked.long_axis_ends, marked.short_axis_ends) if marked else ():
        offsets = volume.to_grid_mm(ends) - center
        if np.argmax(np.ptp(offsets, axis=0) < _IN_PLANE_MM) == axis:  # a radiologist may measure in any plane
            points = np.delete(offsets * (-1, 1, 1), axis, 1)[:, ::-1] * scale + (_TILE - 1) / 2
            tile.line([(x, y) for x, y in points])
    tile.text((8, 6), plane, 18, halo=True)
    tile.text((_TILE / 2, 6), top, 18, anchor="ma", halo=True)
    tile.text((_TILE - 8, _TILE / 2), right, 18, anchor="rm", halo=True)
    tile.line([(10, _TILE - 12), (10 + 10 * scale, _TILE - 12)], 3)
    tile.text((10, _TILE - 38), "10 mm", 17, halo=True)
    return tile.image


def _widened(region: Array) -> Array:
    """By one pixel. `ndimage.binary_dilation` takes ten times as long."""
    padded = np.pad(region, 1)
    return np.asarray(region | padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:])


def _facts(canvas: Canvas, nodule: Finding) -> None:
    facts = {
        "Long × short": f"{nodule.long_axis_mm:.1f} × {nodule.short_axis_mm:.1f} mm",
        "Solid core": nodule.solid_core_mm is not None and f"{nodule.solid_core_mm:.1f} mm",
        "Wall": nodule.cavity and f"{nodule.cavity.wall_mm:.1f} mm",
        "Volume": f"{nodule.volume_mm3:,.0f} mm³",
        "Mean density": f"{nodule.mean_hu:.0f} HU",
        "Change": nodule.change.upper() if nodule.change in ("new", "growing") else nodule.change,
        "Prior size": nodule.prior_mean_diameter_mm and f"{nodule.prior_mean_diameter_mm:.1f} mm",
        "Prior volume": nodule.prior_volume_mm3 and f"{nodule.prior_volume_mm3:,.0f} mm³",
        "Doubling time": nodule.doubling_days and f"{nodule.doubling_days} days",
        "Brock risk": wording.brock(nodule),
        "Radiologist-like suspicion": f"{nodule.suspicion:.2f}",
        "Detection confidence": not nodule.added and f"{min(nodule.confidence, 0.99):.0%}",
        "Added by": nodule.added and "a radiologist",
    }
    for at, (name, value) in enumerate((name, value) for name, value in facts.items() if value):
        y = _ROWS[0] - 38 + 40 * at
        canvas.text((_FACTS_X, y + 9), name, 19, SOFT)
        canvas.text((WIDTH - MARGIN, y + 6), str(value), 23, bold=True, anchor="ra")
        canvas.draw.line([(_FACTS_X, y + 39), (WIDTH - MARGIN, y + 39)], FAINT)


def _locator(canvas: Canvas, placed: Placed, center: Array, field_mm: float) -> None:
    """The whole slice, with the close-up's frame on it."""
    volume, side = placed.exam.chest.volume, WIDTH - MARGIN - _FACTS_X
    start, stop = (corner * volume.spacing for corner in placed.exam.chest.lungs.extent())
    middle, whole_mm = np.array([center[0], *(start + stop)[1:] / 2]), float((stop - start)[1:].max()) + 30
    tile = Canvas(windowed(_section(volume.hu, volume.spacing, middle, whole_mm, 0, side), *LUNG_WINDOW))
    y, x = (center - middle)[1:] * side / whole_mm + side / 2
    half = field_mm / 2 * side / whole_mm
    tile.line([(x + dx * half, y + dy * half) for dx, dy in ((-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1))])
    tile.text((8, 6), "R", 20, bold=True, halo=True)
    tile.text((side - 8, 6), "L", 20, bold=True, anchor="ra", halo=True)
    canvas.image.paste(tile.image, (_FACTS_X, _ROWS[1] + _TILE - side))
