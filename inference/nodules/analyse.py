"""Analyse one chest: detect, outline, measure and describe its nodules."""

import numpy as np
from scipy.special import expit

from inference.anatomy.chest import Chest
from inference.anatomy.emphysema import measure_emphysema
from inference.anatomy.extent import Extent, Opacity
from inference.findings import THICK_WALL_MM, Analysis, Attenuation, Candidate, Nodule, point, tracking_uid
from inference.models import Models
from inference.nodules import masses
from inference.nodules.character import Appearance, appearance, rate
from inference.nodules.detect import Detection, detect
from inference.nodules.measure import measure
from inference.nodules.outline import Outline, outline
from inference.nodules.overlap import same_lesion
from inference.nodules.survey import lobes_of, survey
from inference.nodules.verify import verify

SMALLEST_MM = 3.0
_WHOLE_OVER_PART = 1.5  # by volume
_CALCIFIED, _SMOOTH = 0.8, 0.85  # a trait that lowers the category must be near certain
_SPICULATED = 0.4  # called wrongly half as often as by one reader against the others
_CALCIUM_HU = 200
_SMALLEST_CORE_MM = 2.0
_ON_PLEURA, _BROADLY_ON_PLEURA = 0.08, 0.2


def analyse(models: Models, chest: Chest, min_confidence: float | None = None) -> Analysis:
    """All from `min_confidence` up are nodules. Those between it and the card's lower threshold are doubtful."""
    threshold = models.card.min_confidence if min_confidence is None else min_confidence
    nodules: list[Nodule] = []
    faint, candidates = [], []
    lobes = survey(models, chest)
    detections = detect(models.detectors, chest.volume, chest.lungs)
    in_lungs = [one for one in detections if lobes.extent.holds(one.center, one.diameter_mm)]
    for detection in verify(models.verifiers, chest, in_lungs):
        certainty = confidence(models, detection)
        if certainty >= threshold:
            nodule = describe(models, chest, detection)
            if nodule.long_axis_mm >= SMALLEST_MM:
                nodules = _merged(nodules, nodule, models.card.min_confidence)
        elif certainty >= models.card.min_doubtful_confidence:
            faint.append(detection)
        else:
            center = point(chest.volume.to_patient(detection.center))
            candidates.append(
                Candidate(center_mm=center, diameter_mm=round(detection.diameter_mm, 1), confidence=certainty)
            )
    nodules, unexplained = _with_masses(models, chest, lobes.extent, nodules, threshold)
    return Analysis(
        model_version=models.version,
        nodules=tuple(nodules),
        doubtful=tuple(_doubtful(models, chest, faint, nodules)),
        candidates=tuple(candidates),
        limitations=(*chest.limitations, *masses.limitations(unexplained)),
        emphysema=measure_emphysema(chest, lobes.labels_of_air(chest)),
        min_confidence=threshold,
    )


def _doubtful(models: Models, chest: Chest, detections: list[Detection], nodules: list[Nodule]) -> list[Nodule]:
    """Those that are more than a part of a nodule, or of a surer doubtful finding. `detections` are best first."""
    doubtful: list[Nodule] = []
    for detection in detections:
        found = describe(models, chest, detection)
        parts = [other for other in (*nodules, *doubtful) if _overlaps(other, found)]
        if found.long_axis_mm >= SMALLEST_MM and all(_outgrows(found, part) for part in parts):
            doubtful = [*(other for other in doubtful if other not in parts), found]
    return doubtful


def _with_masses(
    models: Models, chest: Chest, extent: Extent, nodules: list[Nodule], threshold: float
) -> tuple[list[Nodule], list[Opacity]]:
    """The nodules with the masses that the detector missed or saw only parts of, and the opacities left over."""
    unexplained = []
    for opacity in extent.opacities():
        credible = [nodule for nodule in nodules if nodule.confidence >= models.card.min_confidence]
        if masses.is_explained(opacity, credible, chest.volume):
            continue
        if masses.is_mass(opacity) and opacity.certainty >= threshold:
            shape = masses.outline_mass(extent, opacity, chest.volume)
            mass = describe_outline(models, chest, shape, round(opacity.certainty, 4))
            if masses.is_explained(opacity, [mass], chest.volume):
                nodules = [*(nodule for nodule in nodules if not same_lesion(nodule, mass)), mass]
                continue
        unexplained.append(opacity)
    return nodules, unexplained


def confidence(models: Models, detection: Detection) -> float:
    return round(float(expit(models.card.confidence_slope * detection.logit + models.card.confidence_offset)), 4)


def describe(models: Models, chest: Chest, detection: Detection) -> Nodule:
    volume = chest.volume
    shape = outline(models.outliners, volume.hu, volume.spacing, detection.center, detection.diameter_mm)
    return describe_outline(models, chest, shape, confidence(models, detection))


def describe_outline(models: Models, chest: Chest, shape: Outline, certainty: float) -> Nodule:
    volume = chest.volume
    look = appearance(volume.hu, shape)
    traits = rate(models.raters, look.slices, look.measurements)
    attenuation = attenuation_of(traits, look)
    place = lobes_of(models, chest).locate((shape.start + np.argwhere(shape.mask)) * volume.spacing)
    measured = measure(volume, shape, look.axes, look.core_mm)
    return Nodule(
        **dict(measured),
        tracking_uid=tracking_uid(f"{chest.fingerprint} {measured.center_mm}"),
        confidence=certainty,
        mean_diameter_mm=look.axes.mean_mm,
        suspicion=round(suspicion_of(traits), 3),
        attenuation=attenuation,
        solid_core_mm=min(look.core_mm, look.axes.mean_mm) if attenuation == "part-solid" else None,
        cavity=look.cavity,
        calcified=is_calcified(traits, look),
        spiculated=is_spiculated(traits, look),
        pleural_contact=look.pleural_share >= _ON_PLEURA or place.on_fissure,
        benign_juxtapleural=attenuation == "solid" and _looks_like_lymph_node(traits, look, place.on_fissure),
        side=place.side,
        lobe=place.lobe,
        near_fissure=place.near_fissure,
    )


def attenuation_of(traits: dict[str, float], look: Appearance) -> Attenuation:
    if look.cavity:
        return "non-solid" if look.cavity.kind == "cyst" and look.cavity.wall_mm < THICK_WALL_MM else "solid"
    if traits["subsolid"] < 0.5 or look.core_mm > 0.8 * look.axes.mean_mm:
        return "solid"
    if look.core_mm >= _SMALLEST_CORE_MM:
        return "part-solid"
    # With no core, a nodule that readers would not call ground glass is a solid one blurred by thick slices.
    return "non-solid" if traits["non-solid"] >= 0.35 else "solid"


def suspicion_of(traits: dict[str, float]) -> float:
    """The expected rating, with 1 as 0 and 5 as 1."""
    return sum(share for trait, share in traits.items() if trait.startswith("suspicion")) / 4


def is_calcified(traits: dict[str, float], look: Appearance) -> bool:
    return traits["calcified"] >= _CALCIFIED and look.peak_hu >= _CALCIUM_HU and not look.cavity


def is_spiculated(traits: dict[str, float], look: Appearance) -> bool:
    return traits["spiculated"] >= _SPICULATED and not is_calcified(traits, look)


def _looks_like_lymph_node(traits: dict[str, float], look: Appearance, on_fissure: bool) -> bool:
    """Oval, lens-shaped or triangular, which a round nodule is not."""
    flattened = look.axes.long_mm >= 1.3 * look.axes.short_mm
    smooth = traits["smooth"] >= _SMOOTH and traits["spiculated"] < 0.1
    lies_flat = on_fissure or (look.pleural_share >= _BROADLY_ON_PLEURA and flattened)
    return lies_flat and smooth and not look.cavity


def _overlaps(one: Nodule, other: Nodule) -> bool:
    """A thin-walled cyst is not classified, so it must not absorb a nodule on its wall."""
    return one.is_thin_cyst == other.is_thin_cyst and same_lesion(one, other)


def _outgrows(whole: Nodule, part: Nodule) -> bool:
    return whole.volume_mm3 >= _WHOLE_OVER_PART * part.volume_mm3


def _merged(kept: list[Nodule], new: Nodule, credible: float) -> list[Nodule]:
    """`kept` are all surer than `new`. A credible mass takes the place of the parts of it that were found first."""
    parts = [nodule for nodule in kept if _overlaps(nodule, new)]
    if not parts:
        return [*kept, new]
    if new.confidence < credible or not all(_outgrows(new, part) for part in parts):
        return kept
    whole = new.model_copy(update={"confidence": max(part.confidence for part in parts)})
    return [*(nodule for nodule in kept if nodule not in parts), whole]
