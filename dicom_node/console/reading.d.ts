// What the server gives the reading page's scripts: see sheet.py, workflow/scans.py and inference/findings.py.

/** Patient coordinates (x, y, z) in mm, or indices (z, y, x). */
type Vector = number[];
/** The array axis that a plane cuts: 0 axial, 1 coronal, 2 sagittal. */
type Axis = number;

interface Lattice {
  shape: Vector;
  origin: Vector;
  steps: Vector[];
}

interface ScanFacts extends Lattice {
  name: string;
  thickness_mm: number;
  images: number[];
  lungs: Vector[];
  is_kept: boolean;
}

interface Size {
  mean_diameter_mm: number;
  solid_core_mm: number | null;
  volume_mm3: number;
  attenuation: string;
}

interface Nodule extends Size {
  tracking_uid: string;
  center_mm: Vector;
  long_axis_mm: number;
  short_axis_mm: number;
  long_axis_ends: Vector[];
  short_axis_ends: Vector[];
  mask: Lattice & { bits: string };
}

interface Timepoint {
  day: string;
  size: Size | null;
  center_mm: Vector | null;
}

interface Finding extends Nodule {
  key: string;
  tier: "nodule" | "doubtful" | "rejected";
  mark: string;
  name: string;
  kind: string;
  short_site: string;
  course: string;
  brock_text: string;
  by_radiologist: string;
  lung_rads: string | null;
  lung_rads_reason: string | null;
  change: string;
  history: Timepoint[];
  side: string;
  lobe: string;
  cavity: object | null;
  mean_hu: number;
  confidence: number;
  added: boolean;
  is_edited: boolean;
  spiculated: boolean;
  calcified: boolean;
  benign_juxtapleural: boolean;
  proven_benign: boolean;
}

interface PriorFacts {
  day: string;
  scan: ScanFacts;
  knots: Vector;
  warp: number[];
  findings: Nodule[];
}

interface Sheet {
  version: string;
  revision: number;
  images: string;
  patient: string;
  facts: string[];
  day: string;
  prior_days: string[];
  status: string;
  is_busy: boolean;
  is_changed: boolean;
  can_undo: boolean;
  can_sign: boolean;
  can_decline: boolean;
  is_amendment: boolean;
  why_not_negative: string | null;
  notices: string[];
  category: string | null;
  is_urgent: boolean;
  headline: string;
  recommendation: string;
  impression: string[];
  to_sign: string[];
  standing: string[];
  emphysema: string;
  emphysema_confirmed: boolean | null;
  s_findings: { description: string; is_own: boolean }[];
  override: { category: string; reason: string } | null;
  resolved: string;
  findings: Finding[];
}
