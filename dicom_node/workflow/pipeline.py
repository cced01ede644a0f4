"""From a study's images and its priors to its findings. The node, `analyze` and the cohort all come through here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Protocol, Self

from dicom_node.assemble.exam import Exam
from dicom_node.assemble.identity import patient
from dicom_node.assemble.purpose import context_of
from dicom_node.assemble.study import StudyImages
from dicom_node.priors.choice import days_off_a_year
from dicom_node.priors.match import match
from dicom_node.settings import Analysis as AnalysisSettings
from dicom_node.workflow.acquisitions import Analysed, read_acquisitions
from inference.findings import Analysis, Circumstances, Context, Finding, Findings, Patient, PriorStatus
from inference.follow_up.register import Registration
from inference.follow_up.track import Prior, compare
from inference.models import Models, load_models
from inference.networks import Detector
from inference.nodules.analyse import analyse
from inference.refusal import Refusal
from inference.risk.inputs import Inputs
from inference.risk.model import RiskCard, RiskModel, cut_inputs
from inference.rules.assessment import Comparison, assess_exam


class AnalysisStore(Protocol):
    def get(self, exam: Exam, version: str) -> Analysis | None: ...
    def put(self, exam: Exam, version: str, analysis: Analysis) -> None: ...


@dataclass(frozen=True)
class Earlier:
    """A prior that has passed `match`. `reported` is what was said of it then, in all tiers."""

    exam: Exam
    registration: Registration
    analysis: Analysis
    reported: tuple[Finding, ...] = ()
    emphysema_confirmed: bool | None = None  # None if the node has no report of it


@dataclass(frozen=True)
class Priors:
    """`status` and `reason` say why there is none, or why one may be lacking."""

    earlier: Sequence[Earlier] = field(default_factory=tuple)
    status: PriorStatus = "none"
    reason: str | None = None

    @property
    def known(self) -> list[Prior]:
        return [Prior(e.registration, e.analysis, e.exam.day, e.reported) for e in self.earlier if e.exam.day]

    @property
    def emphysema_confirmed(self) -> bool:
        """It does not heal, so a radiologist's word holds until a later report takes it back."""
        said = {e.exam.day: e.emphysema_confirmed for e in self.earlier if e.emphysema_confirmed is not None}
        return bool(said) and bool(said[max(filter(None, said))])


@dataclass(frozen=True)
class Pipeline:
    models: Models
    risk: RiskModel | None = None
    min_confidence: float | None = None  # None takes the weights' own
    context: Context | None = None  # None reads it from the headers
    store: AnalysisStore | None = None

    @classmethod
    def load(
        cls,
        weights: Path | None,
        device: str,
        risk: Path | None = None,
        min_confidence: float | None = None,
        context: Context | None = None,
    ) -> Self:
        """Raises Refusal if a folder or the device cannot be used."""
        models = load_models(weights, device)
        return cls(models, RiskModel.for_patients(risk, models.device) if risk else None, min_confidence, context)

    @classmethod
    def of_site(cls, settings: AnalysisSettings) -> Self:
        context = None if settings.context == "auto" else settings.context
        return cls.load(settings.weights_dir, settings.device, settings.risk_dir, settings.min_confidence, context)

    @property
    def threshold(self) -> float:
        return self.models.card.min_confidence if self.min_confidence is None else self.min_confidence

    def analyse(self, exam: Exam) -> Analysed:
        """With a store, the same voxels are analysed once."""
        version = f"{self.models.version} {self.threshold}"
        analysis = self.store.get(exam, version) if self.store else None
        if analysis is None:
            analysis = analyse(self.models, exam.chest, self.threshold)
            if self.store:
                self.store.put(exam, version, analysis)
        return Analysed(exam, analysis)

    def analyse_study(self, study: StudyImages) -> Analysed:
        """Every acquisition is read, and one is reported. Raises Refusal if the study holds no chest to measure."""
        return read_acquisitions(study, self.analyse)

    def priors_in(self, exam: Exam, folders: Sequence[Path]) -> Priors:
        """Priors that a user names by their folders."""
        earlier, reason = [], None
        for folder in folders:
            try:
                prior = self.analyse_study(StudyImages.in_folder(folder))
                earlier.append(Earlier(prior.exam, match(exam, prior.exam), prior.analysis))
            except Refusal as refusal:
                reason = str(refusal)
        return Priors(earlier, "rejected" if reason else "none", reason)

    def findings(
        self, current: Analysed, priors: Priors, family_history: bool | None = None, person: Patient | None = None
    ) -> Findings:
        """`person` takes the place of the age and sex in the images."""
        exam, limitations = current.exam, (*current.analysis.limitations, *current.exam.caveats)
        analysis = current.analysis.model_copy(update={"limitations": limitations})
        if known := priors.known:
            comparison = compare(self.models, analysis, known)
        else:
            comparison = Comparison(priors.status, analysis.nodules, doubtful=analysis.doubtful)
        context = (self.context, None) if self.context else context_of(exam.header)
        thickness_mm = exam.chest.volume.thickness_mm
        person = (person or patient(exam.header)).model_copy(update={"family_history": family_history})
        circumstances = Circumstances(
            exam.day or date.today(), thickness_mm, person, *context, priors.emphysema_confirmed
        )
        findings = assess_exam(analysis, replace(comparison, reason=priors.reason), circumstances)
        risk = None
        if self.risk and findings.lung_rads and not findings.limitations:  # it was trained on whole screens
            risk = self.risk.assess(risk_inputs(self.risk.card, self.risk.detectors, findings, exam, priors))
        return findings.model_copy(update={"risk": risk, "min_confidence": self.threshold})


def risk_inputs(
    card: RiskCard, detectors: Sequence[Detector], findings: Findings, exam: Exam, priors: Priors
) -> Inputs:
    """The prior is the preceding year's screen."""
    prior = min(
        (one.exam for one in priors.earlier),
        key=lambda prior: (
            bool(prior.chest.lungs.cut_off),
            days_off_a_year(prior.day or date.min, exam.day or date.min),
        ),
        default=None,
    )
    return cut_inputs(card, detectors, exam.chest, prior.chest if prior else None, findings.nodules)
