"""A GPU that torch sees but cannot use, and a processor without bfloat16."""

import numpy as np
import pytest
import torch

from dicom_node.commands.learn import read_dicom
from inference.devices import choose_device
from inference.models import load_models
from inference.nodules.peaks import find_peaks
from inference.quantised import for_searching
from inference.refusal import Refusal
from tests.support import needs


@pytest.fixture
def broken_gpu(monkeypatch):
    if torch.cuda.is_available():
        pytest.skip("this machine's GPU works")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_by_default_the_networks_then_run_on_the_cpu(broken_gpu):
    models = load_models()
    models.warm_up()
    assert models.device.type == "cpu"


def test_one_that_is_asked_for_by_name_is_refused_with_the_cause(broken_gpu):
    with pytest.raises(Refusal, match=r"set to cuda:1, but torch cannot use it: .*(driver|CUDA)"):
        choose_device("cuda:1")


def test_the_search_in_integers_proposes_the_same_places_in_a_real_lung(models, monkeypatch):
    if not torch.cpu.get_capabilities().get("avx2") or models.device.type != "cpu":
        pytest.skip("only an x86 processor searches in integers")
    for module in ("networks", "quantised"):
        monkeypatch.setattr(f"inference.{module}.has_fast_bfloat16", lambda _: False)
    volume, detector = read_dicom(needs.data("dicom/LIDC-IDRI-0003")), models.detectors[0]
    assert for_searching(detector) is not detector
    left_lung = [(np.array([50, 150, 256]), np.array([95, 400, 440]))]
    exact, quick = (
        find_peaks(one, volume.hu, volume.spacing, left_lung) for one in (detector, for_searching(detector))
    )
    likely = exact[exact[:, 4] > -1]
    assert len(likely) >= 3
    for peak in likely:
        near = quick[(np.linalg.norm(quick[:, :3] - peak[:3], axis=1) < 2) & (quick[:, 5] == peak[5])]
        assert near[:, 4].max() == pytest.approx(peak[4], abs=0.4)
