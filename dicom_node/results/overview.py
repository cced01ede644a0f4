"""The first picture: category, comparison, lung map and table. The table runs on over further pages."""

import numpy as np
from PIL import Image

from dicom_node.assemble.exam import Exam
from dicom_node.results import wording
from dicom_node.results.canvas import (
    BLACK,
    BOTTOM,
    FAINT,
    MARGIN,
    SOFT,
    WHITE,
    WIDTH,
    Canvas,
    banner,
    page,
    windowed,
    wrapped,
)
from dicom_node.results.closeup import axial_views
from dicom_node.results.report import Placed, Report

_MAP = 540
_TABLE_X = MARGIN + _MAP + 32
_ROW, _HEADING = 56, 44
_FULL = WIDTH - 2 * MARGIN
_COLUMNS = {"#": 0, "Site": 44, "Type": 150, "Size": 290, "Change": 420, "Brock": 570, "Lung-RADS": 700}


def overview_pages(report: Report) -> list[Image.Image]:
    findings = report.findings
    if report.exam is None:
        return [_without_images(report)]
    pages: list[Image.Image] = []
    rows = report.both_tiers
    while not pages or rows:
        canvas = page(report)
        urgent = wording.needs_attention(findings)
        banner(canvas, report, wording.headline(findings), wording.recommendation(findings), urgent=urgent)
        top = canvas.paragraph((MARGIN, 166), f"{wording.count(findings)} {wording.comparison(findings)}", 26, _FULL)
        remarks = " ".join(
            [
                *wording.cautions(findings),
                wording.rejected(findings),
                wording.s_findings_in_brief(findings),
                wording.risk(findings),
            ]
        )
        top = canvas.paragraph((MARGIN, top), remarks.strip(), 26, _FULL) + 12
        notes = " ".join(wording.small_print(findings))
        bottom = BOTTOM - 24 * len(wrapped(notes, 18, _FULL)) - 4
        canvas.paragraph((MARGIN, bottom), notes, 18, _FULL, SOFT)
        for line in filter(None, (wording.emphysema(findings), wording.resolved_in_brief(findings))):
            bottom -= 32
            canvas.text((MARGIN, bottom), line, 20)
        fit = max(int((bottom - top - 76 - (_HEADING if report.doubtful else 0)) // _ROW), 1)
        shown, rows = rows[:fit], rows[fit:]
        _lung_map(canvas, report.exam, report.both_tiers, shown, top, min(bottom - top - 16, _MAP + 80))
        if shown:
            below = _table(canvas, shown, top, len(rows))
            _thumbnails(canvas, report, shown[:3], below + 22, bottom)
        else:
            canvas.paragraph((_TABLE_X + 40, top + 200), wording.count(findings), 44, WIDTH - _TABLE_X - 120)
        pages.append(canvas.image)
    return pages


def _without_images(report: Report) -> Image.Image:
    canvas = page(report)
    banner(canvas, report, wording.headline(report.findings), wording.recommendation(report.findings), urgent=True)
    middle = WIDTH / 2
    canvas.draw.polygon([(middle, 260), (middle - 170, 560), (middle + 170, 560)], outline=WHITE, width=14)
    canvas.text((middle, 462), "!", 190, bold=True, anchor="mm")
    for at, line in enumerate(wrapped(report.findings.reason or wording.NO_PICTURES, 38, _FULL - 200)):
        canvas.text((middle, 630 + 52 * at), line, 38, anchor="ma")
    return canvas.image


def _lung_map(
    canvas: Canvas, exam: Exam, everyone: list[Placed], numbered: list[Placed], top: float, height: float
) -> None:
    volume = exam.chest.volume
    start, stop = exam.chest.lungs.extent()
    margin = np.ceil(12 / volume.spacing).astype(int)
    start, stop = (start - margin).clip(0), np.minimum(stop + margin, volume.hu.shape)
    projection = volume.hu[start[0] : stop[0], start[1] : stop[1] : 4, start[2] : stop[2]].clip(max=300).mean(axis=1)
    size_mm = ((stop - start) * volume.spacing)[[2, 0]]
    size = size_mm * min((_MAP - 84) / size_mm[0], (height - 40) / size_mm[1])
    corner = np.array([MARGIN + (_MAP - size[0]) / 2, top + 36])
    picture = windowed(projection[::-1], -200, 1150).resize((int(size[0]), int(size[1])), Image.Resampling.BICUBIC)
    canvas.image.paste(picture, (int(corner[0]), int(corner[1])))
    canvas.text((corner[0], top), "R", 26, bold=True)
    canvas.text((corner[0] + size[0], top), "L", 26, bold=True, anchor="ra")

    def spot(placed: Placed) -> tuple[float, float]:
        z, _, x = (volume.grid.to_index(placed.nodule.center_mm) + 0.5 - start) / (stop - start)
        return corner[0] + x * size[0], corner[1] + (1 - z) * size[1]

    for side, label_x in (("right", MARGIN + 18), ("left", MARGIN + _MAP - 18)):
        column = sorted((placed for placed in numbered if placed.nodule.side == side), key=lambda p: spot(p)[1])
        heights = _spread([spot(placed)[1] for placed in column], 40, top + height - 20)
        for placed, y in zip(column, heights, strict=True):
            canvas.line([(label_x, y), spot(placed)], 1)
            ground, ink, type_size = (BLACK, WHITE, 18) if placed.is_doubtful else (WHITE, BLACK, 22)
            canvas.draw.circle((label_x, y), 18, ground, WHITE)
            canvas.text((label_x, y), wording.mark(placed.nodule), type_size, ink, bold=True, anchor="mm")
    for placed in everyone:
        radius = max(5, placed.nodule.mean_diameter_mm / 2 * size[0] / size_mm[0])
        fill, edge = (None, WHITE) if placed.is_doubtful else (WHITE, BLACK)
        canvas.draw.circle(spot(placed), radius + 1, fill, edge, 2)


def _spread(heights: list[float], gap: float, lowest: float) -> list[float]:
    """Move sorted labels apart, as little as may be."""
    steps = gap * np.arange(len(heights))
    return list(np.minimum(np.maximum.accumulate(heights - steps), lowest - gap * (len(heights) - 1)) + steps)


def _table(canvas: Canvas, rows: list[Placed], top: float, left_over: int) -> float:
    """Gives the height at which its rows end."""
    for title, x in _COLUMNS.items():
        if rows[0].nodule.lung_rads or title not in ("Brock", "Lung-RADS"):
            canvas.text((_TABLE_X + x, top + 4), title, 20, SOFT)
    y, first_doubtful = top + 38, next((placed for placed in rows if placed.is_doubtful), None)
    for placed in rows:
        if placed is first_doubtful:
            canvas.draw.rectangle((_TABLE_X, y + 8, WIDTH - MARGIN, y + _HEADING), FAINT)
            canvas.text((_TABLE_X + 8, y + 14), wording.DOUBTFUL, 21, bold=True)
            y += _HEADING
        canvas.draw.line([(_TABLE_X, y), (WIDTH - MARGIN, y)], FAINT)
        for (title, x), (main, detail) in zip(_COLUMNS.items(), _cells(placed), strict=True):
            bold = title in ("#", "Size", "Lung-RADS") and not placed.is_doubtful
            canvas.text((_TABLE_X + x, y + 3), main, 24, bold=bold)
            canvas.text((_TABLE_X + x, y + 32), detail, 17, SOFT)
        y += _ROW
    if left_over:
        canvas.text((_TABLE_X, y + 6), f"{left_over} more on the next page", 22, bold=True)
    return y


def _thumbnails(canvas: Canvas, report: Report, worst: list[Placed], top: float, bottom: float) -> None:
    """In the room that a short table leaves."""
    rows = 2 if report.priors else 1
    side = int(min(260, (bottom - top) / rows - 44))
    for column, placed in enumerate(worst if side >= 150 else ()):
        for row, (when, tile) in enumerate(axial_views(report, placed).items()):
            x, y = _TABLE_X + column * 272, int(top + row * (side + 40))
            canvas.text((x, y), f"{wording.mark(placed.nodule)}: {when}", 20, bold=True)
            canvas.image.paste(tile.resize((side, side), Image.Resampling.LANCZOS), (x, y + 28))


def _cells(placed: Placed) -> list[tuple[str, str]]:
    nodule = placed.nodule
    kind, *traits = wording.kind(nodule).split(", ")
    if nodule.is_cyst:
        kind, traits = "cyst", [kind.removesuffix(" cyst")]
    core = [f"core {nodule.solid_core_mm:.1f} mm"] if nodule.solid_core_mm is not None else []
    was = f"was {nodule.prior_mean_diameter_mm:.1f} mm" if nodule.prior_mean_diameter_mm else ""
    risk = wording.brock(nodule).split(" to ")
    return [
        (wording.mark(nodule), ""),
        (wording.short_site(nodule), f"image {placed.key_frame.number}"),
        (f"{kind} mass" if nodule.is_mass and kind == "solid" else kind, [*core, *traits, ""][0]),
        (f"{nodule.mean_diameter_mm:.1f} mm", f"{nodule.volume_mm3:,.0f} mm³"),
        (nodule.change.upper() if nodule.change in ("new", "growing") else nodule.change, was),
        (risk[0], f"to {risk[1]}" if len(risk) > 1 else ""),
        (nodule.lung_rads or "", "if real" if nodule.lung_rads and placed.is_doubtful else ""),
    ]
