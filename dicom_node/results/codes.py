"""The coded concepts of the results. `99LDCT` holds those that no standard scheme has."""

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from inference.findings import Size

PRIVATE_SCHEME = "99LDCT"


def _radlex(number: int, meaning: str) -> Code:
    return Code(f"RID{number}", "RADLEX", meaning)


def _private(value: str, meaning: str) -> Code:
    return Code(value, PRIVATE_SCHEME, meaning)


NODULE = codes.SCT.Nodule
CYST = Code("367643001", "SCT", "Cyst")
MASS = Code("4147007", "SCT", "Mass")
ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically Abnormal Structure")
CHEST_CT = Code("24627-2", "LN", "CT Chest")
LUNG = codes.SCT.Lung
LUNG_RADS = _radlex(50134, "Lung-RADS assessment")
CATEGORIES = {
    name: _radlex(50135 + at, f"Lung-RADS {name}") for at, name in enumerate(("0", "1", "2", "3", "4A", "4B", "4X"))
}
CATEGORY_STATUS = _private("CATEGORY-STATUS", "Status of the category")
PROVISIONAL = _private("PROVISIONAL", "Provisional")
CATEGORY_REASON = _private("CATEGORY-REASON", "Reason for the category")
OVERRIDE = _private("OVERRIDE", "Radiologist's reason for overriding the category")
MODIFIER_S = _private("MODIFIER-S", "Lung-RADS modifier S")
S_FINDING = _private("S-FINDING", "Significant finding other than lung cancer")
DOUBTFUL = _private("DOUBTFUL", "Doubtful finding, not counted")
CONTEXT = _private("CONTEXT", "Kind of exam")
CONTEXTS = {"screening": Code("360156006", "SCT", "Screening"), "diagnostic": Code("261004008", "SCT", "Diagnostic")}
THRESHOLD = _private("THRESHOLD", "Detection threshold")
ATTENUATION = _private("ATTENUATION", "Attenuation type")
ATTENUATIONS = {
    "solid": _radlex(5741, "solid"),
    "part-solid": _radlex(46011, "part-solid"),
    "non-solid": _radlex(46016, "non-solid"),
}
CHANGE = _private("CHANGE", "Change since the prior")
CHANGES = {
    "baseline": _radlex(49571, "baseline"),
    "new": _radlex(5720, "new"),
    "stable": _radlex(39268, "unchanged"),
    "growing": _radlex(36043, "increased"),
    "shrinking": _radlex(36044, "decreased"),
    "unknown": Code("261665006", "SCT", "Unknown"),
}
SIDES = {"right": codes.SCT.Right, "left": codes.SCT.Left}
LOBES = {
    "upper": codes.SCT.UpperLobeOfLung,
    "middle": codes.SCT.MiddleLobeOfRightLung,
    "lower": codes.SCT.LowerLobeOfLung,
}
ANSWERS = {True: codes.SCT.Yes, False: codes.SCT.No}
LOBE_UNCERTAIN = _private("LOBE-UNCERTAIN", "Lobe is uncertain")
CALCIFIED = _private("CALCIFIED", "Benign calcification")
SPICULATED = _private("SPICULATED", "Spiculated")
PROVEN_BENIGN = _private("PROVEN-BENIGN", "Proven benign")
ADDED = _private("ADDED", "Added by a radiologist")
EMPHYSEMA_SEEN = _private("EMPHYSEMA-SEEN", "Emphysema, as read by a radiologist")
CAVITARY = _private("CAVITARY", "Cavitary")
PLEURAL_CONTACT = _private("PLEURAL", "Contact with the pleura")

MEAN_DIAMETER = _radlex(50155, "Average diameter")
SOLID_CORE = _radlex(50154, "Solid component")
WALL = _private("WALL", "Wall thickness")
CHAMBERS = _private("CHAMBERS", "Number of chambers")
LAA_950 = _private("LAA-950", "Lung below -950 HU, corrected for the kernel")
PRIOR_DIAMETER = _private("PRIOR-DIAMETER", "Prior average diameter")
PRIOR_VOLUME = _private("PRIOR-VOLUME", "Prior volume")
DOUBLING_TIME = _private("VDT", "Volume doubling time")
SUSPICION = _private("SUSPICION", "Radiologist-like suspicion score")
SITE_MODEL = _private("SITE-MODEL", "Site's own risk model")
LUMAS = _private("LUMAS", "LUMAS bucket")
RISK_REGION = _private("RISK-REGION", "Region scored by the risk model")
BROCK = _private("BROCK", "Brock (PanCan) full model")

PRIOR = _private("PRIOR", "Prior exam")
PRIORS = {
    "compared": _private("PRIOR-COMPARED", "Compared"),
    "none": _private("PRIOR-NONE", "None exists"),
    "unavailable": _private("PRIOR-UNAVAIL", "Unavailable"),
    "rejected": _private("PRIOR-REJECTED", "Rejected"),
}
PRIOR_LACKING = _private("PRIOR-LACKING", "Another prior may exist")
QUALITATIVE_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
IMPRESSION = Code("121073", "DCM", "Impression")
FINDING = Code("121071", "DCM", "Finding")
LEAST, GREATEST = Code("255605001", "SCT", "Minimum"), Code("56851009", "SCT", "Maximum")
SUMMARY = Code("111017", "DCM", "CAD Processing and Findings Summary")
WITH_FINDINGS = Code("111242", "DCM", "All algorithms succeeded; with findings")
WITHOUT_FINDINGS = Code("111241", "DCM", "All algorithms succeeded; without findings")
PARTLY_WITH_FINDINGS = Code("111244", "DCM", "Not all algorithms succeeded; with findings")
PARTLY_WITHOUT_FINDINGS = Code("111243", "DCM", "Not all algorithms succeeded; without findings")
NOT_ANALYSED = Code("111245", "DCM", "No algorithms succeeded; without findings")

MM = Code("mm", "UCUM", "millimeter")
MM3 = Code("mm3", "UCUM", "cubic millimeter")
HU = Code("[hnsf'U]", "UCUM", "Hounsfield unit")
DAYS = Code("d", "UCUM", "day")
PERCENT = Code("%", "UCUM", "percent")
NO_UNITS = Code("1", "UCUM", "no units")


def finding_type(size: Size) -> Code:
    if size.is_cyst:
        return CYST
    return MASS if size.is_mass else NODULE
