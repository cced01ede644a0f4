"""The Brock (PanCan) full model. McWilliams et al., NEJM 2013;369:910."""

import math
from dataclasses import dataclass

from inference.findings import Attenuation, Nodule, Patient

_SCREENING_AGES = (50, 80)
_MANY_NODULES = 10
_WITH_SPICULATION, _WITHOUT = 0, 1
_COEFFICIENTS = {
    "intercept": (-6.7892, -6.8071),
    "age": (0.0287, 0.0321),
    "female": (0.6011, 0.5635),
    "family_history": (0.2961, 0.3013),
    "emphysema": (0.2953, 0.3462),
    "size": (-5.3854, -5.6693),
    "non_solid": (-0.1276, -0.3005),
    "part_solid": (0.3770, 0.3395),
    "upper_lobe": (0.6581, 0.7116),
    "count": (-0.0824, -0.0803),
    "spiculated": (0.7729, 0.0),
}


@dataclass(frozen=True, kw_only=True)
class BrockInputs:
    age_years: int
    female: bool
    long_axis_mm: float
    attenuation: Attenuation
    upper_lobe: bool
    count: int
    spiculated: bool | None  # None selects the model fitted without this term
    family_history: bool = False
    emphysema: bool = False


def probability(inputs: BrockInputs) -> float:
    terms = {
        "intercept": 1,
        "age": inputs.age_years - 62,
        "female": inputs.female,
        "family_history": inputs.family_history,
        "emphysema": inputs.emphysema,
        "size": (inputs.long_axis_mm / 10) ** -0.5 - 1.58113883,
        "non_solid": inputs.attenuation == "non-solid",
        "part_solid": inputs.attenuation == "part-solid",
        "upper_lobe": inputs.upper_lobe,
        "count": inputs.count - 4,
        "spiculated": bool(inputs.spiculated),
    }
    model = _WITHOUT if inputs.spiculated is None else _WITH_SPICULATION
    return 1 / (1 + math.exp(-sum(_COEFFICIENTS[name][model] * value for name, value in terms.items())))


def counts(nodule: Nodule) -> bool:
    return not nodule.calcified and not nodule.is_cyst


def probability_range(nodule: Nodule, count: int, patient: Patient, *, emphysema: bool = False) -> tuple[float, float]:
    """Both ends are equal when age and sex are known. `emphysema` is a radiologist's visual read."""
    values = [
        probability(
            BrockInputs(
                age_years=age,
                female=sex == "F",
                long_axis_mm=nodule.long_axis_mm,
                attenuation=nodule.attenuation,
                upper_lobe=nodule.lobe == "upper",
                count=count,
                spiculated=nodule.spiculated,
                family_history=bool(patient.family_history),
                emphysema=emphysema,
            )
        )
        for age in (_SCREENING_AGES if patient.age_years is None else [patient.age_years])
        for sex in patient.sex or "FM"
    ]
    return round(min(values), 5), round(max(values), 5)


def assumptions(patient: Patient, count: int, *, follow_up: bool, emphysema: bool = False) -> str:
    age = (
        "age unknown, so {} to {}".format(*_SCREENING_AGES) if patient.age_years is None else f"age {patient.age_years}"
    )
    sex = {"F": "female", "M": "male", None: "sex unknown, so either"}[patient.sex]
    family = {True: "a", False: "no", None: "assumed no"}[patient.family_history]
    unread = " and no emphysema" if patient.family_history is None else "; assumed no emphysema"
    read = "; emphysema, confirmed by a radiologist" if emphysema else unread
    text = f"Brock inputs: {age}; {sex}; {family} family history of lung cancer{read}."
    if count > _MANY_NODULES:
        text += f" It falls with the number of nodules, and may be far too low with {count}."
    if follow_up:
        text += " The model was fitted on first screens and takes no account of change."
    return text
