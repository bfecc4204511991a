"""`--device` for work in this process."""

import logging

import pytest
import torch

import csan_dist
from csan_dist import UserError
from csan_dist.runtime import devices
from tests.support import SMALL


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_cpu_is_taken_even_beside_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert devices.local_device("cpu") == torch.device("cpu")


def test_a_run_says_what_it_uses_and_keeps_its_name_on_any_device(dataset, storage, caplog):
    options = {"storage": storage, "name": "run", "settings": SMALL}
    with pytest.raises(UserError, match="finds no CUDA GPU"):
        csan_dist.train(dataset.location.path, device="gpu", **options)
    assert not (storage / "run").exists()
    with caplog.at_level(logging.INFO, "csan_dist"):
        result = csan_dist.train(dataset.location.path, **options)
    assert "Using the CPU: torch finds no CUDA GPU" in caplog.text
    assert csan_dist.train(dataset.location.path, device="gpu", **options) == result
