"""A GPU that torch sees, on a machine where it cannot work."""

import pytest
import torch

from inference.devices import choose_device
from inference.models import load_models
from inference.refusal import Refusal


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
