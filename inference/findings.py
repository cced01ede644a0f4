"""The values that every stage shares. They are frozen, and their JSON is the stored format."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

from inference.volume import Array, Grid, Volume, bounds, box

Point = tuple[float, float, float]  # DICOM patient coordinates, mm
Index = tuple[int, int, int]
Attenuation = Literal["solid", "part-solid", "non-solid"]
Side = Literal["right", "left"]
Lobe = Literal["upper", "middle", "lower"]
Change = Literal["baseline", "new", "stable", "growing", "shrinking", "unknown"]
Category = Literal["0", "1", "2", "3", "4A", "4B", "4X"]
PriorStatus = Literal["compared", "none", "unavailable", "rejected"]
Context = Literal["screening", "diagnostic"]
Verdict = Literal["confirmed", "rejected"]  # a radiologist's, by signing
SKind = Literal[
    "aortic aneurysm",
    "coronary calcium",
    "fibrosis",
    "other interstitial disease",
    "mass outside the lungs",
    "emphysema",
    "other",
]
Aspect = Literal[  # of a finding, as `Edit` names them
    "outline",
    "long_axis",
    "short_axis",
    "attenuation",
    "solid_core_mm",
    "site",
    "spiculated",
    "calcified",
    "benign_juxtapleural",
    "proven_benign",
    "pairing",
]
Percent = Annotated[float, Field(ge=0, le=100)]
Share = Annotated[float, Field(ge=0, le=1)]
Extent = Annotated[float, Field(ge=0)]

CATEGORIES: tuple[Category, ...] = ("1", "2", "3", "4A", "4B", "4X")  # in order; 0 is outside it
BENIGN = ("1", "2")
SUSPICIOUS = ("4A", "4B", "4X")
FINAL = ("4B", "4X")  # only a radiologist lowers these
MASS_OVER_MM = 30
THICK_WALL_MM = 2.0


def worst(*categories: Category) -> Category:
    return max(categories, key=CATEGORIES.index, default="1")


def point(values: Array) -> Point:
    x, y, z = (round(float(value), 2) for value in values)
    return x, y, z


def tracking_uid(source: str) -> str:
    """The same for the same source."""
    return f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, source).int}"


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")


class Mask(Value):
    """A nodule's voxels, cropped, with the grid that places them in the patient."""

    start: Index
    shape: Index
    bits: bytes
    origin: Point
    steps: tuple[Point, Point, Point]

    @classmethod
    def of(cls, voxels: Array, start: Array, grid: Grid) -> Self:
        bits, origin, steps = np.packbits(voxels).tobytes(), grid.to_patient(start).tolist(), grid.steps.tolist()
        return cls(start=start.tolist(), shape=voxels.shape, bits=bits, origin=origin, steps=steps)

    @property
    def voxels(self) -> Array:
        return np.unpackbits(np.frombuffer(self.bits, np.uint8), count=np.prod(self.shape)).reshape(self.shape) > 0

    @property
    def grid(self) -> Grid:
        return Grid(np.array(self.origin), np.array(self.steps))

    @property
    def region(self) -> tuple[slice, ...]:
        return box(self.start, np.add(self.start, self.shape))

    def holds(self, points: Array) -> Array:
        indices = np.rint(self.grid.to_index(points)).astype(int)
        within = np.asarray(((indices >= 0) & (indices < self.shape)).all(axis=-1))
        return np.asarray(within & self.voxels[tuple(np.moveaxis(indices * within[..., None], -1, 0))])

    def on(self, volume: Volume) -> Self:
        """Itself, unless it was drawn on other images than these. It is never empty."""
        grid, last = volume.grid, np.array(volume.hu.shape) - 1
        is_aligned = np.allclose(grid.steps, self.steps) and np.allclose(
            grid.to_index(self.origin), self.start, 0, 0.01
        )
        if is_aligned and (np.add(self.start, self.shape) <= last + 1).all():
            return self
        indices = grid.to_index(self.grid.to_patient(np.argwhere(self.voxels)))
        start, stop = (np.rint(end).clip(0, last).astype(int) for end in (indices.min(0) - 2, indices.max(0) + 2))
        voxels = self.holds(grid.to_patient(start + np.moveaxis(np.indices(tuple(stop + 1 - start)), 0, -1)))
        voxels[tuple(np.rint(indices[len(indices) // 2]).clip(0, last).astype(int) - start)] |= not voxels.any()
        first, stop = bounds(voxels)
        return self.of(voxels[box(first, stop)], start + first, grid)


class Cavity(Value):
    """Gas within a wall. In a cavitary nodule the wall dominates, and in a cyst the gas."""

    kind: Literal["cavitary", "cyst"]
    wall_mm: Extent  # where it is thickest
    chambers: Annotated[int, Field(ge=1)] = 1


class NodeSize(Value):
    """The node's own figures for a nodule whose size a radiologist has corrected, to compare next year's with."""

    mean_diameter_mm: Extent
    volume_mm3: Extent
    mean_hu: float | None
    solid_core_mm: float | None
    core_range_mm: tuple[float, float] | None
    overruled: tuple[Aspect, ...] = ()  # in this very exam, and not by a correction that is carried forward


class Size(Value):
    """What the clinical rules need to know of a nodule."""

    mean_diameter_mm: Extent
    volume_mm3: Extent
    attenuation: Attenuation = "solid"
    solid_core_mm: float | None = None  # part-solid nodules only
    core_range_mm: tuple[float, float] | None = None  # the dense part of any nodule, read strictly and generously
    calcified: bool = False
    spiculated: bool = False
    benign_juxtapleural: bool = False  # on the pleura, and measured as smooth and oval
    mean_hu: float | None = None
    cavity: Cavity | None = None
    proven_benign: bool = False
    by_hand: tuple[Aspect, ...] = ()  # what a radiologist has set, in this exam or an earlier one
    by_node: NodeSize | None = None

    @property
    def has_axes_by_hand(self) -> bool:
        """Then its volume, which is the outline's, says nothing of growth."""
        return "long_axis" in self.by_hand or "short_axis" in self.by_hand

    @property
    def is_mass(self) -> bool:
        return self.mean_diameter_mm > MASS_OVER_MM and not self.is_cyst

    @property
    def is_cyst(self) -> bool:
        return self.cavity is not None and self.cavity.kind == "cyst"

    @property
    def is_atypical_cyst(self) -> bool:
        """Thick-walled or multilocular."""
        cavity = self.cavity
        return cavity is not None and self.is_cyst and (cavity.wall_mm >= THICK_WALL_MM or cavity.chambers > 1)

    @property
    def is_thin_cyst(self) -> bool:
        return self.is_cyst and not self.is_atypical_cyst

    @model_validator(mode="after")
    def _check_core(self) -> Self:
        if (self.solid_core_mm is not None) != (self.attenuation == "part-solid"):
            raise ValueError("a part-solid nodule has a solid core, and no other has")
        if (self.solid_core_mm or 0) > self.mean_diameter_mm:
            raise ValueError("a solid core is no larger than its nodule")
        if self.cavity and self.cavity.kind == "cavitary" and self.attenuation != "solid":
            raise ValueError("a cavitary nodule is solid")
        return self


class Nodule(Size):
    tracking_uid: str
    center_mm: Point
    confidence: Share
    long_axis_mm: float
    short_axis_mm: float
    long_axis_ends: tuple[Point, Point]  # on the key slice, as is the short axis
    short_axis_ends: tuple[Point, Point]
    mean_hu: float
    suspicion: Share  # as radiologists would rate it; not a probability of cancer
    pleural_contact: bool
    side: Side
    lobe: Lobe
    near_fissure: bool
    mask: Mask


class Candidate(Value):
    center_mm: Point
    diameter_mm: float
    confidence: Share


class LobeEmphysema(Value):
    side: Side
    lobe: Lobe
    laa_950_percent: Percent


class Emphysema(Value):
    """The percent of lung below -950 HU, corrected for the kernel. It is a measurement, not a visual read."""

    laa_950_percent: Percent
    lobes: tuple[LobeEmphysema, ...]  # those that hold air


class SFinding(Value):
    """A significant finding other than lung cancer. Any one gives the exam Lung-RADS's modifier S."""

    kind: SKind
    description: str


class Analysis(Value):
    """What one volume shows, with no knowledge of any other."""

    format: Literal[1] = 1
    model_version: str
    nodules: tuple[Nodule, ...]
    doubtful: tuple[Nodule, ...] = ()  # below the threshold
    candidates: tuple[Candidate, ...]  # fainter still, and not outlined
    limitations: tuple[str, ...]
    emphysema: Emphysema | None = None
    min_confidence: Share | None = None  # the threshold


class Timepoint(Value):
    """A nodule's place in one exam. No `size` means that the place was in view and empty."""

    day: date
    size: Size | None
    thickness_mm: float = 1.0
    center_mm: Point | None = None
    lung_rads: Category | None = None  # as it was issued, if the node reported that exam
    doubtful: bool = False  # something was there, but below the threshold
    verdict: Verdict | None = None

    @property
    def was_a_nodule(self) -> bool:
        return self.size is not None and not self.doubtful


class Finding(Nodule):
    number: int
    change: Change
    prior_center_mm: Point | None
    prior_volume_mm3: float | None
    prior_mean_diameter_mm: float | None
    doubling_days: int | None
    lung_rads: Category | None
    lung_rads_reason: str | None = None
    brock: Share | None  # the upper end, where age or sex is unknown
    brock_range: tuple[float, float] | None
    history: tuple[Timepoint, ...]  # earlier exams, oldest first
    verdict: Verdict | None = None
    added: bool = False  # by a radiologist
    detected_as: str | None = None  # its Tracking UID before a radiologist paired it otherwise

    @property
    def key(self) -> str:
        """Its name in `Decisions`."""
        return self.detected_as or self.tracking_uid


class DoubtfulFinding(Finding):
    """For a radiologist to glance at. Its `lung_rads` is what it would be, were it a nodule."""

    would_be_suspicious: bool  # 4A or more, also on an exam that gets no category


class ResolvedNodule(Nodule):
    """As it was in the latest prior, in that exam's coordinates."""

    was_very_suspicious: bool = False  # 4B or 4X, which only a radiologist lowers


class Region(Value):
    center_mm: Point
    score: float


class Risk(Value):
    """From a site's own model, trained and calibrated on outcomes."""

    model: str
    version: str
    probability: float
    lumas: str
    regions: tuple[Region, ...]


class Patient(Value):
    age_years: int | None = None
    sex: Literal["F", "M"] | None = None
    family_history: bool | None = None  # of lung cancer


@dataclass(frozen=True)
class Circumstances:
    """What the rules need to know of an exam besides its nodules."""

    day: date
    thickness_mm: float
    patient: Patient = field(default_factory=Patient)
    context: Context = "screening"
    context_reason: str | None = None
    emphysema_confirmed: bool = False  # Brock's term is a visual read, so the measurement never sets this


class Override(Value):
    """A radiologist's category, in place of the rules'."""

    category: Category
    reason: Annotated[str, Field(min_length=1)]


class Axis(Value):
    mm: Extent
    ends: tuple[Point, Point]


class Measurement(Value):
    """An outline, and the part of a `Nodule` that follows from it."""

    mask: Mask
    center_mm: Point
    volume_mm3: Extent
    mean_hu: float
    core_range_mm: tuple[float, float] | None
    long_axis_mm: float
    short_axis_mm: float
    long_axis_ends: tuple[Point, Point]
    short_axis_ends: tuple[Point, Point]


class Pairing(Value):
    """A finding's past, by a radiologist's word."""

    tracking_uid: str  # that of the prior's nodule, or a new one
    history: tuple[Timepoint, ...]
    released: ResolvedNodule | None = None  # the prior's nodule that the node had paired it with


class Edit(Value):
    """What a radiologist has changed in one finding."""

    tracking_uid: str
    outline: Measurement | None = None
    long_axis: Axis | None = None
    short_axis: Axis | None = None
    attenuation: Attenuation | None = None
    solid_core_mm: float | None = None
    site: tuple[Side, Lobe] | None = None
    spiculated: bool | None = None
    calcified: bool | None = None
    benign_juxtapleural: bool | None = None
    proven_benign: bool | None = None
    pairing: Pairing | None = None

    @property
    def is_empty(self) -> bool:
        return self == Edit(tracking_uid=self.tracking_uid)


class Addition(Value):
    """A nodule that a radiologist has pointed out, as the node measured it and followed it back."""

    nodule: Nodule
    history: tuple[Timepoint, ...] = ()
    was_detected: bool = False  # then the radiologist has only kept it, and the node finds it no more


class Decisions(Value):
    """Where a radiologist departs from the node's own findings, which are named by their Tracking UIDs."""

    reject: tuple[str, ...] = ()
    accept: tuple[str, ...] = ()
    override: Override | None = None
    added: tuple[Addition, ...] = ()
    edits: tuple[Edit, ...] = ()
    s_findings: tuple[SFinding, ...] = ()
    emphysema_confirmed: bool | None = None  # False also takes away the S finding that the density gives

    def edit_of(self, key: str) -> Edit:
        return next((edit for edit in self.edits if edit.tracking_uid == key), Edit(tracking_uid=key))


class Signature(Value):
    user: str
    name: str  # a DICOM person name
    organization: str
    at: AwareDatetime


class Findings(Value):
    """Everything that is said about an exam. Each kind of result is a view of this."""

    format: Literal[1] = 1
    status: Literal["analysed", "refused", "failed"]
    reason: str | None = None
    context: Context | None = None
    lung_rads: Category | None = None
    lung_rads_note: str | None = None  # why the category is 0, provisional or absent
    provisional: bool = False  # of the category, or of the advice where there is none
    fleischner: str | None = None  # the advice for a diagnostic exam
    prior: PriorStatus | None = None
    prior_reason: str | None = None
    prior_dates: tuple[date, ...] = ()
    nodules: tuple[Finding, ...] = ()
    doubtful: tuple[DoubtfulFinding, ...] = ()  # numbered by themselves; they set no category
    rejected: tuple[Finding, ...] = ()  # by a radiologist, in this exam or an earlier one; numbered by themselves
    resolved: tuple[ResolvedNodule, ...] = ()
    limitations: tuple[str, ...] = ()
    emphysema: Emphysema | None = None
    emphysema_confirmed: bool = False  # by a radiologist; only then does it count for Brock
    s_findings: tuple[SFinding, ...] = ()
    suspicion: float | None = None  # the most suspicious nodule's
    risk: Risk | None = None
    brock_assumptions: str | None = None
    model_version: str | None = None
    min_confidence: Share | None = None  # the detection threshold
    circumstances: Circumstances | None = None  # so that the rules can be applied again, to a radiologist's decisions
    decisions: Decisions = Decisions()
    signature: Signature | None = None
    amendment: bool = False  # once it is signed, it replaces a signed report

    @property
    def all_tiers(self) -> tuple[Finding, ...]:
        return *self.nodules, *self.doubtful, *self.rejected

    @property
    def suspicious_doubts(self) -> tuple[DoubtfulFinding, ...]:
        return tuple(one for one in self.doubtful if one.would_be_suspicious)

    @property
    def needs_review(self) -> bool:
        """Whether something that sets no category could make the exam suspicious, and nobody has looked."""
        if self.signature:
            return False
        return bool(self.suspicious_doubts) or any(one.was_very_suspicious for one in self.resolved)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Unlike pydantic's, it checks the copy."""
        return self.model_validate(dict(self) | dict(update or {}))

    @model_validator(mode="after")
    def _check(self) -> Self:
        nodules, category = self.nodules, self.lung_rads
        categories = [nodule.lung_rads for nodule in nodules if nodule.lung_rads]
        in_doubt = bool(self.limitations) or self.prior in ("unavailable", "rejected")
        everything, override = self.all_tiers, self.decisions.override
        by_rule = None if override else category
        broken = {
            "an exam that was not analysed has a reason, and no nodule or category": (
                self.status != "analysed" and (not self.reason or bool(everything) or category is not None)
            ),
            "each tier is numbered from 1": any(
                one.number != at for tier in (nodules, self.doubtful, self.rejected) for at, one in enumerate(tier, 1)
            ),
            "no two findings share a Tracking UID": len({one.tracking_uid for one in everything}) < len(everything),
            "each nodule has a category if the exam has": len(categories) != (len(nodules) if category else 0),
            "the exam has its worst nodule's category, or 0": category not in (None, "0", worst(*categories))
            and (bool(nodules) or not override),
            "an overridden exam has the radiologist's category": override is not None and category != override.category,
            "category 0 never hides a 4B or 4X": by_rule == "0" and worst(*categories) in FINAL,
            "an exam in doubt is category 0 or provisional": in_doubt
            and by_rule not in (None, "0")
            and not (self.provisional or self.signature),
            "a limited exam is never benign": in_doubt and by_rule in BENIGN,
            "a signed exam was analysed, and is not provisional": self.signature is not None
            and (self.provisional or self.status != "analysed"),
            "a finding's verdict is that of its tier": any(
                one.verdict != verdict
                for verdict, tier in (
                    ("confirmed" if self.signature else None, nodules),
                    (None, self.doubtful),
                    ("rejected", self.rejected),
                )
                for one in tier
            ),
            "a doubtful finding is suspicious if it would be 4A or more": any(
                one.lung_rads and one.would_be_suspicious != (one.lung_rads in SUSPICIOUS) for one in self.doubtful
            ),
            "a suspicious doubt, or a 4B or 4X that is gone, is provisional": self.needs_review
            and not self.provisional,
            "otherwise only category 3 or higher is provisional": self.provisional
            and not self.needs_review
            and category in (None, "0", *BENIGN),
            "only a nodule has a Brock score": any(one.brock is not None for one in (*self.doubtful, *self.rejected)),
            "a doubt is explained": (category == "0" or self.provisional) and not self.lung_rads_note,
            "a diagnostic exam has no category": self.context == "diagnostic" and category is not None,
            "a comparison names its dates": (self.prior == "compared") != bool(self.prior_dates),
        }
        if faults := [invariant for invariant, is_broken in broken.items() if is_broken]:
            raise ValueError("; ".join(faults))
        return self
