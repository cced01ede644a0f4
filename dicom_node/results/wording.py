"""The sentences of a report. The SR, the pictures, the PDF and the command line all use these."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product

from inference.findings import BENIGN, DoubtfulFinding, Finding, Findings, LobeEmphysema, Nodule, Size, worst
from inference.rules import cysts
from inference.rules.emphysema import grade
from inference.rules.lung_rads import MEANING
lazy from dicom_node.results.report import Placed

_NOT_CLEARED = "ldct-node is not a cleared medical device."
DISCLAIMER = f"Automated result, not verified by a radiologist. {_NOT_CLEARED}"
NO_PICTURES = "The images were gone when this was filed, so there are no pictures or outlines. Read the report's text."
NOT_ASSESSED = (
    "Not assessed: airway nodules, fat in a nodule, lymph nodes, and any finding for modifier S but emphysema. "
    "Cysts may be missed. Lobes are estimates."
)
DOUBTFUL = "Doubtful, and not counted"
SUSPICION = "The suspicion score, 0 to 1, imitates radiologists' ratings and is not a probability of cancer."
STEPPED = "Earlier categories are this software's own, except where the exam was signed in it."
FLEISCHNER = (
    "Fleischner's advice is not for patients with known cancer or immunosuppression. Its intervals count from the "
    "first exam that showed the nodule."
)
MOST_IMPRESSION_WORDS = 120
_MOST_NAMED = 3
_LONGEST_S_FINDINGS, _MOST_S_WORDS = 200, 24  # in characters and in words; a summary only counts what is longer
_ASPECTS = {
    "outline": "outline",
    "long_axis": "axes",
    "short_axis": "axes",
    "attenuation": "type",
    "solid_core_mm": "solid core",
    "site": "lobe",
    "spiculated": "spiculation",
    "calcified": "calcification",
    "benign_juxtapleural": "shape",
    "pairing": "pairing with the prior",
}


def standing(findings: Findings) -> str:
    return "signed" if findings.signature else "unverified"


def signed(findings: Findings) -> str:
    if (signature := findings.signature) is None:
        return ""
    family, *others = signature.name.split("^")
    who = ", ".join(_said([family, " ".join(_said(others))]))
    return f"{'Amended and signed' if findings.amendment else 'Signed'} by {who} on {signature.at:%Y-%m-%d}."


def disclaimer(findings: Findings) -> str:
    return f"{signed(findings)} {_NOT_CLEARED}" if findings.signature else DISCLAIMER


def content_description(findings: Findings) -> str:
    return f"Automated, {standing(findings)}; not a cleared medical device"


def category(findings: Findings) -> str:
    """Of an exam that has one, with its modifier."""
    return f"Lung-RADS {findings.lung_rads}{'S' if findings.s_findings else ''}"


def headline(findings: Findings) -> str:
    if findings.status != "analysed":
        return "NOT ANALYSED"
    if findings.lung_rads is None:
        text = "Diagnostic CT: no Lung-RADS category" if findings.context == "diagnostic" else "No Lung-RADS category"
    elif findings.provisional and findings.lung_rads in BENIGN:
        text = f"{category(findings)}: Needs review"
    else:
        text = f"{category(findings)}: {MEANING[findings.lung_rads][0]}"
    return f"{text} (provisional)" if findings.provisional else text


def recommendation(findings: Findings) -> str:
    if findings.status != "analysed":
        return "This is not a negative result. Read the exam without this software."
    if findings.provisional and findings.lung_rads in BENIGN:
        return "This is not a negative result until a radiologist has reviewed it."
    return MEANING[findings.lung_rads][1] if findings.lung_rads else findings.fleischner or ""


def needs_attention(findings: Findings) -> bool:
    """Whether the exam asks for more than the next annual screen, or than nothing."""
    if findings.provisional or findings.s_findings:
        return True
    if findings.context == "diagnostic":
        return bool(findings.nodules or findings.limitations or findings.prior_reason)
    return findings.lung_rads not in BENIGN


def comparison(findings: Findings) -> str:
    days = ", ".join(day.isoformat() for day in reversed(findings.prior_dates))
    unused = " Another earlier exam may exist that could not be used." if findings.prior_reason else ""
    return {
        "compared": f"Compared with {days}.{unused}",
        "none": "No earlier chest CT was found, so this is read as a baseline.",
        "unavailable": "No comparison: earlier exams could not be looked up or retrieved, so a nodule may be new.",
        "rejected": f"No comparison: the prior was rejected. {findings.prior_reason}",
        None: "",
    }[findings.prior]


def count(findings: Findings) -> str:
    if findings.nodules:
        return f"{_counted(findings.nodules)} found."
    if findings.suspicious_doubts:
        return "No definite nodule was found."
    return "No nodule was found in what could be assessed." if findings.limitations else "No nodule was found."


def name(nodule: Finding) -> str:
    if isinstance(nodule, DoubtfulFinding):
        return f"Doubtful {mark(nodule)}"
    if nodule.verdict == "rejected":
        return f"Rejected {mark(nodule)}"
    return f"{_noun(nodule).capitalize()} {nodule.number}"


def mark(nodule: Finding) -> str:
    """Its number on a picture."""
    if isinstance(nodule, DoubtfulFinding):
        return f"D{nodule.number}"
    return f"R{nodule.number}" if nodule.verdict == "rejected" else str(nodule.number)


def by_radiologist(nodule: Finding) -> str:
    aspects = ", ".join(dict.fromkeys(_ASPECTS[one] for one in nodule.by_hand if one in _ASPECTS))
    said = ["Added by a radiologist." if nodule.added else "", aspects and f"Set by a radiologist: {aspects}."]
    if (own := nodule.by_node) and nodule.has_axes_by_hand and not {"outline", "long_axis"} & set(own.overruled):
        said.append(f"The software measures {own.mean_diameter_mm:.1f} mm; an earlier exam's correction is applied.")
    return " ".join(_said(said))


def own_category(nodule: Finding) -> str:
    if nodule.lung_rads is None:
        return ""
    return f"would be {nodule.lung_rads}" if isinstance(nodule, DoubtfulFinding) else f"Lung-RADS {nodule.lung_rads}"


def site(nodule: Nodule) -> str:
    lobe = f"{nodule.side} {nodule.lobe} lobe"
    return f"probably {lobe}" if nodule.near_fissure else lobe


def short_site(nodule: Nodule) -> str:
    return f"{_short_lobe(nodule)}?" if nodule.near_fissure else _short_lobe(nodule)


def kind(nodule: Nodule) -> str:
    traits = {
        "spiculated": nodule.spiculated,
        "juxtapleural": nodule.pleural_contact,
        "proven benign": nodule.proven_benign,
    }
    return ", ".join([_type(nodule), *filter(traits.get, traits)])


def label(nodule: Finding) -> str:
    return f"{name(nodule)}: {nodule.mean_diameter_mm:.1f} mm {kind(nodule)}"


def change(nodule: Finding) -> str:
    if nodule.prior_mean_diameter_mm is None:
        return {"baseline": "baseline", "new": "new"}.get(nodule.change, "change unknown")
    doubling = f", doubling time {nodule.doubling_days} days" if nodule.doubling_days else ""
    before = nodule.history[-1].size if nodule.history else None
    # A new solid part is growth too, which the sizes alone would not explain.
    former = f" and {_type(before)}" if before and before.attenuation != nodule.attenuation else ""
    return f"{nodule.change}, was {nodule.prior_mean_diameter_mm:.1f} mm{former}{doubling}"


def percent(share: float) -> str:
    return "<0.1%" if share < 0.001 else f"{100 * share:.1f}%"


def brock(nodule: Finding) -> str:
    return "" if nodule.brock is None else " to ".join(map(percent, nodule.brock_range or [nodule.brock]))


def resolved(findings: Findings) -> str:
    gone = [
        f"{one.mean_diameter_mm:.1f} mm, {site(one)}{', which was very suspicious' if one.was_very_suspicious else ''}"
        for one in findings.resolved
    ]
    return f"Resolved since the prior: {'; '.join(gone)}." if gone else ""


def resolved_in_brief(findings: Findings) -> str:
    gone = len(findings.resolved)
    return resolved(findings) if gone < 2 else f"{gone} nodules have resolved."


def rejected(findings: Findings) -> str:
    count = len(findings.rejected)
    return f"Left out: {count} finding{'s' if count > 1 else ''} that a radiologist has rejected." if count else ""


def emphysema(findings: Findings) -> str:
    read = {
        True: "A radiologist confirms emphysema.",
        False: "A radiologist sees no emphysema.",
        None: "Emphysema was confirmed before." if findings.emphysema_confirmed else "",
    }[findings.decisions.emphysema_confirmed]
    if (measured := findings.emphysema) is None:
        return read
    lobes = ", ".join(f"{_short_lobe(lobe)} {lobe.laa_950_percent:.1f}%" for lobe in measured.lobes)
    figures = f"LAA-950 {measured.laa_950_percent:.1f}%, corrected for the kernel ({lobes})"
    return f"Emphysema by density: {grade(measured)}. {figures}. {read}".strip()


def s_findings(findings: Findings) -> str:
    found = "; ".join(finding.description for finding in findings.s_findings)
    return found and f"{'Modifier S' if findings.lung_rads else 'Also found'}: {found}."


def s_findings_in_brief(findings: Findings) -> str:
    """`details` has them in full."""
    if len(in_full := s_findings(findings)) <= _LONGEST_S_FINDINGS and len(in_full.split()) <= _MOST_S_WORDS:
        return in_full
    return f"{in_full.partition(':')[0]}: {len(findings.s_findings)} finding(s), listed in the report."


def risk(findings: Findings) -> str:
    if not findings.risk:
        return ""
    estimate = f"probability of cancer {percent(findings.risk.probability)}, LUMAS {findings.risk.lumas}"
    return f"Apart from Lung-RADS, this site's own risk model gives: {estimate}."


def cautions(findings: Findings) -> list[str]:
    return _said([findings.reason, findings.lung_rads_note, *findings.limitations])


def small_print(findings: Findings) -> list[str]:
    if findings.status != "analysed":
        return []
    stepped = findings.prior == "compared" and findings.nodules and findings.lung_rads
    return _said(
        [
            findings.brock_assumptions,
            FLEISCHNER if findings.fleischner else None,
            SUSPICION if findings.nodules else None,
            STEPPED if stepped else None,
            f"The software's own limits. {NOT_ASSESSED}" if findings.signature else NOT_ASSESSED,
        ]
    )


def impression(findings: Findings, placed: Sequence[Placed] = (), revision: int = 1) -> list[str]:
    """At most 120 words; `details` and `doubtful` have the rest. With `placed`, each finding's line names its image."""
    does = "amends the signed report" if findings.amendment else "replaces the earlier result"
    opening = [
        f"Revision {revision}: {does}." if revision > 1 else None,
        f"{headline(findings)}. {recommendation(findings)}".strip(),
    ]
    if findings.status != "analysed":
        return _said([*opening, findings.reason])
    images = _images(placed)
    in_full = [*cautions(findings), comparison(findings)]
    for circumstances, named in product((in_full, _in_brief(findings)), range(_MOST_NAMED, 0, -1)):
        first, rest = findings.nodules[:named], findings.nodules[named:]
        nodules = [_headline_of(nodule, images) for nodule in first] or [count(findings)]
        doubts = _doubts_in_brief(findings, images, name_one=circumstances is in_full)
        closing = [resolved_in_brief(findings), s_findings_in_brief(findings), risk(findings)]
        lines = _said([*opening, *nodules, _pattern(rest), *doubts, *circumstances, *closing])
        if len(" ".join(lines).split()) <= MOST_IMPRESSION_WORDS:
            break
    return lines


def details(findings: Findings, placed: Sequence[Placed] = ()) -> list[str]:
    """What stands below the impression: every nodule with its reason, and every limitation."""
    if findings.status != "analysed":
        return []
    nodules = [count(findings), *_sentences(findings.nodules, placed), resolved(findings), rejected(findings)]
    own_s_findings = s_findings(findings) if findings.decisions.s_findings else None
    note = findings.lung_rads_note if findings.needs_review or findings.decisions.override else None
    return _said([comparison(findings), note, *findings.limitations, *nodules, emphysema(findings), own_s_findings])


def doubtful(findings: Findings, placed: Sequence[Placed] = ()) -> list[str]:
    """What stands under the heading `DOUBTFUL`."""
    return _sentences(findings.doubtful, placed)


def _images(placed: Sequence[Placed]) -> defaultdict[str, str]:
    return defaultdict(str, {one.nodule.tracking_uid: f" ({one.key_frame.label})" for one in placed})


def _short_lobe(place: Nodule | LobeEmphysema) -> str:
    return f"{place.side[0]}{place.lobe[0]}L".upper()


def _noun(nodule: Nodule) -> str:
    if nodule.is_cyst:
        return "cyst"
    return "mass" if nodule.is_mass else "nodule"


def _type(size: Size) -> str:
    if size.cavity:
        return cysts.kind(size) if size.is_cyst else "cavitary"
    return "calcified" if size.calcified else size.attenuation


def _doubts_in_brief(findings: Findings, images: Mapping[str, str], *, name_one: bool) -> list[str]:
    named = findings.suspicious_doubts[:1] if name_one else ()
    lines = [_headline_of(finding, images) for finding in named]
    if rest := len(findings.doubtful) - len(named):
        lines.append(f"{rest} {'more ' if named else ''}doubtful finding{'s' if rest > 1 else ''}; listed below.")
    return lines


def _said(sentences: Sequence[str | None]) -> list[str]:
    return [sentence for sentence in sentences if sentence]


def _in_brief(findings: Findings) -> list[str]:
    compared = f"Compared with {findings.prior_dates[-1]}." if findings.prior_dates else "No prior was compared."
    limited = "The exam is limited; see below." if findings.limitations else None
    if findings.decisions.override:
        return _said(["A radiologist set the category; see below.", limited, compared])
    return _said([limited or findings.lung_rads_note, compared])


def _counted(nodules: Sequence[Finding], adjective: str = "") -> str:
    counts = Counter(map(_noun, nodules))
    plurals = {"mass": "masses", "nodule": "nodules", "cyst": "cysts"}
    return " and ".join(f"{n} {adjective}{one if n == 1 else plurals[one]}" for one in plurals if (n := counts[one]))


def _core(nodule: Finding) -> str:
    return "" if nodule.solid_core_mm is None else f", solid core {nodule.solid_core_mm:.1f} mm"


def _headline_of(nodule: Finding, images: Mapping[str, str]) -> str:
    what = f"{label(nodule)}{_core(nodule)}, {site(nodule)}{images[nodule.tracking_uid]}"
    return f"{'; '.join(_said([what, change(nodule), own_category(nodule)]))}."


def _pattern(nodules: Sequence[Finding]) -> str:
    """Many nodules, named once."""
    if not nodules:
        return ""
    sides, changes = {nodule.side for nodule in nodules}, Counter(nodule.change for nodule in nodules)
    categories = [nodule.lung_rads for nodule in nodules if nodule.lung_rads]
    parts = [
        f"{_counted(nodules, 'more ')} in {'both lungs' if len(sides) > 1 else f'the {sides.pop()} lung'}",
        f"up to {max(nodule.mean_diameter_mm for nodule in nodules):.1f} mm",
        *(f"{changes[change]} {change}" for change in ("new", "growing") if changes[change]),
        f"at most Lung-RADS {worst(*categories)}" if categories else None,
    ]
    return f"{', '.join(_said(parts))}; listed below."


def _sentences(nodules: Sequence[Finding], placed: Sequence[Placed]) -> list[str]:
    images = _images(placed)
    return [_sentence(nodule, images[nodule.tracking_uid]) for nodule in nodules]


def _sentence(nodule: Finding, image: str) -> str:
    parts = [
        f"{name(nodule)}: {kind(nodule)}, {site(nodule)}{image}, {nodule.mean_diameter_mm:.1f} mm "
        f"({nodule.long_axis_mm:.1f} x {nodule.short_axis_mm:.1f} mm{_core(nodule)}), {nodule.volume_mm3:.0f} mm3",
        change(nodule),
        f"Brock probability of cancer {brock(nodule)}" if nodule.brock is not None else None,
        f"detection confidence {nodule.confidence:.0%}" if isinstance(nodule, DoubtfulFinding) else None,
        own_category(nodule),
    ]
    return " ".join(_said([f"{'; '.join(_said(parts))}.", nodule.lung_rads_reason, by_radiologist(nodule)]))
